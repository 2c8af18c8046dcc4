//! The thread that finds out where a process keeps its requests, and tells the kernel.

use std::io;
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};

use bytemuck::Zeroable;
use lru::LruCache;
use profiler_unwind::request::plan::{Keys, Plan, source};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::names;
use crate::kernel::bpf::Plans;
use crate::pipeline::binaries::open;
use crate::process::context::{self, Context};
use crate::process::{Mapping, Process, Remote, procfs};
use crate::runtimes::{Candidate, RequestSources};

/// Until a process has its plan, its samples have no labels. So a busy host must not starve this thread.
const NICENESS: i32 = -5;
const QUEUE: usize = 256;
const REMEMBERED_FILES: NonZeroUsize = NonZeroUsize::new(2048).unwrap();
const REMEMBERED_PROCESSES: NonZeroUsize = NonZeroUsize::new(Plan::CAPACITY as usize).unwrap();
/// The most mappings of code that are looked at in one process.
const MAX_MAPPINGS: usize = 2048;

#[derive(Clone, Copy)]
pub(super) struct Job {
    pub pid: u32,
    pub image: u64,
    /// If not, only its process context is read again.
    pub has_new_code: bool,
}

/// It is sent before the kernel gets a plan that relies on it.
pub(super) struct Found {
    pub job: Job,
    pub context: Option<Context>,
    /// Why some labels cannot be read.
    pub trouble: Option<String>,
}

/// What a process's binaries say, and where its context was last seen.
#[derive(Clone)]
struct Known {
    plan: Plan,
    trouble: Option<String>,
    context_at: Option<u64>,
    context: Option<Context>,
}

struct Finder {
    plans: Plans,
    found: Sender<Found>,
    seed: u64,
    /// By device, inode, size and change time.
    files: LruCache<[u64; 5], RequestSources>,
    /// By image. Every plan in the kernel is one of these processes'.
    processes: LruCache<u64, Known>,
}

pub(super) fn start(plans: Plans) -> io::Result<(SyncSender<Job>, Receiver<Found>)> {
    let ((jobs, queue), (found, results)) = (sync_channel(QUEUE), channel());
    let mut finder = Finder {
        plans,
        found,
        seed: fastrand::u64(..),
        files: LruCache::unbounded(),
        processes: LruCache::unbounded(),
    };
    finder.files.resize(REMEMBERED_FILES);
    finder.processes.resize(REMEMBERED_PROCESSES);
    let run = move || {
        // It takes CAP_SYS_NICE, and is only a help.
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
        for job in queue {
            finder.examine(job);
        }
    };
    std::thread::Builder::new()
        .name("requests".into())
        .spawn(run)?;
    Ok((jobs, results))
}

impl Finder {
    /// If the PID has passed to another program, the plan is for an image that is never sampled again.
    fn examine(&mut self, job: Job) -> Option<()> {
        let old = self.processes.get(&job.image).cloned();
        let (plan, trouble) = match old.as_ref().filter(|_| !job.has_new_code) {
            Some(old) => (old.plan, old.trouble.clone()),
            None => self.read_binaries(job.pid)?,
        };
        let (old_address, old_context) = old.map_or((None, None), |it| (it.context_at, it.context));
        let read = |address| Some((address, context::read(&Remote(job.pid), address)?));
        let (context_at, context) = (old_address.and_then(read))
            .or_else(|| read(context::find(job.pid)?))
            .unzip();
        // The process may have ended, or be in the middle of a change.
        let context = context.or(old_context);
        let (whole, unread) = with_context(plan, context.as_ref(), self.seed);
        let _ = self.found.send(Found {
            job,
            context: context.clone(),
            trouble: trouble.clone().or(unread),
        });
        let known = Known {
            plan,
            trouble,
            context_at,
            context,
        };
        if let Some((image, _)) = self.processes.push(job.image, known)
            && image != job.image
        {
            self.plans.set(image, None);
        }
        self.plans.set(job.image, whole);
        // Processes with nothing to read must not crowd out the others.
        if whole.is_none() {
            self.processes.demote(&job.image);
        }
        Some(())
    }

    fn read_binaries(&mut self, pid: u32) -> Option<(Plan, Option<String>)> {
        let process = procfs::read(pid).ok()?;
        let executable = process.space.find(process.entry?);
        let (mut plan, mut trouble) = (Plan::zeroed(), None);
        let mappings = executable.into_iter().chain(process.space.iter());
        for mapping in mappings.take(MAX_MAPPINGS) {
            let Some((file, sources)) = mapping.file().zip(self.sources_of(&process, mapping))
            else {
                continue;
            };
            let base = mapping.addresses.start.wrapping_sub(mapping.offset);
            let name = file.path.file_name().unwrap_or_default();
            sources.add_to(&mut plan, base, name.as_bytes());
            let why = sources.trouble.as_ref();
            trouble =
                trouble.or(why.map(|why| format!("The labels of {name:?} are not read: {why}.")));
        }
        Some((plan, trouble))
    }

    fn sources_of(&mut self, process: &Process, mapping: &Mapping) -> Option<&RequestSources> {
        let file = open::unchecked(process, mapping)?;
        let stat = file.metadata().ok()?;
        let changed = [stat.ctime(), stat.ctime_nsec()].map(i64::cast_unsigned);
        let key = [stat.dev(), stat.ino(), stat.len(), changed[0], changed[1]];
        Some(self.files.get_or_insert(key, || {
            let examine = || Some(RequestSources::examine(&Candidate::new(&file)?));
            let found = catch_unwind(AssertUnwindSafe(examine));
            found.ok().flatten().unwrap_or_default()
        }))
    }
}

/// The plan for the kernel, if there is anything to read, and why a thread's context is left out.
fn with_context(
    mut plan: Plan,
    context: Option<&Context>,
    seed: u64,
) -> (Option<Plan>, Option<String>) {
    let keys = context.map_or(&[][..], |it| &it.keys);
    plan.keys = Keys {
        count: keys.len() as u64,
        wanted: [0; 4],
    };
    for (number, key) in keys.iter().enumerate() {
        plan.keys.wanted[number / 64] |= u64::from(names::may_leave(key)) << (number % 64);
    }
    let unread = context
        .and_then(|it| it.unknown_schema.as_ref())
        .map(|schema| {
            plan.sources &= !(1 << source::THREAD_CONTEXT);
            format!(
                "A process's trace ids are not read: its thread context has the schema {schema:?}."
            )
        });
    plan.stamp = xxh3_64_with_seed(bytemuck::bytes_of(&plan), seed);
    ((plan.sources != 0).then_some(plan), unread)
}
