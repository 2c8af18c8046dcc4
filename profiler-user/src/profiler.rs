//! A running profiler: the handle that starts, reads and stops the threads.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use profiler_model::{Mode, Profile};
use profiler_unwind::kernel::selected;
use rustix::process::{Resource, Rlimit};

use crate::host;
use crate::host::waker::Waker;
use crate::kernel::bpf::{self, Features, KernelTypes, Selection};
use crate::kernel::perf::Event;
use crate::pipeline::monitor::Monitor;
use crate::pipeline::naming::{self, Last};
use crate::pipeline::options::Options;
use crate::pipeline::sampler::{Request, Sampler, Totals};
use crate::process::procfs;
use crate::process::target::Target;

/// Samples from the moment that it is started. None of its methods needs an async runtime.
///
/// The program must call [`run_helper_if_asked`](crate::binary::symbols::run_helper_if_asked) first thing.
pub struct Profiler {
    requests: Requests,
    sampler: JoinHandle<Result<Option<Totals>>>,
    naming: JoinHandle<Last>,
    monitor: Monitor,
    selection: Option<Selection>,
    /// The limit on open files before it was raised.
    files: Rlimit,
    /// A selected process that was running at the last check.
    survivor: AtomicU32,
    warning: Option<&'static str>,
}

/// Dropping this stops the sampling thread.
struct Requests(Option<Sender<Request>>, Waker);

impl Requests {
    fn send(&self, request: Request) {
        // If the thread has died, the reply or the join says so.
        let _ = self.0.as_ref().map(|requests| requests.send(request));
        self.1.wake();
    }
}

impl Drop for Requests {
    fn drop(&mut self) {
        self.0 = None;
        self.1.wake();
    }
}

/// Counts of samples since the start.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    pub samples: u64,
    pub lost: u64,
}

/// What a whole run did and cost.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// Samples that the kernel took: those delivered and those lost.
    pub taken: u64,
    /// Delivered samples of tasks that had user code; kernel threads have none.
    pub with_user_stack: u64,
    /// Samples whose walk went on over a copy of the stack.
    pub finished_in_agent: u64,
    /// Zero unless [`Options::measure_cost`] was set.
    pub bpf_time: Duration,
    /// Of this whole process, and of the symbol helper.
    pub agent_time: Duration,
    /// The most resident memory of this process, plus that of the last symbol helper.
    pub peak_memory_bytes: u64,
}

/// Fails, with advice, if this process cannot profile on this host. Leaves out the modes that its
/// kernel cannot serve, if there are others, and returns what to tell the user of them.
fn fit_to_host(options: &mut Options) -> Result<(KernelTypes, Vec<String>)> {
    host::privileges::check()?;
    host::check_proc()?;
    let kernel = bpf::kernel_types()?;
    let features = Features::probe(&kernel)?;
    if !options.allow_unsafe_kernel {
        bpf::check_for_deadlock(&kernel)?;
    }
    let mut notes = Vec::new();
    if options.has_wall() && !features.wall.is_empty() {
        notes.push(format!(
            "Wall time and tasks cannot be profiled: {}.",
            features.wall
        ));
        options.modes.retain(|&mode| mode != Mode::Wall);
        options.tasks = false;
    }
    if options.memory && !features.memory.is_empty() {
        notes.push(format!("Memory cannot be profiled: {}.", features.memory));
        options.memory = false;
    }
    ensure!(
        options.has_a_mode(),
        "{} Choose another --mode.",
        notes.join(" ")
    );
    notes.iter().for_each(|note| tracing::warn!("{note}"));
    Ok((kernel, notes))
}

impl Profiler {
    pub fn start(mut options: Options) -> Result<Self> {
        let limit = Options::MAX_FREQUENCY;
        ensure!(
            (1..=limit).contains(&options.frequency),
            "the frequency must be from 1 to {limit} Hz"
        );
        ensure!(
            options.has_a_mode() && options.wall_budget > 0.0,
            "a mode and a budget are needed"
        );
        options.rules().check(options.kubernetes.is_some())?;
        let (kernel, mut notes) = fit_to_host(&mut options)?;
        options.cpus.check()?;
        ensure!(
            !options.interrupts || (options.target == Target::All && host::sees_all_processes()),
            "interrupts belong to the whole host: --interrupts needs --all, in the host's own PID \
             namespace"
        );
        let (event, note) = options.event.or_fallback()?;
        ensure!(
            event == Event::CPU_CLOCK || !options.has_wall(),
            "wall time is measured by the clock: leave out --event {event}"
        );
        options.event = event;
        options.share_out_memory();
        host::keep_heap_small();
        let files = host::descriptors::raise_limit();
        let monitor = Monitor::new(options.frequency);
        notes.extend(note.map(String::from));
        let (outbox, naming) = naming::start(&options, &notes, monitor.tally.clone())?;
        let (requests, queue) = channel();
        let waker = Waker::new()?;
        let requests = Requests(Some(requests), waker.clone());
        let (report, started) = channel();
        let sampler = std::thread::Builder::new()
            .name("sampler".into())
            .spawn(move || {
                options.cpus.avoid_spared();
                match Sampler::start(&options, kernel, waker, outbox) {
                    Ok((sampler, selection)) => {
                        let _ = report.send(Ok(selection));
                        sampler.run(&queue).map(Some)
                    }
                    Err(error) => Ok(report.send(Err(error)).ok().and(None)),
                }
            })?;
        let selection = started.recv().map_err(|_| stopped())??;
        Ok(Self {
            requests,
            sampler,
            naming,
            monitor,
            selection,
            files,
            survivor: AtomicU32::new(0),
            warning: note,
        })
    }

    /// What is done otherwise than was asked. Every profile has it among its notes.
    pub fn warning(&self) -> Option<&'static str> {
        self.warning
    }

    /// Arranges that `command`, once spawned, is profiled from its first instruction, along with
    /// its descendants. This is for [`Target::Commands`](crate::process::target::Target::Commands).
    pub fn include(&self, command: &mut Command) {
        let (selection, files) = (self.selection.clone(), self.files);
        let in_child = move || -> io::Result<()> {
            if let Some(selection) = &selection {
                selection.set(std::process::id(), selected::FROM_EXEC);
            }
            Ok(rustix::process::setrlimit(Resource::Nofile, files)?)
        };
        // SAFETY: the closure only stores a byte and makes system calls.
        unsafe { command.pre_exec(in_child) };
    }

    /// False once every process that was selected by PID, and all their descendants, have ended.
    pub fn has_targets(&self) -> bool {
        let Some(selection) = &self.selection else {
            return true;
        };
        let mut candidates = [self.survivor.load(Relaxed)]
            .into_iter()
            .chain(std::iter::once_with(procfs::pids).flatten());
        let survivor = candidates.find(|&pid| selection.contains(pid) && procfs::is_running(pid));
        survivor
            .inspect(|&pid| self.survivor.store(pid, Relaxed))
            .is_some()
    }

    /// The counts lag by up to a second, or until the call before this one.
    pub fn progress(&self) -> Progress {
        self.requests.send(Request::Hurry);
        Progress {
            samples: self.monitor.tally.received.load(Relaxed),
            lost: self.monitor.tally.lost.load(Relaxed),
        }
    }

    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// A profile for each mode, since the start or the last call. Memory has several: one for each
    /// OOM kill, then its growth, and last what is held. After an error, [`Self::stop`] gives its cause.
    pub async fn take(&self) -> Result<Vec<Profile>> {
        let (reply, profiles) = tokio::sync::oneshot::channel();
        self.requests.send(Request::Cut(reply));
        profiles.await.map_err(|_| stopped())
    }

    /// Stops sampling, and returns whatever [`Self::take`] has not.
    pub fn stop(self) -> Result<(Vec<Profile>, Summary)> {
        drop(self.requests);
        let totals = self
            .sampler
            .join()
            .map_err(|_| stopped())??
            .ok_or_else(stopped)?;
        let Last {
            profiles,
            helper_time,
            helper_memory,
        } = self.naming.join().map_err(|_| stopped())?;
        let Totals {
            taken,
            with_user_stack,
            finished_in_agent,
            bpf_time,
        } = totals;
        let agent_time = Duration::from_nanos(host::time::own_cpu()) + helper_time;
        let peak_memory_bytes = procfs::peak_memory(std::process::id()) + helper_memory;
        Ok((
            profiles,
            Summary {
                taken,
                with_user_stack,
                finished_in_agent,
                bpf_time,
                agent_time,
                peak_memory_bytes,
            },
        ))
    }
}

fn stopped() -> anyhow::Error {
    anyhow!("the profiler stopped unexpectedly")
}
