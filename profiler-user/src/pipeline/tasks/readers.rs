//! The reader of each process that has tasks.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Zeroable;
use profiler_unwind::frame::BinaryId;
use profiler_unwind::request;
use rustc_hash::FxHashMap;

use crate::binary::source::Source;
use crate::host::time::{self, SECOND};
use crate::pipeline::binaries::{BinaryFile, open};
use crate::process::procfs;
use crate::runtimes::goroutines::{self, Program};
use crate::runtimes::tasks::{Census, Subject, TaskReader};
use crate::runtimes::{Candidate, RequestSources};

/// A process, and the binary of its runtime.
pub(crate) struct Target {
    pub pid: u32,
    pub image: u64,
    /// The time of its first sample.
    pub since: u64,
    pub binary: BinaryId,
    pub file: Arc<BinaryFile>,
    pub base: u64,
}

impl Target {
    /// Whether the processes of a binary may have tasks.
    pub fn suits(file: &BinaryFile) -> bool {
        file.is_go || file.runtime.as_ref().is_some_and(|it| it.tasks().is_some())
    }
}

struct Content(Arc<BinaryFile>);

impl Source for Content {
    fn read_some(&self, offset: u64, buffer: &mut [u8]) -> usize {
        (self.0.held.as_ref()).map_or(0, |held| held.file.read_some(offset, buffer))
    }
}

fn request_reader(file: &BinaryFile) -> Option<Box<RefCell<request::Reader>>> {
    let binary = Candidate::new(&file.held.as_ref()?.file)?;
    let mut reader = request::Reader::zeroed();
    reader.plan = catch_unwind(AssertUnwindSafe(|| {
        RequestSources::examine(&binary).for_tasks()
    }))
    .ok()??;
    Some(Box::new(reader.into()))
}

struct Watched {
    target: Target,
    /// Or what to say instead.
    reader: Result<Box<dyn TaskReader>, String>,
    requests: Option<Box<RefCell<request::Reader>>>,
    read_at: u64,
    /// When it was last known to run.
    alive_at: u64,
}

#[derive(Default)]
pub(super) struct Readers {
    /// By PID.
    processes: FxHashMap<u32, Watched>,
    programs: FxHashMap<BinaryId, Weak<Program>>,
}

impl Readers {
    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }

    /// Returns the CPU time that it took.
    pub fn watch(&mut self, target: Target, with_requests: bool) -> u64 {
        let start = time::thread_cpu();
        let own = target.file.runtime.as_ref().and_then(|it| it.tasks());
        let watched = Watched {
            reader: own.map_or_else(|| self.of_go(&target), Ok),
            requests: with_requests
                .then(|| request_reader(&target.file))
                .flatten(),
            read_at: target.since,
            alive_at: 0,
            target,
        };
        self.processes.insert(watched.target.pid, watched);
        time::thread_cpu() - start
    }

    fn of_go(&mut self, target: &Target) -> Result<Box<dyn TaskReader>, String> {
        self.programs.retain(|_, it| it.strong_count() > 0);
        let known = self.programs.get(&target.binary).and_then(Weak::upgrade);
        let read = || Program::read(Content(target.file.clone()), target.binary).map(Rc::new);
        let program = match known {
            Some(program) => program,
            None => catch_unwind(AssertUnwindSafe(read))
                .unwrap_or(Err("its file makes no sense"))
                .map_err(|why| {
                    let name = target.file.path.file_name().unwrap_or_default();
                    let name = name.to_string_lossy();
                    format!("goroutines are not read in {}: {why}", name.escape_debug())
                })?,
        };
        self.programs.insert(target.binary, Rc::downgrade(&program));
        Ok(Box::new(goroutines::Reader::new(program)))
    }

    pub fn forget(&mut self, pid: u32) {
        self.processes.remove(&pid);
    }

    /// `gap` is the pause that was meant to lie before this. `report` gets each process's image,
    /// what was found, the time, and the time that it stands for.
    ///
    /// Returns the CPU time of the processes that were read for the first time.
    pub fn read(
        &mut self,
        limit: usize,
        gap: Duration,
        report: impl Fn(u64, Census, u64, u64),
    ) -> u64 {
        let mut setting_up = 0;
        // What the tasks did during a long stall of this thread is not known.
        let longest = 2 * gap.as_nanos() as u64 + 2 * SECOND;
        self.processes.retain(|&pid, watched| {
            let open = |address| {
                let process = procfs::read(pid).ok()?;
                open::unchecked(&process, process.space.find(address)?)
            };
            let subject = Subject {
                pid,
                base: watched.target.base,
                limit,
                open: &open,
                requests: watched.requests.as_deref(),
            };
            let (now, mut census) = (time::monotonic(), Census::default());
            let start = (watched.read_at == watched.target.since).then(time::thread_cpu);
            match &mut watched.reader {
                Ok(reader) => reader.read(&subject, &mut census),
                Err(why) => census.trouble = Some(why.clone()),
            }
            setting_up += start.map_or(0, |start| time::thread_cpu() - start);
            let elapsed = now.saturating_sub(std::mem::replace(&mut watched.read_at, now));
            let is_doubted = census.parked.is_empty() && now - watched.alive_at > SECOND;
            report(watched.target.image, census, now, elapsed.min(longest));
            if is_doubted {
                watched.alive_at = now;
            }
            !is_doubted || procfs::is_running(pid)
        });
        setting_up
    }
}
