//! What the collector asks of a store.

mod log;

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::time::Instant;

use profiler_model::{Measure, Profile, Selector, Window};
use profiler_proto::ExportRequest;

pub(crate) use self::log::LogStore;

/// Keeps profiles and sums them. Calls block, and come from several threads at once.
pub(crate) trait Store: Send + Sync {
    /// Returns once the batch would survive a power cut. A `profile_id` that was stored before is skipped.
    fn append(&self, batch: Batch) -> Result<(), StoreError>;

    /// The sum of the matching samples, with every label or only those that name the process.
    fn profile(&self, query: &Query, all_labels: bool) -> Result<Profile, StoreError>;

    /// The values of one label among the matching samples, each with its total in the measure's unit.
    fn label_values(&self, query: &Query, name: &str) -> Result<BTreeMap<String, u64>, StoreError>;
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("the store failed: {0}")]
    Io(#[from] io::Error),
    #[error("the query {0}; narrow its selector or its range")]
    Limit(String),
}

/// Which samples to read.
pub(crate) struct Query {
    pub selector: Selector,
    pub range: Window,
    /// Its mode and event select profiles. An empty answer has all of it.
    pub measure: Measure,
    pub deadline: Instant,
}

/// A request that is known to be valid.
pub(crate) struct Batch {
    request: ExportRequest,
    profiles: Vec<Profile>,
}

impl Batch {
    /// The error is a message for the sender.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let request = profiler_proto::parse(bytes).map_err(|error| error.to_string())?;
        let profiles = profiler_proto::decode(&request).map_err(|error| error.to_string())?;
        let mut ids = HashSet::new();
        if let Some(id) = profiler_proto::profile_ids(&request).find(|&id| !ids.insert(id)) {
            return Err(format!(
                "two profiles of one request have the profile_id {id:032x}"
            ));
        }
        Ok(Self { request, profiles })
    }
}
