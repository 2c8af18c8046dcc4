//! Finds when a service changed, if no version says so.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::Profile;
use crate::analysis::Ownership;
use crate::analysis::functions::{Index, Unnamed};

/// The fewest windows on either side of a change.
const MIN_WINDOWS: usize = 3;

/// For a profile whose samples have the times of a few windows: that of the window in which a function's
/// share most clearly stepped up. Whether the step is real is for [`super::compare`] to say.
pub fn change_point(profile: &Profile) -> Option<u64> {
    let times = BTreeSet::from_iter(profile.samples.iter().filter_map(|it| it.timestamp));
    let times = Vec::from_iter(times);
    let (mut index, ownership) = (Index::default(), Ownership::default());
    let mut read = index.reader(&profile.tables, &ownership, Unnamed::Module);
    let mut paths = FxHashMap::default();
    for sample in &profile.samples {
        paths
            .entry(sample.stack)
            .or_insert_with(|| read(sample.stack));
    }
    drop(read);
    for path in paths.values_mut() {
        path.iter_mut().for_each(|it| *it = index.function_of(*it));
        path.sort_unstable();
        path.dedup();
    }
    let mut totals = vec![0.0; times.len()];
    let mut counts = vec![totals.clone(); index.functions.len()];
    for sample in &profile.samples {
        let window = times.binary_search(&sample.timestamp?).ok()?;
        totals[window] += sample.count as f64;
        (paths[&sample.stack].iter()).for_each(|&it| counts[it][window] += sample.count as f64);
    }

    // Square roots make the noise of counts the same at every level.
    let step = |counts: &[f64], gap: usize| {
        let sides = [0..gap, gap + 1..times.len()].map(|windows| {
            let roots = windows
                .clone()
                .map(|at| (counts[at] / totals[at].max(1.0)).sqrt());
            let length = windows.len() as f64;
            let mean = roots.clone().sum::<f64>() / length;
            let observed = roots.map(|it| (it - mean).powi(2)).sum::<f64>() / (length - 1.0);
            let sampling = 0.25 / totals[windows].iter().sum::<f64>().max(1.0);
            (mean, observed / length + sampling)
        });
        (sides[1].0 - sides[0].0) / (sides[0].1 + sides[1].1).sqrt()
    };
    let gaps = MIN_WINDOWS..times.len().saturating_sub(MIN_WINDOWS);
    let steps = gaps.map(|gap| {
        (
            gap,
            counts.iter().map(|it| step(it, gap)).fold(0.0, f64::max),
        )
    });
    Some(times[steps.max_by(|a, b| a.1.total_cmp(&b.1))?.0])
}
