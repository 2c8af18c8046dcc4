//! Losses that have yet to be reported, and the file that keeps them over a restart.
//!
//! A loss moves twice, and a kill may come in the middle of either move. The file says which move
//! is under way, so that the next start can finish it, and the loss is reported exactly once.

use std::collections::BTreeMap;

use profiler_model::Profile;
use serde::{Deserialize, Serialize};

/// With the version. The checksum of the rest follows, and then JSON.
const MAGIC: &[u8; 8] = b"PLLOSSE1";
pub(super) const UNCOUNTED: &str =
    "Samples are missing: a file in the agent's spool was too damaged to tell how many.";
/// The kind whose losses any profile reports.
const ANY: &str = "";

fn kind(profile: &Profile) -> String {
    format!("{} {}", profile.measure.mode, profile.measure.event)
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Losses {
    /// By the mode and event of the profile that is to report them, then by reason.
    counts: BTreeMap<String, BTreeMap<String, u64>>,
    /// There are some whose number is unknown.
    pub uncounted: bool,
}

impl Losses {
    fn count(&mut self, kind: &str, reason: &str, count: u64) {
        if count > 0 {
            let reasons = self.counts.entry(kind.into()).or_default();
            let total = reasons.entry(reason.into()).or_default();
            *total = total.saturating_add(count);
        }
    }

    /// Adds `samples` that were in `profile`, if that is known, and the losses that it was to report.
    pub fn add(&mut self, profile: Option<&Profile>, reason: &str, samples: u64) {
        let kind = profile.map_or(ANY.into(), kind);
        self.count(&kind, reason, samples);
        if let Some(profile) = profile {
            self.uncounted |= profile.notes.iter().any(|note| note == UNCOUNTED);
            for (reason, &count) in &profile.lost {
                self.count(&kind, reason, count);
            }
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.uncounted |= other.uncounted;
        for (kind, reasons) in other.counts {
            reasons
                .iter()
                .for_each(|(reason, &count)| self.count(&kind, reason, count));
        }
    }

    /// Moves into `profile` those that it can report, and returns them.
    pub fn hand_to(&mut self, profile: &mut Profile) -> Self {
        let kinds = [kind(profile), ANY.into()];
        let handed = Self {
            counts: kinds
                .iter()
                .filter_map(|kind| self.counts.remove_entry(kind))
                .collect(),
            uncounted: std::mem::take(&mut self.uncounted),
        };
        for (reason, &count) in handed.counts.values().flatten() {
            profile.add_lost(reason, count);
        }
        if handed.uncounted {
            profile.add_note(UNCOUNTED);
        }
        handed
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Ledger {
    pub owed: Losses,
    /// A request that is counted in `owed`, and whose file must not be sent.
    pub dropped: Option<u64>,
    /// A request that is being written with these losses. Without its file, they are still owed.
    pub handed: Option<(u64, Losses)>,
}

impl Ledger {
    pub fn encode(&self) -> serde_json::Result<Vec<u8>> {
        let json = serde_json::to_vec(self)?;
        Ok([&MAGIC[..], &crc32fast::hash(&json).to_le_bytes(), &json].concat())
    }

    /// A damaged file stands for losses of unknown size.
    pub fn decode(file: &[u8]) -> Self {
        let intact = || {
            let (checksum, json) = file.strip_prefix(MAGIC)?.split_first_chunk()?;
            let holds = u32::from_le_bytes(*checksum) == crc32fast::hash(json);
            holds.then(|| serde_json::from_slice(json).ok())?
        };
        intact().unwrap_or_else(|| {
            tracing::error!("the spool's record of lost samples is damaged");
            let mut ledger = Self::default();
            ledger.owed.uncounted = true;
            ledger
        })
    }
}
