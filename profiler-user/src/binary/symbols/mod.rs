//! Names for native and kernel frames.
//!
//! Binaries are read by a helper process, so one that is huge, malformed or truncated under us
//! costs only its own frames. This module is the agent's side: it asks, and decides what to ask for
//! after a failure.

mod archive;
mod connection;
mod debuginfod;
mod helper;
mod kernel;
mod naming;
mod protocol;

use std::ffi::OsString;
use std::fs::File;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use lru::LruCache;
pub use profiler_model::demangle;

pub use crate::binary::symbol::Symbol;
pub use archive::Archive;
use connection::{Connection, Failure};
use debuginfod::Debuginfod;
#[doc(hidden)]
pub use helper::fuzz_binary;
pub(crate) use helper::open_regular;
pub use helper::run_helper_if_asked;
use kernel::Kernel;
pub use kernel::KernelSymbol;
#[doc(hidden)]
pub use kernel::fuzz_kallsyms;
pub use naming::Naming;
use protocol::{Answer, Effort, Place, Question, Request};

/// Keeps one answer small, and the time limit meaningful.
const OFFSETS_PER_QUESTION: usize = 512;
const REMEMBERED_FAILURES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const PAUSE_AFTER_FAILED_START: Duration = Duration::from_secs(2);

/// A binary whose addresses need names.
#[derive(Clone, Copy, Debug)]
pub struct ObjectRef<'a> {
    /// The identity of the content, and the key of every cache.
    pub id: u128,
    /// The binary, which may be deleted or live in memory. Its file position is never moved.
    pub file: &'a File,
    /// Its path as the target sees it, used only to find a debug file.
    pub path: &'a Path,
    /// The target's root folder, or `None` for our own.
    pub root: Option<BorrowedFd<'a>>,
    pub build_id: Option<&'a [u8]>,
}

#[derive(Clone, Debug)]
pub struct SymbolOptions {
    /// The most memory that the helper may keep resident, in bytes.
    pub memory_limit: u64,
    /// How long the helper may take over one question about one binary.
    pub time_limit: Duration,
    /// Servers to ask for missing debug files. With none, nothing is ever requested.
    pub debuginfod_urls: Vec<String>,
    /// How long one download may take.
    pub download_time_limit: Duration,
    /// The largest file to download, in bytes. The cache holds up to four times as much.
    pub download_size_limit: u64,
    /// Where downloads are kept, and compressed DWARF is unpacked. `None` means `pilotlight` in the
    /// user's cache folder for the first, and the heap for the second.
    pub cache_dir: Option<PathBuf>,
    /// A program that calls [`run_helper_if_asked`], and any arguments to put before our own.
    pub helper_command: Vec<OsString>,
}

impl Default for SymbolOptions {
    fn default() -> Self {
        Self {
            memory_limit: 256 << 20,
            time_limit: Duration::from_secs(10),
            debuginfod_urls: Vec::new(),
            download_time_limit: Duration::from_secs(90),
            download_size_limit: 512 << 20,
            cache_dir: None,
            helper_command: vec!["/proc/self/exe".into()],
        }
    }
}

/// What is still tried for a binary that has been too much for the helper, and why.
#[derive(Clone)]
struct Demotion {
    effort: Option<Effort>,
    reason: String,
}

/// Names addresses. Every call blocks, for a bounded time.
pub struct Symbolizer {
    options: SymbolOptions,
    helper: Option<Connection>,
    failed_start: Option<(Instant, String)>,
    dead_helpers_cpu: Duration,
    demoted: LruCache<u128, Demotion>,
    debuginfod: Option<Debuginfod>,
    /// One that the next question may use, if its build id is right.
    debug_file: Option<PathBuf>,
    kernel: Kernel,
}

impl Symbolizer {
    /// Starts nothing and reads nothing until the first question.
    pub fn new(options: SymbolOptions) -> Self {
        Self::trusting(options, None)
    }

    /// `ca` holds the authorities to trust for debuginfod, as PEM. `None` means the system's.
    pub fn trusting(options: SymbolOptions, ca: Option<PathBuf>) -> Self {
        let mut demoted = LruCache::unbounded();
        demoted.resize(REMEMBERED_FAILURES);
        Self {
            debuginfod: Debuginfod::new(&options, ca),
            options,
            helper: None,
            failed_start: None,
            dead_helpers_cpu: Duration::ZERO,
            demoted,
            debug_file: None,
            kernel: Kernel::default(),
        }
    }

    /// The functions at each offset, innermost first; none where there is no name.
    /// The offset of a return address must already point into the call instruction.
    pub fn user(&mut self, object: &ObjectRef, file_offsets: &[u64]) -> Vec<Vec<Symbol>> {
        let found = self.locate(object, file_offsets);
        found.into_iter().map(|place| place.symbols).collect()
    }

    /// As [`Self::user`]. It adds what only a profile needs.
    pub(crate) fn locate(&mut self, object: &ObjectRef, file_offsets: &[u64]) -> Vec<Place> {
        let mut names = Vec::with_capacity(file_offsets.len());
        for offsets in file_offsets.chunks(OFFSETS_PER_QUESTION) {
            let wanted = names.len() + offsets.len();
            if let Ok(answer) = self.ask(object, offsets) {
                names.extend(answer.places);
            }
            names.resize(wanted, Default::default());
        }
        names
    }

    /// The kernel function at each address. An answer with a module, or no answer, can change as
    /// modules come and go.
    pub fn kernel(&mut self, addresses: &[u64]) -> Vec<Option<KernelSymbol>> {
        self.kernel.name(addresses)
    }

    /// Releases the memory and descriptors held for a binary.
    pub fn forget(&mut self, id: u128) {
        if let Some(helper) = &mut self.helper
            && helper.tell(&Request::Forget(id)).is_err()
        {
            self.stop_helper();
        }
    }

    /// Grows when asking again may give better names.
    pub fn generation(&self) -> u64 {
        self.debuginfod.as_ref().map_or(0, Debuginfod::finished)
    }

    /// Says where a binary's names come from, or why it has none.
    pub fn describe(&mut self, object: &ObjectRef) -> Naming {
        match (self.ask(object, &[]), self.demoted.peek(&object.id)) {
            (Err(reason), _) => Naming::Failed(reason),
            (Ok(answer), None) => answer.naming,
            (Ok(answer), Some(demotion)) => answer.naming.reduced(&demotion.reason),
        }
    }

    /// The CPU time of all helpers so far, living and dead.
    pub fn cpu_time(&self) -> Duration {
        let living = self.helper.as_ref().map(Connection::cpu_time);
        self.dead_helpers_cpu + living.unwrap_or_default()
    }

    /// The helper's process ID, while one runs.
    pub fn helper_pid(&self) -> Option<u32> {
        self.helper.as_ref().map(Connection::pid)
    }

    /// Asks until there is an answer, with less effort each time that the binary breaks a helper.
    fn ask(&mut self, object: &ObjectRef, offsets: &[u64]) -> Result<Answer, String> {
        let descriptors: Vec<_> = [Some(object.file.as_fd()), object.root]
            .into_iter()
            .flatten()
            .collect();
        loop {
            let effort = match self.demoted.get(&object.id) {
                None => Effort::Full,
                Some(demotion) => demotion.effort.ok_or_else(|| demotion.reason.clone())?,
            };
            let request = Request::Name(self.question(object, offsets, effort));
            let fresh = self.helper.is_none();
            match self.helper()?.ask(&request, &descriptors) {
                Ok(answer) => {
                    self.follow_up(object, &answer);
                    return Ok(answer);
                }
                Err(failure) => {
                    self.stop_helper();
                    // A used helper may have died of what other binaries left in it.
                    if fresh || matches!(failure, Failure::TimedOut(_)) {
                        self.demote(object, effort.less(), failure.to_string());
                    }
                }
            }
        }
    }

    fn question(&self, object: &ObjectRef, offsets: &[u64], effort: Effort) -> Question {
        let downloads = self.debuginfod.as_ref().zip(object.build_id);
        let downloaded = downloads.and_then(|(debuginfod, id)| debuginfod.cached(id));
        let downloaded = downloaded.or_else(|| self.debug_file.clone());
        let bytes = |path: &Path| path.as_os_str().as_bytes().to_vec();
        Question {
            id: object.id,
            path: bytes(object.path),
            in_other_root: object.root.is_some(),
            build_id: object.build_id.map(<[u8]>::to_vec),
            downloaded: downloaded.as_deref().map(bytes),
            scratch: self.options.cache_dir.as_deref().map(bytes),
            effort,
            offsets: offsets.to_vec(),
        }
    }

    fn follow_up(&mut self, object: &ObjectRef, answer: &Answer) {
        if answer.too_large {
            let reason = "its debug information needs over half of the memory limit for symbols";
            self.demote(object, Some(Effort::Tables), reason.into());
        }
        if let (Some(debuginfod), Some(build_id)) = (&mut self.debuginfod, object.build_id)
            && answer.naming.lacks_debug_file()
        {
            debuginfod.request(build_id);
        }
    }

    fn demote(&mut self, object: &ObjectRef, effort: Option<Effort>, reason: String) {
        let outcome = match effort {
            Some(_) => "will be named from its symbol table, without lines",
            None => "will have no names",
        };
        tracing::warn!("{:?} {outcome}: {reason}", object.path);
        self.demoted.put(object.id, Demotion { effort, reason });
    }

    fn helper(&mut self) -> Result<&mut Connection, String> {
        let helper = match (self.helper.take(), &self.failed_start) {
            (Some(helper), _) => helper,
            (None, Some((at, reason))) if at.elapsed() < PAUSE_AFTER_FAILED_START => {
                return Err(reason.clone());
            }
            (None, _) => Connection::start(&self.options).map_err(|error| {
                let command = &self.options.helper_command;
                let reason = format!("cannot start the symbol reader {command:?}: {error}");
                if self.failed_start.is_none() {
                    tracing::warn!("native frames will have no names: {reason}");
                }
                self.failed_start = Some((Instant::now(), reason.clone()));
                reason
            })?,
        };
        self.failed_start = None;
        Ok(self.helper.insert(helper))
    }

    /// Frees the helper's memory. The next question starts another.
    pub fn stop_helper(&mut self) {
        if let Some(helper) = self.helper.take() {
            self.dead_helpers_cpu += helper.stop();
        }
    }
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
