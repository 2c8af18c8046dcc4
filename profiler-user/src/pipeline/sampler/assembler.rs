//! Joins each sample to its stacks and its process, and holds it while its walk is unfinished.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use profiler_unwind::frame::{self, Frame, ScriptWords};
use profiler_unwind::record::{Sample, StackId, state};
use profiler_unwind::stop::Stop;

use super::copy::PagePool;
use super::finish::{self, Unfinished};
use super::gate::{Admission, Gate};
use super::history::History;
use super::inbox::{Arrival, Rest};
use super::interpreter::Interpreter;
use super::stacks::Stacks;
use super::unwalked::Unwalked;
use crate::kernel::bpf::Hints;
use crate::pipeline::binaries::{Binaries, Change};
use crate::pipeline::governor::Weights;
use crate::pipeline::raw::RawStack;
use crate::pipeline::raw::Scripts;
use crate::pipeline::raw::{Batch, RawSample};
use crate::pipeline::wall::Wall;
use crate::process::places::Places;
use crate::process::{Process, procfs};
use crate::runtimes::Texts;

/// The most memory for stack copies that wait for a binary.
const MAX_WAITING_BYTES: usize = 32 << 20;
/// Libraries past this many are loaded when a stack meets them.
const MAX_PRELOADED: usize = 96;
/// The name of an idle task, which is sampled only while it handles interrupts.
const INTERRUPTS: [u8; 16] = *b"[interrupts]\0\0\0\0";

pub(super) struct Assembler {
    pub stacks: Stacks,
    pub history: History,
    pub with_user_stack: u64,
    pub finished_in_agent: u64,
    pub weights: Weights,
    pub binaries: Binaries,
    places: Places,
    gate: Option<Gate>,
    pub interpreter: Interpreter,
    waiting: Vec<Unfinished>,
    pages: PagePool,
    wall: Option<Wall>,
    unwalked: Unwalked,
    hints: Hints,
    /// Binaries dropped in the last round. The kernel may have sampled them until then.
    removed: Vec<Change>,
    round: u64,
}

impl Assembler {
    pub fn new(
        history: History,
        binaries: Binaries,
        places: Places,
        gate: Option<Gate>,
        wall: Option<Wall>,
        unwalked: Unwalked,
        hints: Hints,
    ) -> Self {
        Self {
            stacks: Stacks::default(),
            history,
            with_user_stack: 0,
            finished_in_agent: 0,
            weights: Weights::default(),
            binaries,
            places,
            gate,
            interpreter: Interpreter::new(),
            waiting: Vec::new(),
            pages: PagePool::default(),
            wall,
            unwalked,
            hints,
            removed: Vec::new(),
            round: 0,
        }
    }

    /// Reads a process that already runs, and if asked, starts on its binaries.
    pub fn meet(&mut self, pid: u32, load: bool) {
        let Some(process) = self.history.process(pid, None).filter(|_| load) else {
            return;
        };
        finish::load_executable(process, &mut self.binaries);
        for mapping in process.space.iter() {
            if let Some(file) = mapping
                .file()
                .filter(|_| self.binaries.count() < MAX_PRELOADED)
            {
                self.binaries.resolve(process, mapping, file, None);
            }
        }
    }

    pub fn preload(&mut self, path: &Path) {
        self.binaries.preload(path);
    }

    /// Starts on what a process has mapped besides its executable.
    pub fn preload_libraries_of(&mut self, pid: u32) {
        let Ok(process) = procfs::read(pid) else {
            return;
        };
        for mapping in process
            .space
            .iter()
            .filter(|mapping| Some(mapping.addresses.start) != process.entry)
        {
            if let Some(file) = mapping.file() {
                self.binaries.resolve(&process, mapping, file, None);
            }
        }
    }

    pub fn is_loading(&self) -> bool {
        self.binaries.is_loading()
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// `arrivals` are in order of time, and include all samples from before `now`.
    /// With `flush`, nothing is held back of threads that are still resting.
    pub fn assemble(&mut self, arrivals: Vec<Arrival>, now: u64, flush: bool) -> Batch {
        self.round += 1;
        let mut batch = Batch {
            after: std::mem::take(&mut self.removed),
            ..Batch::default()
        };
        if self.binaries.install_loaded() {
            self.collect_changes(&mut batch);
            self.pages = PagePool::default();
            for unfinished in std::mem::take(&mut self.waiting) {
                self.advance(unfinished, &mut batch);
            }
        }
        for arrival in arrivals {
            self.history.advance_to(arrival.time());
            let known = match arrival {
                Arrival::Sample(sample, rest) => self.accept(sample, rest, &mut batch).is_some(),
                Arrival::Glimpse(glimpse) => self
                    .wall
                    .as_mut()
                    .is_none_or(|wall| wall.glimpse(&glimpse, &mut batch.samples)),
            };
            batch.lose("stack forgotten", (!known).into());
        }
        if let Some(wall) = self.wall.as_mut().filter(|_| flush) {
            wall.flush(&mut batch.samples);
        }
        self.history.advance_to(now);
        self.history.report(now, &mut batch.jit);

        (self.unwalked).help(now, &mut self.history, &mut self.binaries, &mut self.hints);
        self.binaries.trim();
        self.collect_changes(&mut batch);
        for change in &batch.after {
            if let Change::Removed(id) = change {
                self.interpreter.remove(*id);
            }
        }
        // This comes last, so that a name found late in the round holds for all of its samples.
        for raw in &mut batch.samples {
            self.interpreter
                .service(&raw.sample, raw.scripts.as_deref());
            (self.interpreter).read_thread_name(
                &raw.sample,
                raw.scripts.as_deref(),
                now,
                &self.hints,
            );
        }
        for raw in &mut batch.samples {
            raw.service = self.interpreter.service(&raw.sample, None);
            raw.thread_name = self.interpreter.thread_name(&raw.sample);
            self.with_user_stack += raw.user.as_ref().map_or(0, |_| raw.count);
        }
        batch
    }

    fn collect_changes(&mut self, batch: &mut Batch) {
        for change in self.binaries.take_changes() {
            match &change {
                Change::Removed(_) => self.removed.push(change),
                Change::Added(id, image) => {
                    image
                        .runtime
                        .iter()
                        .for_each(|runtime| self.interpreter.add(*id, runtime));
                    batch.before.push(change);
                }
            }
        }
    }

    /// Ends the walks that still wait.
    pub fn give_up(&mut self) -> Batch {
        let samples = std::mem::take(&mut self.waiting)
            .into_iter()
            .map(|unfinished| self.end(unfinished, Stop::Handover));
        Batch {
            samples: samples.collect(),
            ..Batch::default()
        }
    }

    fn accept(
        &mut self,
        mut sample: Sample,
        rest: Option<Box<Rest>>,
        batch: &mut Batch,
    ) -> Option<()> {
        let pid = sample.pid;
        if pid == 0 {
            (sample.process_name, sample.thread_name) = (INTERRUPTS, INTERRUPTS);
        }
        let kernel = self.stack(sample.kernel_stack, false)?;
        let user = self.stack(sample.user_stack, true)?;
        // A handover whose own sample did not fit into the buffer is left over.
        let rest = rest.filter(|_| {
            user.as_ref()
                .is_some_and(|user| user.stop == Stop::Handover)
        });
        let code = rest
            .as_ref()
            .map(|rest| rest.handover.walk.cursor.code_address());
        let process = self.history.process(pid, code);
        let executable = process.and_then(|process| process.executable.clone());
        let place = self.places.of(&sample, || self.stacks.text(sample.cgroup));
        if let Some(gate) = &mut self.gate {
            let is_question = user
                .as_ref()
                .is_none_or(|user| user.stop == Stop::AwaitingRules);
            match gate.judge(&sample, executable.as_deref(), &place, is_question) {
                Admission::Included => {}
                Admission::Excluded => {
                    batch.excluded += 1;
                    return Some(());
                }
                Admission::Undecided => {
                    batch.lose("pod not known yet", 1);
                    return Some(());
                }
            }
        }
        // A runtime in the executable is the only way to tell whose anonymous code this is.
        if let (Some(process), Some(user)) = (process, &user)
            && matches!(
                frame::decode(&user.words).next(),
                Some(Frame::Anonymous { .. })
            )
        {
            finish::load_executable(process, &mut self.binaries);
        }
        let process = rest.as_ref().and(process).cloned();
        let weight = self.weights.at(sample.time);
        let mut raw = RawSample {
            sample,
            executable,
            service: None,
            thread_name: None,
            place,
            weight,
            user,
            scripts: None,
            generated: None,
            kernel,
            count: 1,
            wall_time: self
                .wall
                .as_mut()
                .filter(|_| pid != 0)
                .map_or(0, |wall| wall.weigh(&sample, weight)),
        };
        raw.scripts = self.scripts(&raw);
        if let Some(user) = &raw.user
            && !raw.scripts.as_ref().is_some_and(|scripts| scripts.has_jit)
        {
            self.unwalked.notice(&sample, user);
        }
        match rest {
            None => {
                if let Some(wall) = self
                    .wall
                    .as_mut()
                    .filter(|_| sample.state != state::RUNNING)
                {
                    wall.remember(&raw);
                }
                batch.samples.push(raw);
            }
            Some(rest) => {
                self.finished_in_agent += 1;
                let process = process.unwrap_or(Process {
                    pid,
                    ..Process::default()
                });
                let unfinished = Unfinished::new(raw, rest, process, &mut self.binaries);
                self.advance(unfinished, batch);
            }
        }
        Some(())
    }

    /// Reads a stack's interpreted frames, unless that has been done.
    fn scripts(&mut self, raw: &RawSample) -> Option<Arc<Scripts>> {
        let user = raw.user.as_ref()?;
        if let Some(known) = self
            .stacks
            .get(user.id)
            .and_then(|known| known.scripts.clone())
        {
            return known;
        }
        let scripts = self.interpreter.read(user, &raw.sample, &self.stacks);
        if scripts.as_deref().is_none_or(Scripts::is_complete) {
            self.stacks.keep_scripts(user.id, scripts.clone());
        }
        scripts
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
                if let Frame::Native { binary, .. } | Frame::Script(ScriptWords { binary, .. }) =
                    frame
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
            Stop::Handover if self.pages.bytes() < MAX_WAITING_BYTES => {
                unfinished.shelve(&mut self.pages);
                batch.jit.early.extend(unfinished.sighting());
                self.waiting.push(unfinished);
            }
            stop => batch.samples.push(self.end(unfinished, stop)),
        }
    }

    /// The agent adds no interpreted frames, but it may have met the runtime's binary, or the
    /// native frames among which they are arranged.
    fn end(&mut self, unfinished: Unfinished, stop: Stop) -> RawSample {
        let mut raw = unfinished.end(stop);
        raw.scripts = (raw.scripts.take())
            .filter(|scripts| scripts.arranged.is_none())
            .or_else(|| self.scripts(&raw));
        raw
    }
}
