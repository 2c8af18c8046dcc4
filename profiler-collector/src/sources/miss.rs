//! How a lookup fails, and the limits that each keeps to.

use std::time::{Duration, Instant};

use crate::store::{Query, StoreError};

const MAX_PATIENCE: Duration = Duration::from_secs(20);

/// Why a place did not give what it may hold.
#[derive(Debug)]
pub(crate) enum Miss {
    /// For the reader. The search goes on.
    Because(String),
    /// The query is out of time or memory.
    Budget(StoreError),
}

impl Miss {
    pub fn because(reason: impl ToString) -> Self {
        Self::Because(reason.to_string())
    }
}

impl From<StoreError> for Miss {
    fn from(error: StoreError) -> Self {
        Self::Budget(error)
    }
}

impl From<std::io::Error> for Miss {
    fn from(error: std::io::Error) -> Self {
        Self::because(error)
    }
}

/// `Ok(None)` where a place simply has no such file.
pub(super) type Lookup<T> = Result<Option<T>, Miss>;

/// Fails unless a file of this size may be read, and `copies` of it kept.
pub(super) fn admit(size: u64, limit: u64, copies: usize, query: &Query) -> Result<(), Miss> {
    if size > limit {
        let limit = limit >> 10;
        return Err(Miss::Because(format!("it is larger than {limit} KiB")));
    }
    Ok(query.check(size as usize * copies)?)
}

/// How long to wait for another program. It leaves the query time to answer without it.
pub(super) fn patience(query: &Query) -> Result<Duration, StoreError> {
    query.check(0)?;
    let left = query.deadline.saturating_duration_since(Instant::now());
    Ok((left / 3).clamp(Duration::from_millis(1), MAX_PATIENCE))
}

/// Keeps what went wrong in the places that were tried.
#[derive(Default)]
pub(super) struct Misses(Vec<String>);

impl Misses {
    pub fn note<T>(&mut self, place: &str, lookup: Lookup<T>) -> Result<Option<T>, StoreError> {
        match lookup {
            Ok(found) => return Ok(found),
            Err(Miss::Budget(error)) => return Err(error),
            Err(Miss::Because(reason)) => self.0.push(format!("{place}: {reason}")),
        }
        Ok(None)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn or(&self, otherwise: &str) -> String {
        match self.0.is_empty() {
            true => otherwise.into(),
            false => self.0.join("; "),
        }
    }
}
