//! Which rows of a long listing to show.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

/// Shown on each side of a sampled row, where there is no room for all.
const CONTEXT: u32 = 5;

/// The own and the total amount of each sampled row, by its number.
pub(super) type Costs = BTreeMap<u32, (u64, u64)>;

/// At most `limit` rows: the sampled ones, costliest first; then the rest of `whole` if it fits, or
/// else what lies nearest to them.
pub(super) fn excerpt(costs: &Costs, whole: RangeInclusive<u32>, limit: usize) -> BTreeSet<u32> {
    let mut sampled = Vec::from_iter(costs.keys().copied());
    sampled.sort_by_key(|row| Reverse(costs[row].1));
    sampled.truncate(limit);
    let mut shown = BTreeSet::from_iter(sampled.iter().copied());
    let outside = sampled.iter().filter(|&row| !whole.contains(row)).count();
    if shown.len() == costs.len() && whole.size_hint().0 + outside <= limit {
        shown.extend(whole);
        return shown;
    }
    let around = (1..=CONTEXT).flat_map(|distance| {
        let sides = move |row: &u32| [row.checked_sub(distance), row.checked_add(distance)];
        sampled.iter().flat_map(sides).flatten()
    });
    for row in around.filter(|row| whole.contains(row)) {
        if shown.len() < limit {
            shown.insert(row);
        }
    }
    shown
}
