//! Joins a sample to its stacks, its process and its workload, and applies the rules.

use std::sync::Arc;
use std::time::Instant;

use profiler_unwind::frame::{self, Frame, ScriptWords};
use profiler_unwind::record::{Sample, StackId};
use profiler_unwind::stop::Stop;

use super::finish::HandedOver;
use super::gate::{Admission, Gate};
use super::inbox::Rest;
use super::known::Known;
use crate::pipeline::raw::{RawSample, RawStack};
use crate::process::Process;
use crate::process::workloads::Workloads;
use crate::runtimes::Texts;

/// The name of an idle task, which is sampled only while it handles interrupts.
const INTERRUPTS: [u8; 16] = *b"[interrupts]\0\0\0\0";

pub(super) enum Refusal {
    Excluded,
    /// The rules ask about a pod that is not known yet.
    Undecided,
    /// The frames behind one of its stack IDs are gone.
    Forgotten,
}

pub(super) struct Joiner {
    workloads: Workloads,
    gate: Option<Gate>,
    round: u64,
}

impl Joiner {
    pub fn new(workloads: Workloads, gate: Option<Gate>) -> Self {
        Self {
            workloads,
            gate,
            round: 0,
        }
    }

    pub fn next_round(&mut self) {
        self.round += 1;
    }

    pub fn join(
        &mut self,
        mut sample: Sample,
        rest: Option<Box<Rest>>,
        known: &mut Known,
    ) -> Result<(RawSample, Option<HandedOver>), Refusal> {
        let pid = sample.pid;
        if pid == 0 {
            (sample.process_name, sample.thread_name) = (INTERRUPTS, INTERRUPTS);
        }
        let kernel = self.stack(sample.kernel_stack, false, known)?;
        let user = self.stack(sample.user_stack, true, known)?;
        let stop = user.as_ref().map(|user| user.stop);
        // A handover whose own sample did not fit into the buffer is left over.
        let rest = rest.filter(|_| stop == Some(Stop::Handover));
        let code = (rest.as_ref()).map(|rest| rest.handover.walk.cursor.code_address());
        let process = known.history.process(pid, code);
        let executable = process.and_then(|process| process.executable.clone());
        let workload = (self.workloads).of(&sample, || known.stacks.text(sample.cgroup));
        if let Some(gate) = &mut self.gate {
            let is_question = stop.is_none_or(|stop| stop == Stop::AwaitingRules);
            match gate.judge(&sample, executable.as_deref(), &workload, is_question) {
                Admission::Included => {}
                Admission::Excluded => return Err(Refusal::Excluded),
                Admission::Undecided => return Err(Refusal::Undecided),
            }
        }
        // A runtime in the executable is the only way to tell whose anonymous code this is.
        if let (Some(process), Some(user)) = (process, &user)
            && let Some(Frame::Anonymous { .. }) = frame::decode(&user.words).next()
        {
            known.binaries.preload_executable(process);
        }
        let unknown = || Process {
            pid,
            ..Process::default()
        };
        let handed_over = rest.map(|rest| HandedOver {
            rest,
            process: process.cloned().unwrap_or_else(unknown),
        });
        (known.environments).learn(&sample, self.round, &known.history);
        let raw = RawSample {
            sample,
            executable,
            service: None,
            thread_name: None,
            workload,
            declared: None,
            build: None,
            user,
            scripts: None,
            generated: None,
            kernel,
            count: 1,
            weight: 0,
            wall_time: 0,
            extra: Default::default(),
        };
        Ok((raw, handed_over))
    }

    /// Notes, once in a round, that a user stack's binaries are in use.
    fn stack(
        &self,
        id: StackId,
        is_user: bool,
        known: &mut Known,
    ) -> Result<Option<Arc<RawStack>>, Refusal> {
        if id == 0 {
            return Ok(None);
        }
        let entry = known.stacks.get(id).ok_or(Refusal::Forgotten)?;
        if is_user && std::mem::replace(&mut entry.touched, self.round) != self.round {
            let (now, mut last) = (Instant::now(), None);
            for frame in frame::decode(&entry.stack.words) {
                if let Frame::Native { binary, .. } | Frame::Script(ScriptWords { binary, .. }) =
                    frame
                    && last.replace(binary) != Some(binary)
                {
                    known.binaries.touch(binary, now);
                }
            }
        }
        Ok(Some(entry.stack.clone()))
    }
}
