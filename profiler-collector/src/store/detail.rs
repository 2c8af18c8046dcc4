//! What a store drops of a sample's labels: past its quota of series, and at roll-up.

use profiler_model::label::{self, Class};

/// Stands in for the names that were dropped.
const OTHER: &str = "[other]";
pub(super) const FOLDED: &str =
    "A service had too many label sets: some of its samples are under [other], without their ids.";
pub(super) const IDS_ARE_LOST: &str = "Some of this range has been rolled up, which drops the ids of traces, spans and requests, \
    so those samples cannot be found by one. The collector's --roll-up-after says how long ids are kept.";

/// What is left of a sample's labels.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd)]
pub(super) enum Detail {
    All,
    NoThread,
    NoProcess,
    ServiceAndHost,
}

impl Detail {
    pub const LEVELS: [Self; 4] = [
        Self::All,
        Self::NoThread,
        Self::NoProcess,
        Self::ServiceAndHost,
    ];

    /// What becomes of one label's value. Empty means that it goes.
    pub fn value<'a>(self, name: &str, value: &'a str, of_process: bool) -> &'a str {
        match Class::of(name, of_process) {
            _ if self == Self::All => value,
            Class::Identity => value,
            Class::Thread if name == label::THREAD_NAME => OTHER,
            Class::Program if self >= Self::NoProcess => OTHER,
            class if class >= Class::Program && self < Self::ServiceAndHost => value,
            _ => "",
        }
    }
}

/// A number that prints as `text` again.
pub(super) fn plain_number(text: &str) -> Option<u16> {
    let padded = text.len() > 1 && text.starts_with(['0', '+']);
    text.parse().ok().filter(|_| !padded)
}
