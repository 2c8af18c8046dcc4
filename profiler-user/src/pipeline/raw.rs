//! Samples on their way from the sampler to the naming thread.

use std::sync::Arc;

use profiler_unwind::frame::{self, BinaryId, Frame, ScriptWords};
use profiler_unwind::record::{Sample, StackId};
use profiler_unwind::stop::Stop;
use rustc_hash::FxHashMap;

use crate::binary::golang::BuildInfo;
use crate::pipeline::binaries::Change;
use crate::pipeline::cause::Cause;
use crate::pipeline::extra::{Extra, Remark};
use crate::pipeline::generated::{Generated, News};
use crate::process::environment::Declared;
use crate::process::workloads::Workload;
use crate::runtimes::{Functions, Runtime, generated_address};

/// A stack whose frames have no names yet.
#[derive(Debug)]
pub(crate) struct RawStack {
    pub id: StackId,
    pub stop: Stop,
    /// Leaf first.
    pub words: Box<[u64]>,
}

impl RawStack {
    /// A user stack's frames, leaf first, as the runtime of the innermost script frame arranges them.
    pub fn frames(&self, runtime: Option<&dyn Runtime>) -> Vec<Frame> {
        let mut all: Vec<_> = frame::decode(&self.words).collect();
        if let Some((runtime, words)) = runtime.zip(all.iter().find_map(|frame| frame.script())) {
            all = runtime.arrange(all, words.binary, self.stop == Stop::Root);
        }
        // The guess that skipped frames was made in generated code, or else in the leaf.
        let last_sure = (self.stop == Stop::Skipped).then(|| {
            let is_generated = |frame| generated_address(frame).is_some();
            frame::decode(&self.words)
                .position(is_generated)
                .unwrap_or(0)
        });
        if let Some(last) = last_sure.filter(|&last| last < all.len()) {
            let beyond = all.split_off(last + 1).into_iter();
            all.push(Frame::GAP);
            all.extend(beyond.filter(|frame| frame.script().is_some()));
        }
        // With nothing beyond it, a gap says no more than the stack's ending.
        all.pop_if(|frame| *frame == Frame::GAP);
        all
    }
}

/// What one stack has to do with runtimes.
#[derive(Default)]
pub(crate) struct Scripts {
    /// A hash of `names`.
    pub id: u64,
    /// See [`Instance::name`](crate::runtimes::Instance::name).
    pub names: FxHashMap<ScriptWords, Option<Functions>>,
    /// The runtime of the innermost script frame.
    pub innermost: Option<Arc<dyn Runtime>>,
    /// The outermost binary that holds a runtime, and whether that walks generated code itself.
    pub outermost: Option<(BinaryId, bool)>,
}

impl Scripts {
    pub fn is_complete(&self) -> bool {
        self.names.values().all(Option::is_some)
    }
}

/// The one kind of loss that concerns wall time alone.
pub(crate) const LOST_IN_SCAN: &str = "buffer full during a look";

#[derive(Clone)]
pub(crate) struct RawSample {
    pub sample: Sample,
    pub executable: Option<Arc<str>>,
    /// A runtime's name for the service.
    pub service: Option<Arc<str>>,
    /// And for the thread.
    pub thread_name: Option<Arc<str>>,
    pub workload: Arc<Workload>,
    pub declared: Option<Arc<Declared>>,
    pub build: Option<Arc<BuildInfo>>,
    pub user: Option<Arc<RawStack>>,
    pub scripts: Option<Arc<Scripts>>,
    pub generated: Option<Arc<Generated>>,
    pub kernel: Option<Arc<RawStack>>,
    pub wait: Option<Waiting>,
    /// More than one where several scans found a thread unchanged.
    pub count: u64,
    /// The periods of the clock that it stands for.
    pub weight: u64,
    /// What it stands for in a wall-time profile, in nanoseconds.
    pub wall_time: u64,
    pub extra: Extra,
}

/// What a sleeping thread waits for.
#[derive(Clone)]
pub(crate) struct Waiting {
    pub cause: Arc<Cause>,
    /// A sample of the thread that holds its lock.
    pub holder: Option<Arc<RawSample>>,
}

impl RawSample {
    pub fn holder(&self) -> Option<&Self> {
        self.wait.as_ref()?.holder.as_deref()
    }

    /// Leaf first.
    pub fn user_frames(&self) -> Vec<Frame> {
        let runtime = self.scripts.as_ref().and_then(|it| it.innermost.as_deref());
        (self.user.as_ref()).map_or_else(Vec::new, |user| user.frames(runtime))
    }
}

#[derive(Default)]
pub(crate) struct Batch {
    /// To apply before naming the samples, and after.
    pub before: Vec<Change>,
    pub after: Vec<Change>,
    pub samples: Vec<RawSample>,
    pub lost: Vec<(&'static str, u64)>,
    pub excluded: u64,
    pub jit: News,
    pub notes: Vec<String>,
    /// Each for the profile of one event.
    pub remarks: Vec<(&'static str, Remark)>,
    /// Asks that the caches be emptied, once the samples have their names.
    pub shed: bool,
    /// Asks that the names which are no longer used be forgotten, at the same point.
    pub renew: bool,
}

impl Batch {
    pub fn lose(&mut self, reason: &'static str, count: u64) {
        if count > 0 {
            self.lost.push((reason, count));
        }
    }
}
