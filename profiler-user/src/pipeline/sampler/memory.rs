//! The sampling thread's share in profiles of memory.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use profiler_unwind::resident;

use super::Sampler;
use crate::host;

impl Sampler {
    /// Call this just before a cut.
    pub(super) fn report_memory(&mut self) {
        self.stages.count_processes(&mut self.census);
        let is_complete = !self.stages.finisher.is_waiting();
        if let Some(memory) = &mut self.stages.memory {
            (self.outbox).report(memory.report(host::time::monotonic(), is_complete));
        }
    }

    /// Processes go on while the last binaries are read, so their last check comes before that.
    pub(super) fn stop_memory(&mut self) {
        self.stages.count_processes(&mut self.census);
        if let Some(memory) = &mut self.stages.memory {
            memory.stop(host::time::monotonic());
        }
    }

    /// Returns the nanoseconds that the walks of faults have taken.
    pub(super) fn read_fault_counters(&mut self) -> Result<u64> {
        let Some(memory) = &mut self.stages.memory else {
            return Ok(0);
        };
        let faults = self.programs.counters(resident::COUNTERS)?;
        let known = &mut self.buffer_full[resident::COUNTERS as usize];
        let lost = faults.buffer_full - std::mem::replace(known, faults.buffer_full);
        memory.lose("buffer full", lost);
        self.outbox.tally.lost.fetch_add(lost, Relaxed);
        Ok(faults.nanos)
    }
}
