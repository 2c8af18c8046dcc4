//! Waiting by its cause, whichever lines it was at.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Waits;

impl<'a> Waits<'a> {
    /// The busy time that was not spent running, by state, kind, target and reason. Largest first.
    pub fn causes(&self) -> Vec<([&'a str; 4], u64)> {
        let mut sums = BTreeMap::<_, u64>::new();
        for wait in self.busy.iter().filter(|it| it.state != "running") {
            let sum = sums.entry([wait.state, wait.kind, wait.target, wait.reason]);
            let sum = sum.or_default();
            *sum = sum.saturating_add(wait.place.total);
        }
        let mut causes = Vec::from_iter(sums);
        causes.sort_by_key(|it| Reverse(it.1));
        causes
    }
}
