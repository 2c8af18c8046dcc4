//! How far a profile can be trusted.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use rustc_hash::FxHashMap;

use crate::{Ending, Profile};

/// What follows a runtime's name in a reason. `viewer/trust.js` has it too.
const UNREAD: &str = " frames are not read";

/// Counts of what went right and wrong. It displays as one line.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Quality {
    /// Samples delivered.
    pub samples: u64,
    /// Samples whose stack reached its root, and is not known to lack frames.
    pub complete: u64,
    /// Frames, counted once for each sample that they are in.
    pub frames: u64,
    /// Those of `frames` that have a name.
    pub named_frames: u64,
    /// Samples taken but not delivered.
    pub lost: u64,
    /// `lost`, by reason.
    pub lost_reasons: BTreeMap<String, u64>,
    /// Samples that are not complete, by reason. The depth limit is `truncated`.
    pub incomplete_reasons: BTreeMap<String, u64>,
}

impl Quality {
    /// The reason of a stack that lacks this runtime's frames. More may follow it.
    pub fn unread_reason(runtime: &str) -> String {
        format!("{runtime}{UNREAD}")
    }

    /// The runtimes whose frames some stacks lack.
    pub fn unread_runtimes(&self) -> BTreeSet<&str> {
        let reasons = self.incomplete_reasons.keys();
        reasons
            .filter_map(|reason| Some(reason.split_once(UNREAD)?.0))
            .collect()
    }

    /// From 0 to 1; 0 without samples.
    pub fn share_complete(&self) -> f64 {
        self.complete as f64 / self.samples.max(1) as f64
    }

    /// From 0 to 1; 0 without frames.
    pub fn share_named(&self) -> f64 {
        self.named_frames as f64 / self.frames.max(1) as f64
    }
}

impl fmt::Display for Quality {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Rounded down, so that 100% means all.
        let percent = |share: f64| (share * 1000.0 + 1e-9).floor() / 10.0;
        let unread = match Vec::from_iter(self.unread_runtimes()).join(", ") {
            names if names.is_empty() => names,
            names => format!(" ({}{UNREAD})", names.escape_debug()),
        };
        write!(
            f,
            "{} samples, {:.1}% complete{unread}, {:.1}% of frames named, {} lost",
            self.samples,
            percent(self.share_complete()),
            percent(self.share_named()),
            self.lost
        )
    }
}

fn add(total: &mut u64, amount: u64) {
    *total = total.saturating_add(amount);
}

impl Profile {
    pub fn quality(&self) -> Quality {
        let mut counts = FxHashMap::default();
        for sample in &self.samples {
            add(counts.entry(sample.stack).or_default(), sample.count);
        }
        let mut quality = Quality {
            lost_reasons: self.lost.clone(),
            ..Quality::default()
        };
        self.lost
            .values()
            .for_each(|&count| add(&mut quality.lost, count));
        for (id, count) in counts {
            let stack = &self.tables[id];
            let named = stack
                .locations
                .iter()
                .filter(|&&id| self.tables.is_named(id))
                .count();
            add(&mut quality.samples, count);
            add(
                &mut quality.frames,
                count.saturating_mul(stack.locations.len() as u64),
            );
            add(
                &mut quality.named_frames,
                count.saturating_mul(named as u64),
            );
            let reasons = &mut quality.incomplete_reasons;
            let total = match stack.ending {
                Ending::Complete => &mut quality.complete,
                Ending::Truncated => reasons.entry("truncated".into()).or_default(),
                Ending::Incomplete(reason) => {
                    reasons.entry(self.tables[reason].into()).or_default()
                }
            };
            add(total, count);
        }
        quality
    }

    /// The quality that it would have after [`Self::hide_runtime_frames`].
    pub fn quality_without_runtime(&self) -> Quality {
        let (tables, mut quality) = (&self.tables, self.quality());
        let mut hidden = FxHashMap::default();
        for sample in &self.samples {
            let (frames, named) = *hidden.entry(sample.stack).or_insert_with(|| {
                let stack = &tables[sample.stack];
                let may_hide = tables.has_own_frames(stack);
                let locations = stack.locations.iter();
                let locations = locations.filter(|&&id| may_hide && tables[id].runtime_internal);
                locations.fold((0_u64, 0_u64), |(frames, named), &id| {
                    (frames + 1, named + u64::from(tables.is_named(id)))
                })
            });
            let less = |all: u64, each: u64| all.saturating_sub(each.saturating_mul(sample.count));
            quality.frames = less(quality.frames, frames);
            quality.named_frames = less(quality.named_frames, named);
        }
        quality
    }
}
