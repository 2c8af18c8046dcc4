//! Finds the task that awaits another, from the callbacks that will wake it.
//!
//! ```text
//! await task         task -> Task.task_wakeup of the parent
//! await gather(...)  task -> _done_callback, whose closure has a future -> Task.task_wakeup
//! TaskGroup          task -> the group's method; the group has a future -> Task.task_wakeup
//! ```

use profiler_unwind::memory::Memory;

use super::heap::{Heap, Kind};

/// asyncio's callbacks that settle a future in their closure, or in their first argument.
const RELAYS: [&str; 4] = [
    "gather.<locals>._done_callback",
    "shield.<locals>._inner_done_callback",
    "_wait.<locals>._on_completion",
    "_release_waiter",
];
const MAX_FUTURES: usize = 8;
/// Of a future's callbacks, and of a closure's variables.
const MAX_ITEMS: u64 = 12;

impl<M: Memory> Heap<'_, M> {
    /// The awaiting task, and the future that it waits for.
    pub fn awaiter(&self, task: u64) -> Option<(u64, u64)> {
        let mut futures = vec![task];
        for next in 0..MAX_FUTURES {
            let future = *futures.get(next)?;
            for callback in self.callbacks(future) {
                match self.kind(callback) {
                    Some(Kind::Builtin) => {
                        let owner = self.member(callback, 24)?;
                        if self.task(owner).is_some_and(|it| it.waits_for == future) {
                            return Some((owner, future));
                        }
                    }
                    Some(kind) => {
                        let held = self.held_by(callback, kind).unwrap_or_default();
                        let is_future = |it: &u64| self.kind(*it) == Some(Kind::Future);
                        futures.extend(held.into_iter().filter(is_future));
                    }
                    None => {}
                }
            }
        }
        None
    }

    /// `fut_callback0`, and then the first member of each pair in `fut_callbacks`.
    fn callbacks(&self, future: u64) -> Vec<u64> {
        let members = self.objects.memory.read(self.at(future, 24));
        let [first, _, list]: [u64; 3] = members.unwrap_or_default();
        let pairs = (list != 0).then(|| self.items(list, self.member(list, 24)?));
        let rest = (pairs.flatten().into_iter().flatten())
            .filter_map(|pair| self.tuple(pair)?.first().copied());
        [first]
            .into_iter()
            .filter(|&it| it != 0)
            .chain(rest)
            .collect()
    }

    /// The objects among which a callback has the future that it will settle.
    fn held_by(&self, callback: u64, kind: Kind) -> Option<Vec<u64>> {
        let is_relay = |function| {
            let name = self.objects.string(self.member(function, 40)?)?;
            RELAYS.contains(&&*name).then_some(())
        };
        match kind {
            Kind::Function => {
                is_relay(callback)?;
                let cells = self.tuple(self.member(callback, 72)?)?.into_iter();
                Some(cells.filter_map(|cell| self.member(cell, 16)).collect())
            }
            Kind::Partial => {
                is_relay(self.member(callback, 16)?)?;
                self.tuple(self.member(callback, 24)?)
            }
            Kind::Method => {
                let group = self.member(callback, 24)?;
                (&*self.class(group)?.name == "TaskGroup").then_some(())?;
                Some(vec![self.objects.attribute(group, "_on_completed_fut")?])
            }
            _ => None,
        }
    }

    /// Its items follow the members that its type counts in `tp_basicsize`.
    fn tuple(&self, tuple: u64) -> Option<Vec<u64>> {
        let members = self.member(self.objects.class(tuple)?, 32)?;
        self.items(tuple, tuple.wrapping_add(members))
    }

    fn items(&self, sequence: u64, start: u64) -> Option<Vec<u64>> {
        let count = self.member(sequence, 16)?.min(MAX_ITEMS);
        self.objects.words(start, count as usize)
    }
}
