//! The `profile_id`s of recent requests, which tell a retry from new data.

use std::collections::{BTreeMap, VecDeque};

/// How many runs are remembered.
pub(super) const REMEMBERED: usize = 400_000;

/// Consecutive ids. The agent numbers the profiles of a request that way, so it takes one run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Run {
    pub first: u128,
    pub length: u32,
}

impl Run {
    pub fn of(ids: impl Iterator<Item = u128>) -> Vec<Self> {
        let mut runs = Vec::<Self>::new();
        for first in ids {
            match runs.last_mut() {
                Some(run) if run.first.checked_add(run.length.into()) == Some(first) => {
                    run.length += 1
                }
                _ => runs.push(Self { first, length: 1 }),
            }
        }
        runs
    }
}

#[derive(Default)]
pub(super) struct RecentIds {
    lengths: BTreeMap<u128, u32>,
    order: VecDeque<u128>,
}

impl RecentIds {
    pub fn contains(&self, id: u128) -> bool {
        let before = self.lengths.range(..=id).next_back();
        before.is_some_and(|(first, &length)| id - first < length.into())
    }

    /// `runs` come oldest first.
    pub fn extend(&mut self, runs: &[Run]) {
        for run in runs {
            if self.lengths.insert(run.first, run.length).is_none() {
                self.order.push_back(run.first);
            }
            if self.order.len() > REMEMBERED
                && let Some(oldest) = self.order.pop_front()
            {
                self.lengths.remove(&oldest);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_newest_runs_are_remembered() {
        let mut recent = RecentIds::default();
        let ids = (0..=REMEMBERED as u128).flat_map(|run| [10 * run, 10 * run + 1]);
        recent.extend(&Run::of(ids));
        assert_eq!(
            [1, 9, 10, 11, 12].map(|id| recent.contains(id)),
            [false, false, true, true, false]
        );
        assert_eq!(
            (recent.lengths.len(), recent.order.len()),
            (REMEMBERED, REMEMBERED)
        );
    }
}
