//! The memory that all source maps hold together, from the copy of a URL to the parsed table.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const MAX_BYTES: usize = 128 << 20;
static HELD: AtomicUsize = AtomicUsize::new(0);

/// Counts until it is dropped.
#[derive(Debug)]
pub(super) struct Share(usize);

impl Share {
    pub fn take(bytes: usize) -> Result<Self, String> {
        let add = |held: usize| held.checked_add(bytes).filter(|&sum| sum <= MAX_BYTES);
        match HELD.fetch_update(Relaxed, Relaxed, add) {
            Ok(_) => Ok(Self(bytes)),
            Err(_) => Err(format!("source maps already fill {} MiB", MAX_BYTES >> 20)),
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        HELD.fetch_sub(self.0, Relaxed);
    }
}
