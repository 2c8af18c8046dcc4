//! Go's own heap profile, read from the memory of the Go programs whose pages are followed.
//!
//! A read of another process can block, so a thread of its own does all of them. The sampler only
//! leaves notices in a mailbox, and the naming thread waits a limited time for each [`Report`].
//!
//! A process cannot be read once it is gone. So a recording reads it all the time, and an agent
//! reads it for each profile and whenever it has grown, in case the OOM killer is next.

mod followed;
mod frames;
mod program;
mod reader;
mod reading;

use std::io;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use profiler_unwind::resident::OomKill;
use rustc_hash::FxHashMap;

pub(crate) use self::frames::Frame;
use self::reader::Reader;
pub(crate) use self::reading::{Amount, Reading, Row};
use crate::host::time;
use crate::pipeline::options::Options;
use crate::pipeline::raw::RawSample;

const PATIENCE: Duration = Duration::from_secs(5);
const LATE: &str = "Go's heap profiles are missing: a process's memory could not be read in time.";
/// Past this many, the thread is woken to take them, and past twice as many they are dropped.
const MAX_NOTICES: usize = 4096;

/// One process at its last reading.
pub(crate) struct Snapshot {
    /// For its labels.
    pub process: RawSample,
    pub reading: Arc<Reading>,
    pub kill: Option<OomKill>,
    /// If not, only its allocations count.
    pub is_held: bool,
}

#[derive(Default)]
pub(crate) struct Report {
    pub snapshots: Vec<Snapshot>,
    /// About the Go programs, for the profile of resident memory.
    pub notes: Vec<String>,
}

#[derive(Default)]
struct Notice {
    sample: Option<RawSample>,
    /// In anonymous pages, if it has grown.
    size: Option<u64>,
    kill: Option<OomKill>,
}

#[derive(Default)]
struct Mail {
    notices: FxHashMap<u32, Notice>,
    /// Asks for a report. Dropping it says that there is one.
    cut: Option<Sender<()>>,
    is_urgent: bool,
    is_closed: bool,
}

/// No lock is held during a read.
#[derive(Default)]
struct Shared {
    mail: Mutex<Mail>,
    arrival: Condvar,
    report: Mutex<Option<Report>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The sampler's end. Dropping it ends the thread.
pub(crate) struct GoHeaps {
    shared: Arc<Shared>,
    is_recording: bool,
}

impl GoHeaps {
    pub fn start(options: &Options) -> io::Result<Self> {
        let shared = Arc::<Shared>::default();
        let (theirs, options) = (shared.clone(), options.clone());
        let is_recording = !options.is_continuous;
        let thread = std::thread::Builder::new().name("go-heap".into());
        thread.spawn(move || {
            options.cpus.avoid_spared();
            serve(&theirs, Reader::new(&options));
        })?;
        Ok(Self {
            shared,
            is_recording,
        })
    }

    /// A process's latest sample, without stacks. `is_old` if it ran before profiling began: what
    /// it has allocated until now has to be read at once, to be left out.
    pub fn observe(&self, sample: &RawSample, is_old: bool) {
        self.post(sample.sample.pid, is_old || self.is_recording, |notice| {
            notice.sample = Some(sample.clone());
        });
    }

    pub fn has_grown(&self, pid: u32, pages: u64) {
        self.post(pid, true, |notice| notice.size = Some(pages));
    }

    pub fn is_killed(&self, kill: &OomKill) {
        self.post(kill.pid, true, |notice| notice.kill = Some(*kill));
    }

    fn post(&self, pid: u32, is_urgent: bool, write: impl FnOnce(&mut Notice)) {
        let mut mail = lock(&self.shared.mail);
        if mail.notices.len() < 2 * MAX_NOTICES {
            write(mail.notices.entry(pid).or_default());
        }
        if (is_urgent || mail.notices.len() > MAX_NOTICES) && !mail.is_urgent {
            mail.is_urgent = true;
            self.shared.arrival.notify_one();
        }
    }

    /// Has every process read now. This does not wait.
    pub fn cut(&self) -> Pending {
        let (cut, done) = channel();
        let mut mail = lock(&self.shared.mail);
        (mail.cut, mail.is_urgent) = (Some(cut), true);
        self.shared.arrival.notify_one();
        Pending {
            shared: self.shared.clone(),
            done,
        }
    }
}

impl Drop for GoHeaps {
    fn drop(&mut self) {
        let mut mail = lock(&self.shared.mail);
        (mail.is_closed, mail.is_urgent) = (true, true);
        self.shared.arrival.notify_one();
    }
}

/// A report that has been asked for.
pub(crate) struct Pending {
    shared: Arc<Shared>,
    done: Receiver<()>,
}

impl Pending {
    /// The allocations in a report that comes too late go into the next.
    pub fn wait(self) -> Report {
        let _ = self.done.recv_timeout(PATIENCE);
        lock(&self.shared.report).take().unwrap_or_else(|| Report {
            snapshots: Vec::new(),
            notes: vec![LATE.into()],
        })
    }
}

fn serve(shared: &Shared, mut reader: Reader) {
    loop {
        let patience = reader.patience(time::monotonic());
        let waited = (shared.arrival)
            .wait_timeout_while(lock(&shared.mail), patience, |mail| !mail.is_urgent);
        let mail = std::mem::take(&mut *waited.unwrap_or_else(PoisonError::into_inner).0);
        reader.take_in(mail.notices);
        if mail.cut.is_some() {
            let mut report = reader.report();
            let mut slot = lock(&shared.report);
            for mut missed in slot.take().into_iter().flat_map(|it| it.snapshots) {
                missed.is_held &= missed.kill.is_some();
                report.snapshots.push(missed);
            }
            *slot = Some(report);
        } else {
            reader.read_those_due();
        }
        if mail.is_closed {
            return;
        }
    }
}
