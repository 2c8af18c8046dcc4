//! Joins each sample to its stacks and its process, and holds it while its walk is unfinished.

use std::sync::Arc;
use std::time::Instant;

use profiler_unwind::frame::{self, Frame};
use profiler_unwind::record::{Sample, StackId};
use profiler_unwind::stop::Stop;

use super::finish::{self, Unfinished};
use super::history::History;
use super::inbox::Arrival;
use super::stacks::{RawStack, Stacks};
use crate::binaries::{Binaries, Change};
use crate::naming::{Batch, RawSample};
use crate::processes::Process;

/// The most memory for stack copies that wait for a binary.
const MAX_WAITING_BYTES: usize = 32 << 20;

pub(super) struct Assembler {
    pub stacks: Stacks,
    pub history: History,
    pub with_user_stack: u64,
    pub finished_in_agent: u64,
    binaries: Binaries,
    waiting: Vec<Unfinished>,
    waiting_bytes: usize,
    /// Binaries dropped in the last round. The kernel may have sampled them until then.
    removed: Vec<Change>,
    round: u64,
}

impl Assembler {
    pub fn new(history: History, binaries: Binaries) -> Self {
        Self {
            stacks: Stacks::default(),
            history,
            with_user_stack: 0,
            finished_in_agent: 0,
            binaries,
            waiting: Vec::new(),
            waiting_bytes: 0,
            removed: Vec::new(),
            round: 0,
        }
    }

    /// Reads a process that already runs, and if asked, starts on its executable.
    pub fn meet(&mut self, pid: u32, load: bool) {
        if let Some(process) = self.history.process(pid, pid, None).filter(|_| load) {
            finish::load_executable(process, &mut self.binaries);
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// `arrivals` are in order of time, and include all samples from before `now`.
    pub fn assemble(&mut self, arrivals: Vec<Arrival>, now: u64) -> Batch {
        self.round += 1;
        let mut batch = Batch::default();
        if self.binaries.install_loaded() {
            self.waiting_bytes = 0;
            for unfinished in std::mem::take(&mut self.waiting) {
                self.advance(unfinished, &mut batch);
            }
        }
        for arrival in arrivals {
            self.history.advance_to(arrival.sample.time);
            if self.accept(arrival, &mut batch).is_none() {
                batch.lose("stack forgotten", 1);
            }
        }
        self.history.advance_to(now);

        self.binaries.trim();
        let changes = self.binaries.take_changes().into_iter();
        let (removed, added) = changes.partition(|change| matches!(change, Change::Removed(_)));
        (batch.before, batch.after) = (added, std::mem::replace(&mut self.removed, removed));
        batch
    }

    /// Ends the walks that still wait.
    pub fn give_up(&mut self) -> Batch {
        let samples = self
            .waiting
            .drain(..)
            .map(|unfinished| unfinished.end(Stop::Handover));
        Batch {
            samples: samples.collect(),
            ..Batch::default()
        }
    }

    fn accept(&mut self, Arrival { sample, rest }: Arrival, batch: &mut Batch) -> Option<()> {
        let Sample { pid, tid, .. } = sample;
        let kernel = self.stack(sample.kernel_stack, false)?;
        let user = self.stack(sample.user_stack, true)?;
        self.with_user_stack += u64::from(user.is_some());
        // A handover whose own sample did not fit into the buffer is left over.
        let rest = rest.filter(|_| {
            user.as_ref()
                .is_some_and(|user| user.stop == Stop::Handover)
        });
        let code = rest
            .as_ref()
            .map(|rest| rest.handover.walk.cursor.code_address());
        let process = self.history.process(pid, tid, code);
        let executable = process.and_then(|process| process.executable.clone());
        let raw = RawSample {
            sample,
            executable,
            user,
            kernel,
        };
        match rest {
            None => batch.samples.push(raw),
            Some(rest) => {
                self.finished_in_agent += 1;
                let process = process.cloned().unwrap_or(Process {
                    pid,
                    ..Process::default()
                });
                let unfinished = Unfinished::new(raw, rest, process, &mut self.binaries);
                self.advance(unfinished, batch);
            }
        }
        Some(())
    }

    /// The outer `None` is an ID that is not known, and the inner one is no stack.
    fn stack(&mut self, id: StackId, is_user: bool) -> Option<Option<Arc<RawStack>>> {
        if id == 0 {
            return Some(None);
        }
        let known = self.stacks.get(id)?;
        if is_user && std::mem::replace(&mut known.touched, self.round) != self.round {
            let (now, mut last) = (Instant::now(), None);
            for frame in frame::decode(&known.stack.words) {
                if let Frame::Native { binary, .. } = frame
                    && last.replace(binary) != Some(binary)
                {
                    self.binaries.touch(binary, now);
                }
            }
        }
        Some(Some(known.stack.clone()))
    }

    fn advance(&mut self, mut unfinished: Unfinished, batch: &mut Batch) {
        match unfinished.advance(&mut self.binaries) {
            Stop::Handover if self.waiting_bytes < MAX_WAITING_BYTES => {
                self.waiting_bytes += unfinished.bytes();
                self.waiting.push(unfinished);
            }
            stop => batch.samples.push(unfinished.end(stop)),
        }
    }
}
