//! Makes the samples of tasks: from those of the threads that run one, and from what the
//! [reader](crate::pipeline::tasks) has found of the parked ones.
//!
//! Wall mode's scans find every selected process, idle ones too, and give its labels. So the reader
//! is told only of processes that the selection and the rules have let through.

use std::io;
use std::sync::Arc;

use profiler_model::{Measure, label};
use profiler_unwind::frame::{self, BinaryId, Frame, ScriptWords};
use profiler_unwind::record::{Sample, state};
use rustc_hash::FxHashMap;

use super::known::Known;
use super::label::Labeller;
use crate::host::time::SECOND;
use crate::host::waker::Waker;
use crate::pipeline::binaries::{BinaryFile, Change};
use crate::pipeline::extra::{Extra, Remark};
use crate::pipeline::monitor::Tally;
use crate::pipeline::options::Options;
use crate::pipeline::raw::{Batch, RawSample};
use crate::pipeline::tasks::{Findings, Parking, Target};
use crate::pipeline::wall::state_name;
use crate::runtimes::tasks::{OnThread, Starts, TaskStack};

const MOVED: &str = "task moved while it was read";
/// Samples of threads wait this long, for the reader to learn where their tasks start.
const HOLD: u64 = SECOND;
const MAX_HELD: usize = 16_384;
/// A process is forgotten when scans have passed it by in so many of those seconds. It has ended,
/// or is no longer selected.
const MAX_ABSENCES: u32 = 5;
/// Or after this long, since scans that find no thread at all leave no trace.
const MAX_SILENCE: u64 = 300 * SECOND;

struct Watched {
    /// Its last sample.
    last: RawSample,
    binary: BinaryId,
    is_read: bool,
    absences: u32,
    starts: Option<Arc<dyn Starts>>,
}

pub(super) struct Tasks {
    parking: Parking,
    binaries: FxHashMap<BinaryId, Arc<BinaryFile>>,
    /// By image.
    processes: FxHashMap<u64, Watched>,
    /// By PID, the image that the reader has been told of.
    images: FxHashMap<u32, u64>,
    held: Vec<RawSample>,
    released_at: u64,
    has_scanned: bool,
    /// No other profile takes the samples of threads.
    is_alone: bool,
    /// What to add to the count of the samples that the kernel has taken.
    pub taken: i64,
}

impl Tasks {
    pub fn start(options: &Options, tally: Arc<Tally>, waker: Waker) -> io::Result<Self> {
        Ok(Self {
            parking: Parking::start(options, tally, waker)?,
            binaries: FxHashMap::default(),
            processes: FxHashMap::default(),
            images: FxHashMap::default(),
            held: Vec::new(),
            released_at: 0,
            has_scanned: false,
            is_alone: options.modes.is_empty(),
            taken: 0,
        })
    }

    /// The batch's samples have their labels. With `flush`, nothing is held back.
    pub fn run(
        &mut self,
        batch: &mut Batch,
        now: u64,
        flush: bool,
        known: &mut Known,
        labeller: &mut Labeller,
    ) {
        for change in &batch.before {
            match change {
                Change::Added(id, file) if Target::suits(file) => {
                    self.binaries.insert(*id, file.clone());
                }
                _ => {}
            }
        }
        for raw in batch.samples.iter().filter(|it| it.extra.amount.is_none()) {
            self.taken -= i64::from(self.is_alone) * raw.count as i64;
            self.has_scanned |= raw.sample.state != state::RUNNING;
            self.notice(raw, known);
        }
        let is_due = now - self.released_at >= HOLD;
        if is_due || flush || self.held.len() > MAX_HELD || !batch.after.is_empty() {
            self.release(batch, labeller);
        }
        if is_due {
            self.released_at = now;
            let absence = u32::from(std::mem::take(&mut self.has_scanned));
            self.forget(|process| {
                process.absences += absence;
                let is_silent = process.last.sample.time + MAX_SILENCE < now;
                !process.is_read || process.absences > MAX_ABSENCES || is_silent
            });
        }
        for change in &batch.after {
            if let Change::Removed(id) = change
                && self.binaries.remove(id).is_some()
            {
                self.forget(|process| process.binary == *id);
            }
        }
    }

    fn notice(&mut self, raw: &RawSample, known: &mut Known) {
        let (pid, image) = (raw.sample.pid, raw.sample.image);
        if let Some(process) = self.processes.get_mut(&image) {
            if raw.sample.time >= process.last.sample.time {
                process.last = raw.clone();
            }
            process.absences = 0;
            return self.held.push(raw.clone());
        }
        if let Some(other) = self.images.get(&pid).and_then(|it| self.processes.get(it)) {
            if other.last.sample.time > raw.sample.time {
                return;
            }
            self.images.remove(&pid);
            self.parking.forget(pid);
        }
        let frames = raw.user.iter().flat_map(|user| frame::decode(&user.words));
        let binaries = frames.filter_map(|frame| match frame {
            Frame::Native { binary, .. } | Frame::Script(ScriptWords { binary, .. }) => {
                self.binaries.get_key_value(&binary)
            }
            Frame::Anonymous { .. } => None,
        });
        let Some((&binary, file)) = binaries.last() else {
            return;
        };
        let process = known.history.known(pid);
        let base = process.and_then(|process| known.binaries.base(process, binary));
        if let Some(base) = base {
            self.images.insert(pid, image);
            self.parking.watch(Target {
                pid,
                image,
                since: raw.sample.time,
                binary,
                file: file.clone(),
                base,
            });
        }
        let process = Watched {
            last: raw.clone(),
            binary,
            is_read: base.is_some(),
            absences: 0,
            starts: None,
        };
        self.processes.insert(image, process);
        self.held.push(raw.clone());
    }

    fn forget(&mut self, mut is_gone: impl FnMut(&mut Watched) -> bool) {
        for (image, process) in self.processes.extract_if(|_, it| is_gone(it)) {
            let pid = process.last.sample.pid;
            if self.images.get(&pid) == Some(&image) {
                self.images.remove(&pid);
                self.parking.forget(pid);
            }
        }
    }

    fn release(&mut self, batch: &mut Batch, labeller: &mut Labeller) {
        let first = batch.samples.len();
        for (image, findings) in self.parking.take() {
            if let Some(process) = self.processes.get_mut(&image) {
                self.taken += findings.moved as i64;
                process.add(findings, batch, labeller);
            }
        }
        let in_tasks = self.held.drain(..).filter_map(|mut raw| {
            let starts = self.processes.get(&raw.sample.image)?.starts.as_ref()?;
            raw.extra.task = Some(starts.find(&OnThread {
                frames: &raw.user_frames(),
                stop: raw.user.as_ref()?.stop,
                names: raw.scripts.as_ref().map(|scripts| &scripts.names),
            })?);
            raw.extra.amount = Some((Measure::TASKS, raw.wall_time));
            Some(raw)
        });
        batch.samples.extend(in_tasks);
        let counts = batch.samples[first..].iter().map(|raw| raw.count);
        self.taken += counts.sum::<u64>() as i64;
    }
}

impl Watched {
    fn add(&mut self, findings: Findings, batch: &mut Batch, labeller: &mut Labeller) {
        self.starts = findings.starts.or(self.starts.take());
        let moved = (findings.moved > 0).then_some(Remark::Lost(MOVED, findings.moved));
        let remarks = moved.into_iter().chain(findings.trouble.map(Remark::Note));
        batch
            .remarks
            .extend(remarks.map(|remark| (Measure::TASKS, remark)));
        for ((_, wait, request), sum) in findings.parked {
            let mut raw = of_process(&self.last, sum.time, sum.count);
            raw.extra.amount = Some((Measure::TASKS, sum.nanos as u64));
            raw.extra.task = Some(TaskStack {
                kept: 0,
                outer: sum.chain,
            });
            labeller.add_request(&mut raw, &request);
            match wait {
                None => (raw.extra).add_labels([(label::STATE, state_name(state::RUNNABLE))]),
                Some(wait) => raw.extra.add_labels([
                    (label::STATE, state_name(state::SLEEPING)),
                    (label::WAIT_KIND, wait.kind),
                    (label::WAIT_REASON, &*wait.reason),
                ]),
            }
            batch.samples.push(raw);
        }
    }
}

/// A sample with all that another has of its process, and nothing of its thread.
fn of_process(other: &RawSample, time: u64, count: u64) -> RawSample {
    RawSample {
        wait: None,
        sample: Sample {
            time,
            tid: 0,
            user_stack: 0,
            kernel_stack: 0,
            ..other.sample
        },
        executable: other.executable.clone(),
        service: other.service.clone(),
        thread_name: None,
        workload: other.workload.clone(),
        declared: other.declared.clone(),
        build: other.build.clone(),
        user: None,
        scripts: None,
        generated: None,
        kernel: None,
        count,
        weight: 0,
        wall_time: 0,
        extra: Extra::default(),
    }
}
