//! What the rules say of each kind of process, as the kernel remembers it.

use aya::maps::{HashMap, MapData};

pub(crate) struct Verdicts(pub(super) HashMap<MapData, u64, u64>);

impl Verdicts {
    pub const CAPACITY: u32 = 8192;

    /// See [`verdict`](profiler_unwind::kernel::verdict). The kernel asks again for what it lacks.
    pub fn set(&mut self, identity: u64, verdict: u64) {
        let _ = self.0.insert(identity, verdict, 0);
    }
}
