//! What a collector remembers of its own writes: what it need not send again, and how many series there are.

use profiler_model::label;
use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_64;

use super::wire::Put;
use crate::store::detail::Detail;

/// An entry of one of the sets.
const ENTRY_BYTES: usize = 40;

/// A day, and the id of a row of a dictionary. Each day has its own, so that it can go as a whole.
pub(super) type Key = (u32, u64);
pub(super) type Pairs<'a> = Vec<(&'a str, &'a str)>;

pub(super) struct Known {
    /// The rows of dictionaries that are stored.
    written: FxHashSet<Key>,
    series: FxHashSet<u64>,
    /// How many of them each service has on each host.
    counts: FxHashMap<u64, usize>,
    quota: usize,
    /// For each of the three.
    max_entries: usize,
}

/// A series' row after its key: the names and values of a process's labels, and of a sample's own.
pub(super) fn series_row(labels: &[Pairs<'_>; 2]) -> Vec<u8> {
    let mut row = Vec::new();
    for pairs in labels {
        pairs
            .iter()
            .copied()
            .unzip::<_, _, Vec<_>, Vec<_>>()
            .put(&mut row);
    }
    row
}

impl Known {
    pub fn new(quota: usize, bytes: usize) -> Self {
        Self {
            written: FxHashSet::default(),
            series: FxHashSet::default(),
            counts: FxHashMap::default(),
            quota,
            max_entries: bytes / 3 / ENTRY_BYTES,
        }
    }

    pub fn is_written(&self, key: Key) -> bool {
        self.written.contains(&key)
    }

    pub fn add_written(&mut self, keys: impl Iterator<Item = Key>) {
        for key in keys {
            if self.written.len() >= self.max_entries {
                self.written.clear();
            }
            self.written.insert(key);
        }
    }

    /// Every row is sent once more, which heals a shard that has lost some, and each quota starts over.
    pub fn forget(&mut self) {
        self.written.clear();
        self.series.clear();
        self.counts.clear();
    }

    /// The labels that the quota leaves. A snapshot keeps its process's, which tell what to average it with.
    pub fn admit<'a>(&mut self, labels: &[Pairs<'a>; 2], is_snapshot: bool) -> [Pairs<'a>; 2] {
        if self.series.len() >= self.max_entries {
            self.series.clear();
            self.counts.clear();
        }
        let find = |name| {
            labels
                .iter()
                .flatten()
                .rfind(|it| it.0 == name)
                .map_or("", |it| it.1)
        };
        let owner = xxh3_64(
            [label::SERVICE_NAME, label::HOST]
                .map(find)
                .join("\0")
                .as_bytes(),
        );
        let mut kept = labels.clone();
        for (quotas, detail) in (1..).zip(Detail::LEVELS) {
            let of_process = if is_snapshot { Detail::All } else { detail };
            kept = [(0, of_process), (1, detail)].map(|(side, detail)| {
                let pairs = labels[side].iter();
                let pairs =
                    pairs.map(|&(name, value)| (name, detail.value(name, value, side == 0)));
                pairs.filter(|it| !it.1.is_empty()).collect()
            });
            let id = xxh3_64(&series_row(&kept));
            if self.series.contains(&id) {
                break;
            }
            let count = self.counts.entry(owner).or_default();
            if *count < self.quota.saturating_mul(quotas) {
                *count += 1;
                self.series.insert(id);
                break;
            }
        }
        kept
    }
}
