//! What the processes hold, on its way to the naming thread.

use profiler_unwind::resident::OomKill;

use crate::pipeline::go_heap::Pending;
use crate::pipeline::raw::RawSample;

/// In the order of [`Sizes`](crate::process::resident::Sizes).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    File,
    Anonymous,
    Swapped,
    Shared,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::File, Self::Anonymous, Self::Swapped, Self::Shared];

    pub fn name(self) -> &'static str {
        ["file", "anonymous", "swapped", "shared"][self as usize]
    }
}

/// Who is charged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    /// The stack of the sample with this [ticket](profiler_unwind::resident::ticket).
    Fault(u64),
    Before,
    Parent,
    NoFault,
    /// The process ended before it was known which of its last faults had lasted.
    Unchecked,
}

impl Owner {
    pub fn ticket(self) -> Option<u64> {
        match self {
            Self::Fault(ticket) => Some(ticket),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Holding {
    pub owner: Owner,
    pub kind: Kind,
    pub bytes: u64,
}

/// One process at one moment. Its holdings of each kind add up to the kernel's count.
pub(crate) struct Snapshot {
    /// For its labels.
    pub process: RawSample,
    pub holdings: Vec<Holding>,
    pub kill: Option<OomKill>,
}

#[derive(Default)]
pub(crate) struct Report {
    /// `None` if this only says which stacks may be forgotten.
    pub snapshots: Option<Vec<Snapshot>>,
    pub go_heaps: Option<Pending>,
    /// The tickets that later reports may hold.
    pub live: Vec<u64>,
    /// Monotonic times: of the last report with snapshots, and of this one.
    pub since: u64,
    pub until: u64,
    pub lost: Vec<(&'static str, u64)>,
    pub notes: Vec<String>,
}
