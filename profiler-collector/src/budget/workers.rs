//! A few threads for costly work, each with an equal part of one share of memory.
//!
//! Work that finds its part too small runs again alone, with the whole share.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{JoinError, spawn_blocking};

use super::process;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Size {
    Part,
    Whole,
}

#[derive(Clone)]
pub(crate) struct Workers {
    count: u32,
    share: usize,
    free: Arc<Semaphore>,
    /// Places to wait in.
    queue: Arc<Semaphore>,
}

/// The right to use `bytes`, until it is dropped.
pub(crate) struct Turn {
    pub bytes: usize,
    _permit: OwnedSemaphorePermit,
}

impl Workers {
    pub fn new(count: u32, share: usize, max_waiting: usize) -> Self {
        Self {
            count,
            share,
            free: Semaphore::new(count as usize).into(),
            queue: Semaphore::new(max_waiting.max(count as usize)).into(),
        }
    }

    /// Turns come in order of arrival. `None` if too many wait, or none came by `deadline`.
    pub async fn turn(&self, size: Size, deadline: Instant) -> Option<Turn> {
        let _place = self.queue.try_acquire().ok()?;
        let parts = match size {
            Size::Part => 1,
            Size::Whole => self.count,
        };
        let permit = self.free.clone().acquire_many_owned(parts);
        let permit = tokio::time::timeout_at(deadline.into(), permit).await;
        Some(Turn {
            bytes: self.share / self.count as usize * parts as usize,
            _permit: permit.ok()?.ok()?,
        })
    }
}

impl Turn {
    /// Runs `work` off the async threads. The turn lasts until it ends, even if nobody waits for it.
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(usize) -> T + Send + 'static,
    ) -> Result<(T, Self), JoinError> {
        spawn_blocking(move || (process::releasing(|| work(self.bytes)), self)).await
    }
}
