//! Keeps the helper within its memory and descriptors, and makes it die quietly and with the agent.
//!
//! `RLIMIT_DATA` caps the heap. It does not count the pages of mapped files, so a thread watches
//! the resident size while a question is being answered.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::mm::{Advice, madvise};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::binary::symbols::protocol::{EXIT_CRASHED, EXIT_OUT_OF_MEMORY, EXIT_TRUNCATED};
use crate::host;

const MAX_BINARIES: u64 = 256;
/// The binary, its debug file, the supplementary file, and the DWARF reader's own for the last two.
const DESCRIPTORS_PER_BINARY: u64 = 6;
const SPARE_DESCRIPTORS: u64 = 32;
/// Growth by this much means that a binary has been indexed, and most of what that touched is done with.
const SPURT: u64 = 4 << 20;
const WATCH_INTERVAL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 5_000_000,
};

/// Held while mapped pages are released, and while a mapping is removed.
pub static MAPPINGS: Mutex<()> = Mutex::new(());

pub struct Limits {
    pub memory: u64,
    pub binaries: usize,
    meter: Arc<Meter>,
    watcher: Thread,
    /// The resident size after memory was last given back.
    settled: u64,
}

struct Meter {
    statm: File,
    busy: AtomicBool,
    /// The program's own mappings, which are never released.
    initial_maps: String,
}

impl Limits {
    pub fn impose(memory: u64, socket: UnixStream) -> io::Result<Self> {
        handle_signals();
        host::keep_heap_small();
        std::panic::set_hook(Box::new(|_| exit(EXIT_CRASHED)));
        let meter = Arc::new(Meter {
            statm: File::open("/proc/self/statm")?,
            busy: AtomicBool::new(false),
            initial_maps: maps(),
        });
        let watcher = thread::Builder::new().stack_size(128 << 10).spawn({
            let meter = Arc::clone(&meter);
            move || meter.watch(memory, &socket)
        })?;
        set_soft_limit(Resource::Data, memory)?;
        let wanted = MAX_BINARIES * DESCRIPTORS_PER_BINARY + SPARE_DESCRIPTORS;
        let descriptors = set_soft_limit(Resource::Nofile, wanted)?;
        let binaries = descriptors.saturating_sub(SPARE_DESCRIPTORS) / DESCRIPTORS_PER_BINARY;
        Ok(Self {
            memory,
            binaries: binaries.max(1) as usize,
            meter,
            watcher: watcher.thread().clone(),
            settled: 0,
        })
    }

    pub fn watch(&self, busy: bool) {
        self.meter.busy.store(busy, Ordering::Release);
        if busy {
            self.watcher.unpark();
        }
    }

    /// Gives back what can be given back, if needed. `copies` is memory held outside the process.
    pub fn half_is_free(&mut self, copies: u64) -> bool {
        let total = self.meter.resident().total;
        if total + copies <= self.memory / 4 && total < self.settled + SPURT {
            return true;
        }
        self.meter.release_file_pages();
        host::release_memory();
        let resident = self.meter.resident();
        self.settled = resident.total;
        resident.heap + copies <= self.memory / 2
    }
}

struct Resident {
    total: u64,
    heap: u64,
}

impl Meter {
    fn resident(&self) -> Resident {
        let mut text = [0; 128];
        let length = self.statm.read_at(&mut text, 0).unwrap_or(0);
        let mut bytes = (str::from_utf8(&text[..length]).unwrap_or("").split(' '))
            .skip(1)
            .map(|pages| pages.parse().unwrap_or(0) * rustix::param::page_size() as u64);
        let (total, files) = (bytes.next().unwrap_or(0), bytes.next().unwrap_or(0));
        Resident {
            total,
            heap: total.saturating_sub(files),
        }
    }

    /// An idle helper notices the agent's death by itself, so this sleeps between questions.
    fn watch(&self, limit: u64, socket: &UnixStream) {
        loop {
            while !self.busy.load(Ordering::Acquire) {
                thread::park();
            }
            let mut hang_up = [PollFd::new(socket, PollFlags::RDHUP)];
            if poll(&mut hang_up, Some(&WATCH_INTERVAL)) == Ok(1) {
                exit(0);
            }
            if self.resident().total > limit / 4 * 3 {
                self.release_file_pages();
                // The last eighth allows for growth between two looks.
                if self.resident().total > limit / 8 * 7 {
                    exit(EXIT_OUT_OF_MEMORY);
                }
            }
        }
    }

    /// Drops the pages of files that the DWARF reader has mapped. They are read again on demand.
    fn release_file_pages(&self) {
        let Ok(_no_unmapping) = MAPPINGS.try_lock() else {
            return;
        };
        for line in maps().lines() {
            let fields: Vec<_> = line.split_ascii_whitespace().take(5).collect();
            if let [range, "r--s" | "r--p", "00000000", _, inode] = fields[..]
                && inode != "0"
                && !self.initial_maps.contains(range)
                && let Some((start, end)) = range.split_once('-')
                && let Ok(start) = usize::from_str_radix(start, 16)
                && let Ok(end) = usize::from_str_radix(end, 16)
            {
                // SAFETY: the range is a read-only file mapping made after start-up, so it was
                // never written and reads the same afterwards. `MAPPINGS` keeps it in place.
                let _ = unsafe { madvise(start as _, end - start, Advice::LinuxDontNeed) };
            }
        }
    }
}

fn maps() -> String {
    String::from_utf8_lossy(&fs::read("/proc/self/maps").unwrap_or_default()).into_owned()
}

/// Returns the limit that was set, which the hard limit may have lowered.
fn set_soft_limit(resource: Resource, wanted: u64) -> io::Result<u64> {
    let maximum = getrlimit(resource).maximum;
    let limit = wanted.min(maximum.unwrap_or(u64::MAX));
    let current = Some(limit);
    setrlimit(resource, Rlimit { current, maximum })?;
    Ok(limit)
}

/// Faults become exit codes, which say more than a signal and leave no core file. A service manager
/// sends SIGTERM to every process of the unit, while the agent still needs names for its last flush.
fn handle_signals() {
    extern "C" fn on_fault(signal: libc::c_int) {
        exit(match signal {
            libc::SIGBUS => EXIT_TRUNCATED,
            // Panics exit through their hook, which leaves a failed allocation.
            libc::SIGABRT => EXIT_OUT_OF_MEMORY,
            _ => EXIT_CRASHED,
        })
    }
    // SAFETY: all zeroes is a valid `sigaction`, and the handler only calls `_exit`.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_fault as extern "C" fn(libc::c_int) as usize;
        action.sa_flags = libc::SA_ONSTACK;
        for signal in [libc::SIGBUS, libc::SIGABRT, libc::SIGSEGV] {
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
            libc::signal(signal, libc::SIG_IGN);
        }
    }
}

fn exit(code: i32) -> ! {
    // SAFETY: `_exit` may be called at any time, even in a signal handler.
    unsafe { libc::_exit(code) }
}
