//! What a program calls a task: a goroutine, or an asyncio task.
//!
//! A task that has a thread is sampled with that thread, and a [`Starts`] tells which of the
//! thread's frames are the task's. Any other is parked in memory, where a [`TaskReader`] finds it.

use std::cell::RefCell;
use std::fs::File;
use std::hash::BuildHasher;
use std::sync::Arc;

use profiler_unwind::frame::{Frame, ScriptWords};
use profiler_unwind::memory::Memory;
use profiler_unwind::stop::Stop;
use profiler_unwind::walk::MAX_FRAMES;
use profiler_unwind::{mix, request};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Functions, NamedFrame};

/// Reads the tasks of one process. It may block, so it has a thread apart from the sampler.
pub(crate) trait TaskReader {
    fn read(&mut self, subject: &Subject, census: &mut Census);
}

pub(crate) struct Subject<'a> {
    pub pid: u32,
    /// What to add to an address that is [relative](crate::binary::elf::Elf::relative) in the
    /// runtime's binary.
    pub base: u64,
    /// About how many tasks to read, if there are more.
    pub limit: usize,
    /// Opens the binary that has code at an address.
    pub open: &'a dyn Fn(u64) -> Option<File>,
    /// Under `--request-labels`, with the plan of the runtime's binary.
    pub requests: Option<&'a RefCell<request::Reader>>,
}

impl Subject<'_> {
    /// For bytes that stand for a process's memory.
    pub fn example() -> Self {
        Self {
            pid: 0,
            base: 0,
            limit: 16,
            open: &|_| None,
            requests: None,
        }
    }

    /// The [entries](request::entries) of a task's request. `start` says where that is.
    pub fn request(
        &self,
        memory: &impl Memory,
        start: impl FnOnce(&mut request::Reader),
    ) -> Box<[u8]> {
        self.requests.map_or_else(Box::default, |reader| {
            let mut reader = reader.borrow_mut();
            start(&mut reader);
            reader.finish(memory).into()
        })
    }
}

/// What one reading found.
#[derive(Default)]
pub(crate) struct Census {
    pub parked: Vec<Parked>,
    /// The tasks that ran, or whose stacks were moved, while they were read.
    pub moved: u64,
    /// Why some or all tasks are not read.
    pub trouble: Option<String>,
    /// Replaces the last one.
    pub starts: Option<Arc<dyn Starts>>,
}

pub(crate) struct Parked {
    pub chain: Chain,
    /// `None` if it only waits for its turn to run.
    pub wait: Option<Wait>,
    /// See [`Subject::request`].
    pub request: Box<[u8]>,
    /// How many tasks it stands for.
    pub weight: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Wait {
    pub kind: &'static str,
    /// In the runtime's own words.
    pub reason: Arc<str>,
}

/// A named frame, and a hash of it.
#[derive(Clone)]
pub(crate) struct Place {
    pub id: u64,
    pub functions: Functions,
}

impl Place {
    pub fn new(functions: impl IntoIterator<Item = NamedFrame>) -> Self {
        let functions = Functions::from_iter(functions);
        Self {
            id: FxBuildHasher.hash_one(&functions),
            functions,
        }
    }
}

/// Named frames, the innermost first.
#[derive(Clone, Default)]
pub(crate) struct Chain {
    /// A hash of the rest.
    pub id: u64,
    pub frames: Vec<Functions>,
    /// Why outer frames are missing.
    pub stop: Option<Stop>,
}

impl Chain {
    pub fn push(&mut self, place: &Place) -> Result<(), Stop> {
        if self.frames.len() >= MAX_FRAMES as usize {
            return Err(Stop::Truncated);
        }
        self.id = mix(!self.id, place.id);
        self.frames.push(place.functions.clone());
        Ok(())
    }

    pub fn end(&mut self, stop: Stop) {
        (self.id, self.stop) = (mix(self.id, stop as u64), Some(stop));
    }

    pub fn functions(&self) -> impl Iterator<Item = &NamedFrame> {
        self.frames.iter().flat_map(|frame| frame.iter())
    }
}

/// A thread's user stack.
pub(crate) struct OnThread<'a> {
    /// Leaf first.
    pub frames: &'a [Frame],
    pub stop: Stop,
    pub names: Option<&'a FxHashMap<ScriptWords, Option<Functions>>>,
}

/// The stack of a task: the innermost frames of a thread, and then others.
#[derive(Clone, Default)]
pub(crate) struct TaskStack {
    pub kept: usize,
    pub outer: Arc<Chain>,
}

/// Where the tasks of a process start.
pub(crate) trait Starts: Send + Sync {
    /// `None` if the thread is in no task.
    fn find(&self, stack: &OnThread) -> Option<TaskStack>;
}

/// What lies beyond a function at which tasks start: their creator, or those that await them.
/// A thread's stack does not say, so it is told only while all the tasks that were read agree.
#[derive(Clone)]
pub(super) struct Beyond(pub Arc<Chain>);

impl Beyond {
    /// Returns whether that has changed it.
    pub fn agree_with(&mut self, other: &Chain) -> bool {
        let differs = !self.0.frames.is_empty() && self.0.id != other.id;
        if differs {
            self.0 = Arc::default();
        }
        differs
    }
}

/// Chooses at most `limit` of `count` items, and says how many each choice stands for.
///
/// Each of `limit` equal stretches gives one at random. So every item has the same chance, and
/// neighbours, which are often alike, are represented in proportion.
pub(super) fn draw(count: u64, limit: usize) -> (impl Iterator<Item = u64>, f64) {
    let draws = count.min(limit as u64);
    let choose = move |stretch| (stretch * count + fastrand::u64(..count)) / draws;
    ((0..draws).map(choose), count as f64 / draws.max(1) as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_items_are_all_drawn() {
        for count in [0, 1, 7, 8] {
            let (drawn, weight) = draw(count, 8);
            assert!(drawn.eq(0..count));
            assert_eq!(weight, count.min(1) as f64);
        }
    }

    #[test]
    fn each_of_many_items_weighs_one_on_average() {
        const ROUNDS: u32 = 20_000;
        fastrand::seed(1);
        let mut sums = [0.0; 23];
        for _ in 0..ROUNDS {
            let (drawn, weight) = draw(23, 5);
            drawn.for_each(|index| sums[index as usize] += weight / f64::from(ROUNDS));
        }
        assert!(sums.iter().all(|sum| (sum - 1.0).abs() < 0.07), "{sums:?}");
    }
}
