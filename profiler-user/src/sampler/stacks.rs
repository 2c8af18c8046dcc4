//! What the kernel sends only once: the frames behind stack IDs, and runtimes' texts.

use std::sync::Arc;

use profiler_unwind::frame::{self, Frame};
use profiler_unwind::record::StackId;
use profiler_unwind::stop::Stop;
use rustc_hash::FxHashMap;

use crate::runtimes::Scripts;

/// The size at which the kernel is told to start over. Two generations are kept.
const GENERATION_BYTES: usize = 4 << 20;
const ENTRY_BYTES: usize = 96;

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
            let is_generated =
                |frame| matches!(frame, Frame::Anonymous { .. }) && frame != Frame::GAP;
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

pub(super) struct Known {
    pub stack: Arc<RawStack>,
    /// The round in which its binaries were last marked as in use.
    pub touched: u64,
    /// Once all of its interpreted frames have been read; the inner `None` if it meets no runtime.
    pub scripts: Option<Option<Arc<Scripts>>>,
}

#[derive(Default)]
struct Generation {
    stacks: FxHashMap<StackId, Known>,
    texts: FxHashMap<u64, Box<[u8]>>,
}

#[derive(Default)]
pub(crate) struct Stacks {
    current: Generation,
    /// For samples that were taken just before the epoch changed.
    previous: Generation,
    bytes: usize,
}

impl Stacks {
    pub fn insert(&mut self, stack: RawStack) {
        self.current.stacks.entry(stack.id).or_insert_with(|| {
            self.bytes += ENTRY_BYTES + size_of_val(&*stack.words);
            Known {
                stack: Arc::new(stack),
                touched: 0,
                scripts: None,
            }
        });
    }

    pub fn insert_text(&mut self, key: u64, bytes: &[u8]) {
        self.bytes += ENTRY_BYTES + bytes.len();
        self.current.texts.insert(key, bytes.into());
    }

    pub fn text(&self, key: u64) -> Option<&[u8]> {
        self.current
            .texts
            .get(&key)
            .or_else(|| self.previous.texts.get(&key))
            .map(|text| &**text)
    }

    pub(super) fn keep_scripts(&mut self, id: StackId, scripts: Option<Arc<Scripts>>) {
        const FRAME_BYTES: usize = 160;
        self.bytes += scripts
            .as_ref()
            .map_or(0, |scripts| scripts.frames.len() * FRAME_BYTES);
        if let Some(known) = self.get(id) {
            known.scripts = Some(scripts);
        }
    }

    pub(super) fn get(&mut self, id: StackId) -> Option<&mut Known> {
        self.current
            .stacks
            .get_mut(&id)
            .or_else(|| self.previous.stacks.get_mut(&id))
    }

    pub fn is_full(&self) -> bool {
        self.bytes > GENERATION_BYTES
    }

    /// Call this together with the kernel's change of epoch.
    pub fn next_generation(&mut self) {
        self.previous = std::mem::take(&mut self.current);
        self.bytes = 0;
    }
}
