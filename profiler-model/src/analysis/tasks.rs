//! The waits of goroutines and async tasks.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{Ownership, Wait, Waits};
use crate::Profile;

/// Sets each [`Wait::cause_total`] anew, once rows have changed lists.
fn count_causes(list: &mut [Wait<'_>]) {
    let mut sums = FxHashMap::<_, u64>::default();
    for wait in &*list {
        let sum = sums.entry((wait.kind, wait.target)).or_default();
        *sum = sum.saturating_add(wait.place.total);
    }
    for wait in list {
        wait.cause_total = sums[&(wait.kind, wait.target)];
    }
}

impl<'a> Waits<'a> {
    /// As [`Self::new`], for threads or for tasks.
    ///
    /// A task costs so little that runtimes and servers park many for good: a collector's workers,
    /// a reader for each idle connection. So where any task is in the user's own code, those that
    /// are in none are set aside.
    pub fn of(profile: &'a Profile, ownership: &Ownership) -> Self {
        let mut waits = Self::new(profile, ownership);
        if profile.measure.is_of_tasks() && waits.busy.iter().any(|it| it.place.is_mine) {
            (waits.idle).extend(waits.busy.extract_if(.., |it| !it.place.is_mine));
            waits.idle.sort_by_key(|it| Reverse(it.place.total));
            count_causes(&mut waits.busy);
            count_causes(&mut waits.idle);
        }
        waits
    }
}
