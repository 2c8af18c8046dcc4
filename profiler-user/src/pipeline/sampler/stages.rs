//! The stages that a sample passes on the sampling thread, each once and in this order.
//!
//! | Stage | Adds | In |
//! |---|---|---|
//! | Join | Its stacks, process and workload. A new process's environment is read. The rules may turn it away | [`join`](super::join) |
//! | Add the request | The labels of what the kernel has read of it | [`requests`](crate::pipeline::requests) |
//! | Weigh | What it stands for | [`Weights`], [`Wall`] |
//! | Read scripts | The names of its interpreted frames, while they can be read | [`scripts`] |
//! | Finish | The frames that the kernel could not walk. It may wait here for a binary | [`finish`](super::finish) |
//! | Label | The names that a runtime has for its service and thread; the service's version | [`label`](super::label) |
//! | Tasks | A copy for the profile of tasks, if it is in one. The parked tasks join here | [`tasks`](super::tasks) |
//!
//! With memory, [`Memory`] then takes each process's labels from its samples.

use profiler_unwind::record::Sample;
use profiler_unwind::resident;

use super::census::Census;
use super::finish::Finisher;
use super::inbox::{Arrival, Rest};
use super::join::{Joiner, Refusal};
use super::known::Known;
use super::label::Labeller;
use super::scripts;
use super::tasks::Tasks;
use super::unwalked::Unwalked;
use crate::pipeline::binaries::Change;
use crate::pipeline::governor::Weights;
use crate::pipeline::memory::Memory;
use crate::pipeline::raw::{Batch, RawSample};
use crate::pipeline::wall::Wall;

const FORGOTTEN: &str = "stack forgotten";

pub(super) struct Stages {
    pub known: Known,
    joiner: Joiner,
    pub weights: Weights,
    wall: Option<Wall>,
    /// From the start of sampling.
    pub memory: Option<Memory>,
    unwalked: Unwalked,
    pub finisher: Finisher,
    pub labeller: Labeller,
    pub tasks: Option<Tasks>,
    /// Binaries dropped in the last round. The kernel may have sampled them until then.
    removed: Vec<Change>,
    pub with_user_stack: u64,
}

impl Stages {
    pub fn new(known: Known, joiner: Joiner, wall: Option<Wall>, unwalked: Unwalked) -> Self {
        Self {
            known,
            joiner,
            weights: Weights::default(),
            wall,
            memory: None,
            unwalked,
            finisher: Finisher::default(),
            labeller: Labeller::new(),
            tasks: None,
            removed: Vec::new(),
            with_user_stack: 0,
        }
    }

    /// `arrivals` are in order of time, and include all samples from before `now`.
    /// With `flush`, nothing is held back of threads that are still off the CPU.
    pub fn run(&mut self, arrivals: Vec<Arrival>, now: u64, flush: bool) -> Batch {
        let mut batch = Batch {
            after: std::mem::take(&mut self.removed),
            ..Batch::default()
        };
        self.joiner.next_round();
        self.labeller.next_round();
        if self.known.binaries.install_loaded() {
            self.collect_changes(&mut batch);
            self.finisher.resume(&mut self.known.binaries, &mut batch);
        }
        for arrival in arrivals {
            self.known.history.advance_to(arrival.time());
            match (arrival, &mut self.wall) {
                (Arrival::Sample(sample, rest, request), _) => {
                    self.pass(sample, rest, &request, &mut batch)
                }
                (Arrival::Snapshot(snapshot), Some(wall)) => {
                    let is_known = wall.snapshot(&snapshot, &mut batch.samples);
                    batch.lose(FORGOTTEN, (!is_known).into());
                }
                (Arrival::Wait(wait, rest), Some(wall)) => wall.wait(&wait, &rest),
                (Arrival::Holding(holding), Some(wall)) => wall.holding(holding),
                (Arrival::Memory(notice), _) => {
                    if let Some(memory) = &mut self.memory {
                        memory.notice(&notice, |pid| self.known.is_fork(pid));
                    }
                }
                (_, None) => {}
            }
        }
        if let Some(wall) = self.wall.as_mut().filter(|_| flush) {
            wall.flush(&mut batch.samples);
        }
        self.label(now, &mut batch);
        self.tend(now, &mut batch);
        if let Some(tasks) = &mut self.tasks {
            tasks.run(&mut batch, now, flush, &mut self.known, &mut self.labeller);
        }
        batch
    }

    /// Ends the walks that still wait.
    pub fn give_up(&mut self, now: u64) -> Batch {
        let mut batch = Batch::default();
        self.finisher.give_up(&mut batch);
        self.label(now, &mut batch);
        if let Some(tasks) = &mut self.tasks {
            tasks.run(&mut batch, now, true, &mut self.known, &mut self.labeller);
        }
        batch
    }

    /// Has [`Memory`] follow the processes that it does not know yet.
    pub fn count_processes(&mut self, census: &mut Census) {
        if let Some(memory) = &mut self.memory {
            census.take(
                memory,
                &mut self.known,
                &mut self.joiner,
                &mut self.labeller,
            );
        }
    }

    fn lose(&mut self, sample: &Sample, reason: &'static str, batch: &mut Batch) {
        match &mut self.memory {
            Some(memory) if sample.state == resident::STATE => memory.lose(reason, 1),
            _ => batch.lose(reason, 1),
        }
    }

    /// Takes one sample from the join to the finish.
    fn pass(&mut self, sample: Sample, rest: Option<Box<Rest>>, request: &[u8], batch: &mut Batch) {
        let is_fault = sample.state == resident::STATE;
        if is_fault && self.memory.is_none() {
            return;
        }
        let (mut raw, handed_over) = match self.joiner.join(sample, rest, &mut self.known) {
            Ok(joined) => joined,
            Err(Refusal::Excluded) => return batch.excluded += 1,
            Err(Refusal::Undecided) => return self.lose(&sample, "pod not known yet", batch),
            Err(Refusal::Forgotten) => return self.lose(&sample, FORGOTTEN, batch),
        };
        self.labeller.add_request(&mut raw, request);
        if !is_fault {
            self.weigh(&mut raw);
        }
        raw.scripts = scripts::read(&raw, &mut self.known.stacks, &mut self.known.instances);
        self.unwalked.notice(&raw);
        if let Some(walk) = handed_over {
            return (self.finisher).finish(raw, walk, &mut self.known.binaries, batch);
        }
        match &mut self.wall {
            Some(wall) if !is_fault => wall.pass(raw, &mut batch.samples),
            _ => batch.samples.push(raw),
        }
    }

    fn weigh(&mut self, raw: &mut RawSample) {
        raw.weight = self.weights.at(raw.sample.time);
        if let Some(wall) = self.wall.as_mut().filter(|_| raw.sample.pid != 0) {
            raw.wall_time = wall.weigh(&raw.sample, raw.weight);
            raw.wait = wall.waiting(raw);
        }
    }

    fn label(&mut self, now: u64, batch: &mut Batch) {
        for (key, text) in self.finisher.texts.drain(..) {
            self.known.stacks.insert_text(key, &text);
        }
        for raw in &mut batch.samples {
            scripts::read_added(raw, &mut self.known.stacks, &mut self.known.instances);
        }
        self.labeller
            .label(&mut batch.samples, now, &mut self.known);
        if let Some(memory) = &mut self.memory {
            memory.observe(&batch.samples, |pid| self.known.is_fork(pid));
        }
        let with_stack = batch.samples.iter().filter(|raw| raw.user.is_some());
        self.with_user_stack += with_stack.map(|raw| raw.count).sum::<u64>();
    }

    /// Brings what is known up to `now`, and tells the kernel what will help its next walks.
    fn tend(&mut self, now: u64, batch: &mut Batch) {
        let known = &mut self.known;
        known.history.advance_to(now);
        let ended = known.history.report(now, &mut batch.jit);
        self.labeller.tend(now, batch);
        if let Some(memory) = &mut self.memory {
            memory.tend(now, &ended);
        }
        (known.instances).refresh(&batch.jit, &ended, &mut known.history, &known.binaries);
        (self.unwalked).help(
            now,
            &mut known.history,
            &mut known.binaries,
            &mut known.hints,
        );
        known.binaries.trim();
        self.collect_changes(batch);
        for change in &batch.after {
            self.labeller.builds.apply(change);
            if let Change::Removed(id) = change {
                self.known.instances.remove_runtime(*id);
            }
        }
    }

    fn collect_changes(&mut self, batch: &mut Batch) {
        for change in self.known.binaries.take_changes() {
            match &change {
                Change::Removed(_) => self.removed.push(change),
                Change::Added(id, file) => {
                    self.labeller.builds.apply(&change);
                    if let Some(runtime) = &file.runtime {
                        self.known.instances.add_runtime(*id, runtime);
                    }
                    batch.before.push(change);
                }
            }
        }
    }
}
