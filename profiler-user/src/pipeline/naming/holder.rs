//! Gathers the batches of several rounds, so that they are named together.
//!
//! Naming wakes a thread and the helper, and both start with cold caches. That costs more than the
//! names of a second's samples do.

use std::time::{Duration, Instant};

use crate::pipeline::raw::Batch;

const LONGEST_HOLD: Duration = Duration::from_secs(15);
const MAX_SAMPLES: usize = 4096;
/// A new binary may soon be overwritten, and its names with it. Nothing is held for this long after one.
const UNSETTLED: Duration = Duration::from_secs(10);

pub(super) struct Holder {
    is_enabled: bool,
    held: Option<(Batch, Instant)>,
    last_binary: Instant,
}

impl Holder {
    pub fn new(is_enabled: bool) -> Self {
        Self {
            is_enabled,
            held: None,
            last_binary: Instant::now(),
        }
    }

    /// Returns all that is held, this included, if it is due.
    pub fn add(&mut self, batch: Batch) -> Option<Batch> {
        if !batch.before.is_empty() {
            self.last_binary = Instant::now();
        }
        let (held, since) = self
            .held
            .get_or_insert_with(|| (Batch::default(), Instant::now()));
        held.before.extend(batch.before);
        held.after.extend(batch.after);
        held.samples.extend(batch.samples);
        held.lost.extend(batch.lost);
        held.notes.extend(batch.notes);
        held.remarks.extend(batch.remarks);
        held.shed |= batch.shed;
        held.renew |= batch.renew;
        let may_wait = self.is_enabled
            && self.last_binary.elapsed() > UNSETTLED
            && since.elapsed() < LONGEST_HOLD
            && held.samples.len() < MAX_SAMPLES
            && held.after.is_empty()
            && !held.shed;
        self.held.take_if(|_| !may_wait).map(|(batch, _)| batch)
    }

    pub fn take(&mut self) -> Batch {
        self.held.take().map(|(batch, _)| batch).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_passed_on() {
        for (shed, renew) in [(true, false), (false, true)] {
            let batch = Batch {
                shed,
                renew,
                ..Batch::default()
            };
            let due = Holder::new(false).add(batch).unwrap();
            assert_eq!((due.shed, due.renew), (shed, renew));
        }
    }
}
