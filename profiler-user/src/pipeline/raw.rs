//! Samples on their way from the sampler to the naming thread.

use std::sync::Arc;

use profiler_unwind::frame::{self, BinaryId, Frame};
use profiler_unwind::record::{Sample, StackId};
use profiler_unwind::stop::Stop;

use crate::pipeline::binaries::Change;
use crate::process::places::Place;
use crate::runtimes::ScriptFrame;
use crate::runtimes::jit::{Generated, News, generated_address};

/// A stack whose frames have no names yet.
#[derive(Debug)]
pub(crate) struct RawStack {
    pub id: StackId,
    pub stop: Stop,
    /// Leaf first.
    pub words: Box<[u64]>,
}

impl RawStack {
    /// A user stack's frames, leaf first: as a runtime has arranged them, or else as walked.
    pub fn frames<'a>(&'a self, arranged: Option<&'a [Frame]>) -> impl Iterator<Item = Frame> + 'a {
        let walked = frame::decode(if arranged.is_some() { &[] } else { &self.words });
        let all = walked.chain(arranged.unwrap_or_default().iter().copied());
        // The guess that skipped frames was made in generated code, or else in the leaf.
        let last_sure = (self.stop == Stop::Skipped).then(|| {
            let is_generated = |frame| generated_address(frame).is_some();
            frame::decode(&self.words)
                .position(is_generated)
                .unwrap_or(0)
        });
        let mut sure = (all.enumerate())
            .flat_map(move |(depth, frame)| match last_sure {
                Some(last) if depth == last => [Some(frame), Some(Frame::GAP)],
                Some(last) if depth > last && !matches!(frame, Frame::Script(_)) => [None; 2],
                _ => [Some(frame), None],
            })
            .flatten()
            .peekable();
        // With nothing beyond it, a gap says no more than the stack's ending.
        std::iter::from_fn(move || {
            sure.next()
                .filter(|&frame| frame != Frame::GAP || sure.peek().is_some())
        })
    }
}

/// What one stack has to do with runtimes.
#[derive(Default)]
pub(crate) struct Scripts {
    /// A hash of `frames`.
    pub id: u64,
    /// One for each [`Frame::Script`], in order. See [`Reader::read`](crate::runtimes::Reader::read).
    pub frames: Vec<Option<Vec<ScriptFrame>>>,
    /// All of the stack's frames, if a runtime has [arranged](crate::runtimes::Runtime::arrange) them.
    pub arranged: Option<Vec<Frame>>,
    /// Whether the runtime walks the process's generated code itself.
    pub has_jit: bool,
    /// The outermost binary that holds a runtime.
    pub runtime: Option<BinaryId>,
}

impl Scripts {
    pub fn is_complete(&self) -> bool {
        self.frames.iter().all(Option::is_some)
    }
}

/// The one kind of loss that concerns wall time alone.
pub(crate) const LOST_IN_LOOK: &str = "buffer full during a look";

#[derive(Clone)]
pub(crate) struct RawSample {
    pub sample: Sample,
    pub executable: Option<Arc<str>>,
    /// A runtime's name for the service.
    pub service: Option<Arc<str>>,
    /// And for the thread.
    pub thread_name: Option<Arc<str>>,
    pub place: Arc<Place>,
    pub user: Option<Arc<RawStack>>,
    pub scripts: Option<Arc<Scripts>>,
    pub generated: Option<Arc<Generated>>,
    pub kernel: Option<Arc<RawStack>>,
    /// More than one where several looks found a thread unchanged.
    pub count: u64,
    /// The periods of the clock that it stands for.
    pub weight: u64,
    /// What it stands for in a wall-time profile, in nanoseconds.
    pub wall_time: u64,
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
