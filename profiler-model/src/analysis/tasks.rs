//! The waits of goroutines and async tasks.

use std::cmp::Reverse;

use super::{Ownership, Waits};
use crate::Profile;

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
        }
        waits
    }
}
