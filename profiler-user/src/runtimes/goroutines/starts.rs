//! Tells from a thread's stack whether it runs a goroutine of the program's, and who created that.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use profiler_unwind::frame::{BinaryId, Frame};
use profiler_unwind::stop::Stop;

use crate::runtimes::tasks::{Beyond, Chain, OnThread, Starts, TaskStack};

/// They run the program's code. A goroutine that starts elsewhere in the runtime is its own.
const RUN_THE_PROGRAM: [&str; 2] = ["runtime.main", "runtime.corostart"];

/// Functions of the runtime, by link-time address.
pub(super) struct Landmarks {
    binary: BinaryId,
    /// What to add to a link-time address to get its file offset.
    pub to_offset: u64,
    /// The root of every goroutine's stack.
    exit: Range<u64>,
    /// Where Go code is entered on a thread that C has started.
    callback: Range<u64>,
    /// In order.
    system: Vec<Range<u64>>,
}

impl Landmarks {
    pub fn new(
        binary: BinaryId,
        to_offset: u64,
        functions: impl Iterator<Item = (String, Range<u64>)>,
    ) -> Self {
        let (mut exit, mut callback, mut system) = (0..0, 0..0, Vec::<Range<u64>>::new());
        for (name, range) in functions {
            // A wrapper between calling conventions comes later, with the same name.
            match (&*name, system.last_mut()) {
                ("runtime.goexit", _) if exit.is_empty() => exit = range,
                ("runtime.cgocallbackg", _) if callback.is_empty() => callback = range,
                (name, _) if RUN_THE_PROGRAM.contains(&name) => {}
                (_, Some(last)) if last.end == range.start => last.end = range.end,
                _ => system.push(range),
            }
        }
        Self {
            binary,
            to_offset,
            exit,
            callback,
            system,
        }
    }

    /// Whether a goroutine that starts here is the runtime's own, as Go's profiles judge it.
    pub fn is_system(&self, entry: u64) -> bool {
        let next = self.system.partition_point(|range| range.end <= entry);
        (self.system.get(next)).is_some_and(|range| range.contains(&entry))
    }
}

#[derive(Clone)]
pub(super) struct Creators {
    landmarks: Arc<Landmarks>,
    /// By the start of the function at which goroutines start, with its end.
    known: BTreeMap<u64, (u64, Beyond)>,
}

impl Creators {
    pub fn new(landmarks: Arc<Landmarks>) -> Self {
        Self {
            landmarks,
            known: BTreeMap::new(),
        }
    }

    /// Returns whether that was news.
    pub fn learn(&mut self, entry: &Range<u64>, creator: Chain) -> bool {
        if let Some((_, known)) = self.known.get_mut(&entry.start) {
            return known.agree_with(&creator);
        }
        (self.known).insert(entry.start, (entry.end, Beyond(creator.into())));
        true
    }
}

impl Starts for Creators {
    fn find(&self, stack: &OnThread) -> Option<TaskStack> {
        let marks = &*self.landmarks;
        let address = |frame: &Frame| match *frame {
            Frame::Native { binary, offset, .. } if binary == marks.binary => {
                Some(offset.0.wrapping_sub(marks.to_offset))
            }
            _ => None,
        };
        let is_in =
            |frame, range: &Range<u64>| address(frame).is_some_and(|at| range.contains(&at));
        if let [.., first, root] = stack.frames
            && is_in(root, &marks.exit)
        {
            let entry = address(first).filter(|&entry| !marks.is_system(entry))?;
            let known = self.known.range(..=entry).next_back().map(|(_, it)| it);
            let known = known.filter(|(end, _)| entry < *end);
            return Some(TaskStack {
                kept: stack.frames.len() - 1,
                outer: known.map(|(_, it)| it.0.clone()).unwrap_or_default(),
            });
        }
        // Only a goroutine's stack grows too deep to be walked.
        let is_deep = stack.stop == Stop::Truncated && address(stack.frames.last()?).is_some();
        let last = match is_deep {
            true => stack.frames.len() - 1,
            false => (stack.frames.iter()).rposition(|frame| is_in(frame, &marks.callback))?,
        };
        Some(TaskStack {
            kept: last + 1,
            outer: Arc::default(),
        })
    }
}
