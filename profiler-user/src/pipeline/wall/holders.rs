//! Where the holder of a lock was while another thread waited for it.
//!
//! A waiter's record names the lock and its owner. The owner's own records say at which of its
//! samples it had that lock. If the same scan found it off the CPU, its stack is that one. If it was
//! running, no scan walks it, and its latest sample on the CPU with the lock stands in.

use std::sync::Arc;

use profiler_unwind::record::state;
use profiler_unwind::wait::Holding;
use profiler_unwind::wait::lock::Lock;
use rustc_hash::FxHashMap;

use crate::pipeline::raw::RawSample;

/// How long a sample on the CPU stands in, in nanoseconds.
const FRESH: u64 = 1_000_000_000;

/// A process image, a lock in it, and the lock's owner.
pub(super) type Claim = (u64, Lock, u64);

#[derive(Default)]
pub(super) struct Holders {
    /// Those that no sample on the CPU has taken up since the last scan began.
    pending: FxHashMap<u32, Vec<Holding>>,
    running: FxHashMap<Claim, Arc<RawSample>>,
    /// Of this scan.
    off_cpu: FxHashMap<Claim, Arc<RawSample>>,
}

/// Without a wait of its own, since those of a deadlock would make a chain with no end.
fn as_holder(raw: &RawSample) -> Option<Arc<RawSample>> {
    raw.user.as_ref().filter(|user| !user.words.is_empty())?;
    Some(Arc::new(RawSample {
        wait: None,
        ..raw.clone()
    }))
}

impl Holders {
    pub fn note(&mut self, holding: Holding) {
        self.pending.entry(holding.tid).or_default().push(holding);
    }

    pub fn see_running(&mut self, raw: &RawSample) {
        let Some(pending) = self.pending.get_mut(&raw.sample.tid) else {
            return;
        };
        for holding in pending.extract_if(.., |it| it.time == raw.sample.time) {
            let claim = (raw.sample.image, holding.lock, holding.owner);
            self.running.extend(as_holder(raw).map(|it| (claim, it)));
        }
    }

    /// `stack_of` gives a thread's sample off the CPU, if its last snapshot has this time.
    pub fn see_off_cpu<'a>(&mut self, stack_of: impl Fn(u32, u64) -> Option<&'a RawSample>) {
        for holding in self.pending.drain().flat_map(|(_, all)| all) {
            if let Some(raw) = stack_of(holding.tid, holding.time) {
                let claim = (raw.sample.image, holding.lock, holding.owner);
                self.off_cpu.extend(as_holder(raw).map(|it| (claim, it)));
            }
        }
    }

    pub fn next_scan(&mut self, now: u64) {
        self.off_cpu.clear();
        (self.running).retain(|_, raw| now.saturating_sub(raw.sample.time) < FRESH);
    }

    pub fn of(&self, claim: &Claim) -> Option<&Arc<RawSample>> {
        self.off_cpu.get(claim).or_else(|| self.running.get(claim))
    }
}

/// Two holders with one key get the same labels.
pub(super) fn key(holder: &RawSample) -> (u32, Option<u64>, bool) {
    let (sample, stack) = (&holder.sample, holder.user.as_ref().map(|user| user.id));
    (sample.tid, stack, sample.state < state::SLEEPING)
}
