//! Carries out the governor's orders, and tells the operator.

use std::sync::atomic::Ordering::Relaxed;

use super::Sampler;
use crate::host;
use crate::pipeline::governor::Usage;
use crate::pipeline::raw::Batch;

const LOWERED: &str =
    "The agent lowered its rate to keep to --max-cpu. Its samples weigh more, so totals are right.";

impl Sampler {
    /// Call this between two rounds.
    pub(super) fn keep_to_limits(&mut self, batch: &mut Batch) {
        let (tally, time) = (self.outbox.tally.clone(), host::time::monotonic());
        if tally.halvings.load(Relaxed) > 0 {
            batch.notes.push(LOWERED.into());
        }
        let Some(governor) = self
            .governor
            .as_mut()
            .filter(|it| it.is_due(time) && tally.is_sampling.load(Relaxed))
        else {
            return;
        };
        let (cpu, memory) = (tally.cpu_nanos(), tally.memory_bytes());
        let orders = governor.observe(Usage { time, cpu, memory });
        if let Some(halvings) = orders.halvings {
            let frequency = f64::from(self.frequency) / f64::from(1 << halvings);
            self.cpus.set_frequency(frequency, time);
            self.stages.weights.change(time, halvings);
            if tally.halvings.swap(halvings, Relaxed) < halvings {
                tracing::warn!(
                    "the agent is past --max-cpu, and lowers its rate to {frequency:.1} Hz"
                );
            } else {
                tracing::info!(
                    "the agent is well within --max-cpu, and raises its rate to {frequency:.1} Hz"
                );
            }
        }
        if orders.shed {
            tracing::warn!(
                "the agent takes {} MiB, which is past --max-memory, and empties its caches",
                memory >> 20
            );
            tally.sheddings.fetch_add(1, Relaxed);
            self.stages.known.binaries.shed();
            self.stages.known.instances.shed();
            batch.shed = true;
        }
    }
}
