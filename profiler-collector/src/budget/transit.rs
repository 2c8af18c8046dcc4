//! Memory for bytes that are on their way in or out, which lasts as long as a client takes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

/// Only leases up to this size may use the last eighth, so that large bodies cannot shut out small ones.
const SMALL_BYTES: usize = 256 << 10;

/// How often one that is short of room asks again.
const RETRY: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Transit {
    capacity: usize,
    used: Arc<AtomicUsize>,
    shortage: Arc<Notify>,
}

/// Its bytes go back when it is dropped.
pub(crate) struct Lease {
    transit: Transit,
    bytes: usize,
}

impl Transit {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            used: Arc::default(),
            shortage: Arc::default(),
        }
    }

    /// The most that one lease can ever have.
    pub fn largest(&self) -> usize {
        self.capacity / 8 * 7
    }

    /// Resolves when someone is waiting for room.
    pub async fn shortage(&self) {
        self.shortage.notified().await;
    }

    pub fn lease(&self, bytes: usize) -> Option<Lease> {
        let mut lease = Lease {
            transit: self.clone(),
            bytes: 0,
        };
        (bytes == 0 || lease.grow(bytes)).then_some(lease)
    }
}

impl Lease {
    /// Returns whether there was room within `patience`. Two that wait may be waiting for each
    /// other, so that is short.
    pub async fn grow_within(&mut self, bytes: usize, patience: Duration) -> bool {
        let start = Instant::now();
        while !self.grow(bytes) {
            if start.elapsed() > patience {
                return false;
            }
            self.transit.shortage.notify_waiters();
            tokio::time::sleep(RETRY).await;
        }
        true
    }

    fn grow(&mut self, bytes: usize) -> bool {
        let limit = match self.bytes.saturating_add(bytes) {
            0..=SMALL_BYTES => self.transit.capacity,
            _ => self.transit.largest(),
        };
        let add = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= limit);
        let mut used = self.transit.used.load(Relaxed);
        while let Some(sum) = add(used) {
            match self
                .transit
                .used
                .compare_exchange(used, sum, Relaxed, Relaxed)
            {
                Ok(_) => {
                    self.bytes += bytes;
                    return true;
                }
                Err(now) => used = now,
            }
        }
        false
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.transit.used.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_bodies_leave_room_for_small_ones() {
        let transit = Transit::new(8 << 20);
        let mut large = transit.lease(7 << 20).unwrap();
        assert!(!large.grow(1) && transit.lease(SMALL_BYTES + 1).is_none());
        assert!(transit.lease(SMALL_BYTES).is_some());
        drop(large);
        assert!(transit.lease(7 << 20).is_some());
    }
}
