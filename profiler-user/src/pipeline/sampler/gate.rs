//! Judges each kind of process by the rules, and tells the kernel.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use profiler_unwind::kernel::verdict;
use profiler_unwind::record::Sample;

use crate::kernel::bpf::Verdicts;
use crate::process::rules::{Facts, Release, Rules};
use crate::process::workloads::Workload;

/// The kernel asks again after this many nanoseconds, since a pod's labels can come late.
const EXCLUSION: u64 = 10_000_000_000;
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(Verdicts::CAPACITY as usize).unwrap();

pub(super) enum Admission {
    Included,
    Excluded,
    /// The rules ask about a pod that is not known yet.
    Undecided,
}

pub(super) struct Gate {
    rules: Rules,
    verdicts: Verdicts,
    /// By identity: the workload in which it was last found to be included.
    included: LruCache<u64, Arc<Workload>>,
}

impl Gate {
    /// `None` if every process is included.
    pub fn new(rules: Rules, verdicts: Verdicts) -> Option<Self> {
        rules.selects().then(|| Self {
            rules,
            verdicts,
            included: LruCache::new(REMEMBERED),
        })
    }

    /// `is_question` says that the kernel had no verdict for the sample.
    pub fn judge(
        &mut self,
        sample: &Sample,
        executable: Option<&str>,
        workload: &Arc<Workload>,
        is_question: bool,
    ) -> Admission {
        if !is_question && self.included.get(&sample.identity) == Some(workload) {
            return Admission::Included;
        } else if workload.awaits_pod && self.rules.selects_by_pod() {
            // A moment's pause keeps the kernel from asking at every sample.
            self.verdicts
                .set(sample.identity, sample.time + EXCLUSION / 10);
            return Admission::Undecided;
        }
        let facts = Facts {
            pid: sample.pid,
            name: &sample.process_name,
            executable,
            script: None,
            workload,
            release: Release::default(),
        };
        if self.rules.includes(&facts) {
            self.verdicts.set(sample.identity, verdict::INCLUDED);
            self.included.put(sample.identity, workload.clone());
            Admission::Included
        } else {
            self.verdicts.set(sample.identity, sample.time + EXCLUSION);
            self.included.pop(&sample.identity);
            Admission::Excluded
        }
    }
}
