//! What the kernel reports of memory.

use profiler_unwind::resident::{Fault, Move, OomKill};

pub(crate) enum Notice {
    Fault(Fault),
    Move(Move),
    Kill(OomKill),
}

impl Notice {
    pub fn time(&self) -> u64 {
        match self {
            Self::Fault(fault) => fault.ticket,
            Self::Move(change) => change.time,
            Self::Kill(kill) => kill.time,
        }
    }
}
