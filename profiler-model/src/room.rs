//! An allowance of memory, which work is charged to before it allocates.

use std::cell::Cell;

/// The bytes that one piece of work may still take.
#[derive(Debug)]
pub struct Room {
    left: Cell<usize>,
    exceeded: Cell<bool>,
}

/// A charge did not fit its [`Room`].
#[derive(Debug, thiserror::Error)]
#[error("it needs more memory than it may have")]
pub struct NoRoom;

impl From<NoRoom> for String {
    fn from(error: NoRoom) -> Self {
        error.to_string()
    }
}

impl Room {
    pub fn new(bytes: usize) -> Self {
        Self {
            left: bytes.into(),
            exceeded: false.into(),
        }
    }

    pub fn unlimited() -> Self {
        Self::new(usize::MAX)
    }

    pub fn left(&self) -> usize {
        self.left.get()
    }

    /// Fails unless `bytes` more would fit.
    pub fn fits(&self, bytes: usize) -> Result<(), NoRoom> {
        if bytes > self.left() {
            self.exceeded.set(true);
            return Err(NoRoom);
        }
        Ok(())
    }

    pub fn take(&self, bytes: usize) -> Result<(), NoRoom> {
        self.fits(bytes)?;
        self.left.set(self.left() - bytes);
        Ok(())
    }

    /// Returns bytes that were taken, and have been freed.
    pub fn give_back(&self, bytes: usize) {
        self.left.set(self.left().saturating_add(bytes));
    }

    /// Whether a charge was refused, which tells a failure for want of memory from bad input.
    pub fn was_exceeded(&self) -> bool {
        self.exceeded.get()
    }
}
