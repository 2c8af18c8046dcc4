//! What a source other than the clocks and the scans adds to samples and to profiles.

use std::sync::Arc;

/// Names and values. An empty value is no label.
pub(crate) type ExtraLabels = Arc<[(Arc<str>, Arc<str>)]>;

#[derive(Clone, Default)]
pub(crate) struct Extra {
    /// An event and a value. Such a sample goes to that event's profile alone, and has no labels
    /// of a thread if its `tid` is 0. The others go to the profiles of CPU time and wall time.
    pub amount: Option<(&'static str, u64)>,
    /// They replace the thread's labels of the same names.
    pub labels: Option<ExtraLabels>,
}

impl Extra {
    pub fn add_labels<K: Into<Arc<str>>, V: Into<Arc<str>>>(
        &mut self,
        labels: impl IntoIterator<Item = (K, V)>,
    ) {
        let old = self.labels.iter().flat_map(|old| old.iter().cloned());
        let new = (labels.into_iter()).map(|(name, value)| (name.into(), value.into()));
        self.labels = Some(old.chain(new).collect());
    }
}

/// What is said in the profile of one event.
#[derive(Clone, Debug)]
pub(crate) enum Remark {
    Note(String),
    /// A reason and a count of samples.
    Lost(&'static str, u64),
}
