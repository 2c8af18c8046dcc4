//! What the collector asks of a store. Everything else is computed from these answers.

mod batch;
mod clickhouse;
mod embedded;
mod memory;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Instant;

use profiler_model::{Measure, Profile, Selector, Window};

pub(crate) use self::batch::Batch;
pub use self::clickhouse::Address as ClickHouseAddress;
pub(crate) use self::clickhouse::{ClickHouseStore, Retention};
pub(crate) use self::embedded::EmbeddedStore;
pub use self::embedded::Settings;
pub(crate) use self::memory::MemoryStore;

/// Nanoseconds in a millisecond. Ranges and steps are multiples of it, so a store may cut times to it.
pub(crate) const MILLISECOND: u64 = 1_000_000;

/// Keeps profiles and sums them. Calls block, and come from several threads at once.
///
/// A sample without a time counts at its profile's start. Its own labels hide those of its process.
pub(crate) trait Store: Send + Sync {
    /// Returns once the batch would survive a power cut. A `profile_id` that was stored before is skipped.
    fn append(&self, batch: Batch) -> Result<(), StoreError>;

    /// The kinds of measure that have samples in the query's range, each once and with a period of 0.
    /// The rest of the query is ignored.
    fn measures(&self, query: &Query) -> Result<Vec<Measure>, StoreError>;

    /// The names of the labels of the matching samples.
    fn label_names(&self, query: &Query) -> Result<BTreeSet<String>, StoreError>;

    /// The sum of the matching samples, without times, and with every label or only `process_name`
    /// and `process_executable_name`. Different periods are combined by [`Profile::merge`].
    ///
    /// It has the losses and notes of each stored profile of that measure whose window overlaps
    /// the range, and whose first sample has the `host` of a matching sample.
    fn profile(&self, query: &Query, all_labels: bool) -> Result<Profile, StoreError>;

    /// The [`amount`]s of the matching samples, summed by label value and time step.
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
}

/// Which samples to read.
#[derive(Clone)]
pub(crate) struct Query {
    pub selector: Selector,
    pub range: Window,
    /// Its mode and event select profiles. An empty answer has all of it.
    pub measure: Measure,
    pub deadline: Instant,
    /// The most memory that the answer may take.
    pub max_bytes: usize,
}

impl Query {
    /// Whether profiles of `measure` are asked for.
    pub fn wants(&self, measure: &Measure) -> bool {
        (measure.mode, &measure.event) == (self.measure.mode, &self.measure.event)
    }

    /// Fails once time is up, or the answer so far takes too many `bytes`.
    pub fn check(&self, bytes: usize) -> Result<(), StoreError> {
        if Instant::now() >= self.deadline {
            Err(StoreError::Limit("ran out of time".into()))
        } else if bytes > self.max_bytes {
            let limit = self.max_bytes >> 10;
            Err(StoreError::Limit(format!("needs over {limit} KiB")))
        } else {
            Ok(())
        }
    }
}

/// How [`Store::totals`] sums. The default is one total of everything.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Grouping<'a> {
    /// A normalised name. Samples without this label are under `""`, as are all if it is `None`.
    pub label: Option<&'a str>,
    /// Nanoseconds. Step 0 starts with the range; with `None` it is the whole range.
    pub step: Option<u64>,
    /// Count only the stacks with a function, inlined or not, whose name contains this text.
    pub function: Option<&'a str>,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Totals {
    /// By label value, then by the number of the step. No amount is 0 and no group is empty.
    pub groups: BTreeMap<String, BTreeMap<u64, u64>>,
    /// Says if stored data could not be read.
    pub notes: Vec<String>,
}

impl Totals {
    pub fn add(&mut self, value: &str, step: u64, amount: u64) {
        if amount > 0 {
            let steps = self.groups.entry(value.to_owned()).or_default();
            let total = steps.entry(step).or_default();
            *total = total.saturating_add(amount);
        }
    }
}

/// What `value` amounts to in the measure's unit; if the period is unknown, the value itself.
pub(crate) fn amount(measure: &Measure, value: u64) -> u64 {
    measure.weight(value).max(value)
}
