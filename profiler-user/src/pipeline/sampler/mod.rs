//! The thread that empties the kernel's buffers, and passes whole raw samples on to be named.
//!
//! It never waits for a binary to be read or a frame to be named.

mod builds;
mod census;
mod claims;
mod copy;
mod environments;
mod finish;
mod gate;
mod history;
mod inbox;
mod instances;
mod join;
mod known;
mod label;
mod limiter;
mod memory;
mod scripts;
mod stacks;
mod stages;
mod tasks;
mod thread_names;
mod unwalked;
#[cfg(all(test, target_arch = "x86_64"))]
mod x86_64;

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::Result;
use profiler_unwind::kernel::{Counters, counters};
use profiler_unwind::resident;
use rustix::event::{PollFd, PollFlags, Timespec};

use self::census::Census;
use self::environments::Environments;
use self::gate::Gate;
use self::history::History;
use self::inbox::Inbox;
use self::instances::Instances;
use self::join::Joiner;
use self::known::Known;
use self::stacks::Stacks;
use self::stages::Stages;
use self::tasks::Tasks;
use self::unwalked::Unwalked;
use crate::host;
use crate::host::cpus::CpuChoice;
use crate::host::waker::Waker;
use crate::kernel::bpf::{self, Programs, Selection};
use crate::kernel::perf::Cpus;
use crate::pipeline::binaries::{Binaries, Loader};
use crate::pipeline::generated;
use crate::pipeline::go_heap::GoHeaps;
use crate::pipeline::governor::Governor;
use crate::pipeline::memory::Memory;
use crate::pipeline::naming::{Outbox, Reply};
use crate::pipeline::options::Options;
use crate::pipeline::raw::{Batch, LOST_IN_SCAN};
use crate::pipeline::registered::Registered;
use crate::pipeline::requests::Requests;
use crate::pipeline::wall::{Scanner, Wall};
use crate::process::target::Target;
use crate::process::workloads::Workloads;

/// The longest that samples wait in the kernel.
const ROUND: Duration = Duration::from_secs(1);
/// The same, while the name of a new thread is awaited.
const SHORT_ROUND: Duration = Duration::from_millis(10);
/// The longest sleep while there are none, if [`Options::is_continuous`] is set.
const DOZE: Duration = Duration::from_secs(15);
/// How often what is known of stacks and names starts over, so that memory follows what runs now.
const RENEWAL: Duration = Duration::from_secs(180);
/// How long sampling may be put off for the binaries of a chosen target. A stack copy lets the
/// agent finish native frames later, but not an interpreter's.
const FIRST_WAIT: Duration = Duration::from_secs(30);
/// How long the last samples may wait for their binaries.
const LAST_WAIT: Duration = Duration::from_secs(20);
/// Left for sockets, output files, the symbol helper and `/proc`.
const SPARE_DESCRIPTORS: usize = 48;

pub(crate) enum Request {
    /// Reads the kernel's buffers now.
    Hurry,
    /// Asks for the profile so far, and starts a new one.
    Cut(Reply),
}

/// What the kernel side did, in all.
pub(crate) struct Totals {
    pub taken: u64,
    pub with_user_stack: u64,
    pub finished_in_agent: u64,
    pub bpf_time: Duration,
}

pub(crate) struct Sampler {
    programs: Programs,
    cpus: Cpus,
    inbox: Inbox,
    stages: Stages,
    waker: Waker,
    outbox: Outbox,
    scanner: Option<Scanner>,
    census: Census,
    /// By the keys of [`counters`], and [`resident::COUNTERS`].
    buffer_full: [u64; 3],
    missed: u64,
    hotplug_checked: Instant,
    renewed: Instant,
    is_continuous: bool,
    is_dozing: bool,
    governor: Option<Governor>,
    /// As it was asked for.
    frequency: u32,
    fixed_map_bytes: u64,
}

impl Sampler {
    /// Sampling is on when this returns. It must run on the thread that goes on to [`Self::run`].
    pub fn start(
        options: &Options,
        kernel: bpf::KernelTypes,
        waker: Waker,
        outbox: Outbox,
    ) -> Result<(Self, Option<Selection>)> {
        let settings = options.for_kernel(options.target.filter()?)?;
        let loaded = bpf::load(&settings, &kernel)?;
        // It takes megabytes.
        drop(kernel);
        let cpus = Cpus::open(&settings)?;
        let clocks = Cpus::DESCRIPTORS_EACH * host::cpus::limit()? as usize;
        let available = host::descriptors::available();
        let descriptors = available
            .saturating_sub(SPARE_DESCRIPTORS + clocks + generated::descriptors(available));
        let binaries = Binaries::new(
            loaded.tables,
            loaded.prober,
            Loader::start(loaded.walkers, waker.clone())?,
            options.table_blocks(),
            descriptors.max(16),
        );
        let wall = || {
            Wall::new(
                options.period(),
                options.cpus == CpuChoice::default(),
                host::time::monotonic(),
            )
        };
        let mut known = Known {
            stacks: Stacks::default(),
            history: History::new(loaded.selection.clone()),
            environments: Environments::new(options.service_from_env),
            instances: Instances::new(loaded.instances),
            binaries,
            hints: loaded.hints,
        };
        let joiner = Joiner::new(
            Workloads::new(options.kubernetes.as_ref(), loaded.membership)?,
            Gate::new(options.rules(), loaded.verdicts),
        );
        // Events are on by now, so nothing falls between them and what is read here.
        for pid in options.target.select_existing(loaded.selection.as_ref()) {
            let process = known.history.process(pid, None);
            if let Some(process) = process.filter(|_| options.target != Target::All) {
                known.binaries.preload_process(process);
            }
        }
        (options.preload.iter()).for_each(|path| known.binaries.preload(path));
        if !options.preload.is_empty() {
            known.binaries.preload_own_libraries();
        }
        let unwalked = Unwalked::new(Registered::new(loaded.granules, options.cpus.clone()));
        let mut stages = Stages::new(known, joiner, options.has_wall().then(wall), unwalked);
        if options.tasks {
            stages.tasks = Some(Tasks::start(options, outbox.tally.clone(), waker.clone())?);
        }
        stages.labeller.requests = Requests::start(options, loaded.plans)?;
        let mut sampler = Self {
            programs: loaded.programs,
            cpus,
            inbox: Inbox::new(loaded.records),
            stages,
            waker,
            outbox,
            scanner: None,
            census: Census::new(
                options.target.clone(),
                loaded.selection.clone(),
                loaded.membership,
            ),
            buffer_full: [0; 3],
            missed: 0,
            hotplug_checked: Instant::now(),
            renewed: Instant::now(),
            is_continuous: options.is_continuous,
            is_dozing: false,
            governor: Governor::new(options),
            frequency: options.frequency,
            fixed_map_bytes: bpf::fixed_map_bytes(),
        };
        let deadline = Instant::now() + FIRST_WAIT;
        while sampler.stages.known.binaries.is_loading() && Instant::now() < deadline {
            sampler.wait();
            sampler.round(false)?;
        }
        sampler.outbox.begin();
        if !options.modes.is_empty() || options.tasks {
            sampler.cpus.start_sampling(sampler.programs.sampler()?)?;
        }
        if options.memory {
            sampler
                .cpus
                .follow_faults(sampler.programs.on_fault.take())?;
            sampler.stages.memory = Some(Memory::new(options, GoHeaps::start(options)?));
        }
        sampler.stages.count_processes(&mut sampler.census);
        if options.has_wall() {
            sampler.scanner = Some(Scanner::start(
                sampler.programs.iterator.clone(),
                options.frequency,
                options.scan_budget(),
                sampler.outbox.tally.clone(),
            )?);
        }
        sampler.outbox.tally.is_sampling.store(true, Relaxed);
        host::release_memory();
        Ok((sampler, loaded.selection))
    }

    /// Runs until the other end of `requests` is dropped and the waker is called.
    pub fn run(mut self, requests: &Receiver<Request>) -> Result<Totals> {
        // A short-lived process's files have to be opened before it ends, on a busy host too.
        host::be_prompt();
        loop {
            let request = requests.try_recv();
            match request {
                Err(TryRecvError::Disconnected) => return self.stop(),
                Err(TryRecvError::Empty) => self.wait(),
                Ok(_) => {}
            }
            self.round(matches!(request, Ok(Request::Cut(_))))?;
            if let Ok(Request::Cut(reply)) = request {
                self.report_memory();
                self.outbox.cut(reply);
            }
        }
    }

    fn stop(mut self) -> Result<Totals> {
        self.cpus.stop_sampling();
        self.programs.stop_following_memory();
        self.outbox.tally.is_sampling.store(false, Relaxed);
        self.scanner = None;
        self.round(true)?;
        self.stop_memory();
        let deadline = Instant::now() + LAST_WAIT;
        while self.stages.finisher.is_waiting() && Instant::now() < deadline {
            self.wait();
            self.round(true)?;
        }
        self.outbox
            .send(self.stages.give_up(host::time::monotonic()));
        self.report_memory();
        let taken = self.programs.counters(counters::CLOCKS)?.taken
            + self.programs.counters(counters::WALL)?.taken
            + self.programs.counters(resident::COUNTERS)?.taken;
        Ok(Totals {
            taken: taken.saturating_add_signed(self.stages.tasks.map_or(0, |it| it.taken)),
            with_user_stack: self.stages.with_user_stack,
            finished_in_agent: self.stages.finisher.count,
            bpf_time: self.programs.run_time(),
        })
    }

    fn read_counters(&mut self, batch: &mut Batch) -> Result<()> {
        let fault_nanos = self.read_fault_counters()?;
        for (key, reason) in [
            (counters::CLOCKS, "buffer full"),
            (counters::WALL, LOST_IN_SCAN),
        ] {
            let Counters {
                buffer_full: total,
                missed,
                nanos,
                ..
            } = self.programs.counters(key)?;
            self.outbox
                .tally
                .bpf_nanos
                .fetch_max(nanos + fault_nanos, Relaxed);
            if missed > self.missed {
                let new = missed - std::mem::replace(&mut self.missed, missed);
                batch.lose("timer fell behind", new);
            }
            batch.lose(
                reason,
                total - std::mem::replace(&mut self.buffer_full[key as usize], total),
            );
        }
        Ok(())
    }

    fn next_epoch(&mut self) -> Result<()> {
        self.programs.next_epoch()?;
        self.stages.known.stacks.next_generation();
        Ok(())
    }

    fn wait(&self) {
        let sources = [self.waker.as_fd(), self.inbox.as_fd()]
            .into_iter()
            .chain(self.cpus.descriptors());
        let mut sources: Vec<_> = sources
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        let patience = if host::time::monotonic() < self.stages.labeller.threads.urgent_until {
            SHORT_ROUND
        } else if self.is_dozing {
            DOZE
        } else {
            ROUND
        };
        let others = [
            self.stages.memory.as_ref().map(Memory::patience),
            (self.stages.labeller.requests.as_ref()).and_then(Requests::patience),
        ];
        let patience = others.into_iter().flatten().fold(patience, Duration::min);
        // An interrupted wait only makes for an early round.
        let _ = rustix::event::poll(&mut sources, Timespec::try_from(patience).ok().as_ref());
        if !sources[0].revents().is_empty() {
            self.waker.reset();
        }
    }

    fn round(&mut self, flush: bool) -> Result<()> {
        let now = host::time::monotonic();
        let arrivals = self.inbox.read(now, &mut self.stages.known.stacks);
        let may_doze =
            self.is_continuous && arrivals.is_empty() && !self.stages.finisher.is_waiting();
        if std::mem::replace(&mut self.is_dozing, may_doze) != may_doze {
            self.programs.set_dozing(may_doze)?;
        }
        self.stages.known.history.collect(&mut self.cpus, now);
        let mut batch = self.stages.run(arrivals, now, flush);
        if flush || !self.is_continuous || self.governor.as_ref().is_some_and(|it| it.is_due(now)) {
            self.read_counters(&mut batch)?;
        }
        let map_bytes = self.fixed_map_bytes + self.stages.known.binaries.table_bytes();
        self.outbox.tally.map_bytes.store(map_bytes, Relaxed);
        self.keep_to_limits(&mut batch);
        batch.renew = self.is_continuous && self.renewed.elapsed() >= RENEWAL;
        if batch.shed || batch.renew {
            self.renewed = Instant::now();
            self.stages.known.instances.renew();
            self.next_epoch()?;
        } else if self.stages.known.stacks.is_full() {
            self.next_epoch()?;
        }
        self.outbox.send(batch);
        if let Some(report) = self.stages.memory.as_mut().and_then(|it| it.release(now)) {
            self.outbox.report(report);
        }

        self.cpus.vary_periods(now);
        if self.hotplug_checked.elapsed() >= if self.is_continuous { DOZE } else { ROUND } {
            self.hotplug_checked = Instant::now();
            self.programs.flush_log();
            if self.cpus.follow_hotplug() {
                self.stages.known.history.forget_all();
            }
        }
        Ok(())
    }
}
