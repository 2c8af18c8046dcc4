//! What the collector asks of a store. Everything else is computed from these answers.

mod batch;
mod clickhouse;
mod detail;
mod embedded;
mod memory;
mod metric;
mod query;
mod search;
mod snapshots;
mod sum;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use profiler_model::{NoRoom, Profile, Window};

pub(crate) use self::batch::{Batch, WRITE_TIMEOUT};
pub use self::clickhouse::Address as ClickHouseAddress;
pub(crate) use self::clickhouse::ClickHouseStore;
pub(crate) use self::embedded::EmbeddedStore;
pub use self::embedded::Settings;
pub(crate) use self::memory::MemoryStore;
pub(crate) use self::metric::Metric;
pub(crate) use self::query::{Meter, Query};

/// Nanoseconds in a millisecond. Ranges and steps are multiples of it, so a store may cut times to it.
pub(crate) const MILLISECOND: u64 = 1_000_000;

/// Tells when a batch has been stored, or why it has not.
pub(crate) type Receipt = tokio::sync::oneshot::Receiver<io::Result<()>>;

/// Keeps profiles and sums them. Calls block, and come from several threads at once.
///
/// A sample without a time counts at its profile's start. Its own labels hide those of its process.
/// The amounts of a level or a cumulative count are combined as [`snapshots`] says.
/// Every read gives [`Query::note`] what a reader should know about the samples that it selects.
pub(crate) trait Store: Send + Sync {
    /// Returns once the batch would survive a power cut. A `profile_id` that was stored before is skipped.
    fn append(&self, batch: Batch) -> Result<(), StoreError>;

    /// Like [`Self::append`], but a store that writes many batches at once may return at once.
    fn submit(&self, batch: Batch) -> Result<Option<Receipt>, StoreError> {
        self.append(batch).map(|()| None)
    }

    /// Leaves an agent's state for the other collectors of this store, if it can have any.
    fn share_agent(&self, _key: &str, _state: &dyn Fn() -> String) {}

    /// The last state that any collector has shared of each agent.
    fn shared_agents(&self, _: &Query) -> Result<Vec<String>, StoreError> {
        Ok(Vec::new())
    }

    /// Fails if writes or queries would fail now.
    fn probe(&self) -> io::Result<()>;

    /// From the first sample that it holds to the last. Of the query, only its limits count.
    fn span(&self, query: &Query) -> Result<Window, StoreError>;

    /// The metrics that have samples in the query's range, each once. The rest of the query is ignored.
    fn metrics(&self, query: &Query) -> Result<Vec<Metric>, StoreError>;

    /// Those of them that [answer to](Metric::answers_to) the query's, and maybe some from just
    /// outside the range. Every query starts with this, so it reads no samples.
    fn candidates(&self, query: &Query) -> Result<Vec<Metric>, StoreError>;

    /// The names of the labels of the matching samples.
    fn label_names(&self, query: &Query) -> Result<BTreeSet<String>, StoreError>;

    /// The sum of the matching samples, without times, and with every label or only
    /// [`Query::kept_labels`]. Different periods are combined by [`Profile::merge`].
    ///
    /// Of the stored profiles of that measure whose window overlaps the range, it has the notes of
    /// those with a matching sample, and the losses of those from a matching sample's `host`.
    fn profile(&self, query: &Query, all_labels: bool) -> Result<Profile, StoreError>;

    /// The amounts of the matching samples, summed by label value and time step.
    fn totals(&self, query: &Query, grouping: Grouping<'_>) -> Result<Totals, StoreError>;
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    /// It may pass, so the client is told to retry.
    #[error("the store failed: {0}")]
    Io(#[from] io::Error),
    #[error("the query {0}; narrow its selector or its range")]
    Limit(String),
    /// A request that this store will never take.
    #[error("{0}")]
    Refused(String),
    /// A request that it would take only in parts.
    #[error("{0}")]
    TooLarge(String),
    /// The worker's memory is too little. Nothing was changed.
    #[error("it needs more memory than the collector's --max-memory leaves for it")]
    NoRoom,
}

impl From<NoRoom> for StoreError {
    fn from(_: NoRoom) -> Self {
        Self::NoRoom
    }
}

/// How [`Store::totals`] sums. The default is one total of everything.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Grouping<'a> {
    /// A normalised name. Samples without this label are under `""`, as are all if it is `None`.
    /// Several names, with commas between them, give their values with [`Self::SEPARATOR`] between.
    pub label: Option<&'a str>,
    /// Nanoseconds. Step 0 starts with the range; with `None` it is the whole range.
    pub step: Option<u64>,
    /// Count only the stacks with a function, inlined or not, whose name contains this text.
    pub function: Option<&'a str>,
    pub is_regex: bool,
    /// Of a cumulative count, give what it has grown by since each process's snapshot before.
    pub growth: bool,
}

impl Grouping<'_> {
    pub const SEPARATOR: &'static str = "\0";

    /// The group of a sample, whose labels `get` gives.
    fn group<T: AsRef<str>>(&self, get: impl Fn(&str) -> Option<T>) -> String {
        let mut group = String::new();
        for (position, name) in self.label.iter().flat_map(|it| it.split(',')).enumerate() {
            group += if position > 0 { Self::SEPARATOR } else { "" };
            group += get(name).as_ref().map_or("", T::as_ref);
        }
        group
    }
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Totals {
    /// By label value, then by the number of the step. No amount is 0 and no group is empty.
    pub groups: BTreeMap<String, BTreeMap<u64, u64>>,
}

impl Totals {
    /// Returns the bytes that it has grown by.
    pub fn add(&mut self, value: &str, step: u64, amount: u64) -> usize {
        const GROUP_BYTES: usize = 384;
        const STEP_BYTES: usize = 48;
        if amount == 0 {
            return 0;
        }
        let mut bytes = 0;
        let steps = self.groups.entry(value.to_owned()).or_insert_with(|| {
            bytes += GROUP_BYTES + value.len();
            BTreeMap::new()
        });
        let total = steps.entry(step).or_insert_with(|| {
            bytes += STEP_BYTES;
            0
        });
        *total = total.saturating_add(amount);
        bytes
    }

    /// The memory of an answer that repeats all of it in another form.
    pub fn answer_bytes(&self) -> usize {
        let groups = self.groups.iter();
        groups
            .map(|(value, steps)| 640 + 2 * value.len() + 80 * steps.len())
            .sum()
    }
}
