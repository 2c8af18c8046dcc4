//! Draws from asyncio's tasks at random: from a set, or from linked lists.

use profiler_unwind::memory::Memory;
use profiler_unwind::mix;
use rustc_hash::FxHashMap;

use super::heap::Heap;
use super::layout::Lists;
use crate::runtimes::tasks::draw;

/// A set's table is read in runs of this many slots, and at most so many runs.
const RUN_SLOTS: u64 = 64;
const MAX_RUNS: usize = 32;
const MAX_SLOTS: u64 = 1 << 28;
/// The hash of a slot whose member has been removed.
const REMOVED: u64 = u64::MAX;

/// Of the tasks in lists, in one process.
const MAX_LISTED: usize = 1 << 20;
/// So many known tasks in a row end the search for new ones.
const KNOWN_IN_A_ROW: usize = 16;
const TRIES: usize = 3;

/// Objects, and how many each stands for.
pub(super) type Drawn = Vec<(u64, f64)>;

/// Draws from the objects that a set of weak references leads to.
pub(super) fn from_set(heap: &Heap<impl Memory>, set: u64, limit: usize) -> Option<Drawn> {
    let [used, mask, table]: [u64; 3] = heap.objects.memory.read(heap.at(set, 24))?;
    let slots = (used > 0 && mask < MAX_SLOTS).then(|| mask + 1)?;
    let run = slots.min(RUN_SLOTS);
    let (runs, run_weight) = draw(slots / run, MAX_RUNS);
    let mut references = Vec::new();
    for index in runs {
        let start = table.wrapping_add(16 * run * index);
        let words = heap.objects.words(start, 2 * run as usize)?;
        let filled = (words.chunks_exact(2)).filter(|slot| slot[0] != 0 && slot[1] != REMOVED);
        references.extend(filled.map(|slot| slot[0]));
    }
    let (drawn, weight) = draw(references.len() as u64, limit);
    let objects = drawn.filter_map(|index| heap.member(references[index as usize], 16));
    Some(objects.map(|it| (it, weight * run_weight)).collect())
}

/// The addresses of all tasks in the lists, and of some that have ended.
///
/// A list cannot be sampled without walking it. But new tasks are added at its end, so each reading
/// walks back only until it meets old ones. Those that have ended are dropped when they are drawn.
#[derive(Default)]
pub(super) struct Listed {
    addresses: Vec<u64>,
    /// What tells the task at each address from a later one.
    marks: FxHashMap<u64, u64>,
}

impl Listed {
    /// `head` is the node that stands for a list. Returns false if there are too many tasks.
    pub fn catch_up(&mut self, heap: &Heap<impl Memory>, lists: Lists, head: u64) -> bool {
        // A task that ends under the walk breaks it. What it had found must not stop the next one.
        let walked = (0..TRIES).find_map(|_| self.walk(heap, lists, head));
        for (address, mark) in walked.into_iter().flatten().rev() {
            if self.addresses.len() < MAX_LISTED && self.marks.insert(address, mark).is_none() {
                self.addresses.push(address);
            }
        }
        self.addresses.len() < MAX_LISTED
    }

    fn walk(&self, heap: &Heap<impl Memory>, lists: Lists, head: u64) -> Option<Vec<(u64, u64)>> {
        let (mut found, mut known) = (Vec::new(), 0);
        let mut node = heap.objects.word(head, 8)?;
        while node != head && known < KNOWN_IN_A_ROW && found.len() < MAX_LISTED {
            // The coroutine, the name and the context come just before `next` and `prev`.
            let [coroutine, name, context, _, previous]: [u64; 5] =
                heap.objects.memory.read(node.wrapping_sub(24))?;
            let (address, mark) = (
                node.wrapping_sub(lists.node),
                mix(mix(coroutine, name), context),
            );
            if self.marks.get(&address) == Some(&mark) {
                known += 1;
            } else {
                known = 0;
                found.push((address, mark));
            }
            // A walk that has strayed into another list would go round it for ever.
            let first = found
                .get(found.len() / 2)
                .filter(|_| found.len() > 2 && known == 0);
            (first.is_none_or(|it| it.0 != address)).then_some(())?;
            node = previous;
        }
        Some(found)
    }

    pub fn draw(&mut self, heap: &Heap<impl Memory>, lists: Lists, limit: usize) -> Drawn {
        let (indices, weight) = draw(self.addresses.len() as u64, limit);
        let is_linked = |task| {
            heap.objects
                .word(task, lists.node)
                .is_some_and(|it| it != 0)
        };
        let (alive, mut ended): (Vec<_>, Vec<_>) = indices.partition(|&index| {
            let task = self.addresses[index as usize];
            is_linked(task) && heap.task(task).is_some()
        });
        let drawn = alive
            .into_iter()
            .map(|it| (self.addresses[it as usize], weight));
        let drawn = drawn.collect();
        ended.dedup();
        for index in ended.into_iter().rev() {
            self.marks
                .remove(&self.addresses.swap_remove(index as usize));
        }
        drawn
    }
}
