//! One limit on memory, divided among all that can hold any.
//!
//! The shares are fixed, so that no part waits for another's memory: queries cannot starve ingest,
//! and neither can starve a flush. Each part charges its share before it allocates.

pub(crate) mod process;
mod transit;
mod workers;

pub(crate) use self::transit::{Lease, Transit};
pub(crate) use self::workers::{Size, Turn, Workers};

/// The least that a collector can work in.
pub(crate) const MIN_BYTES: u64 = 128 << 20;
/// The program, its threads' stacks, and the remembered `profile_id`s.
const BASE_BYTES: usize = 56 << 20;
/// Up to this limit, all that is freed goes back to the system.
const TIGHT_BYTES: usize = 1 << 30;
const MAX_SPARE_BYTES: usize = 64 << 20;

/// Bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shares {
    pub connections: usize,
    /// The bodies of writes, from their first byte until they are stored.
    pub uploads: usize,
    /// Writes that are being decoded and stored.
    pub ingest: usize,
    /// The content of the logs.
    pub heads: usize,
    pub flush: usize,
    pub compaction: usize,
    pub cache: usize,
    /// Running queries: their sums, the segment that each is reading, and their output.
    pub queries: usize,
    /// The bodies of queries, and answers until their clients have read them.
    pub answers: usize,
    pub agents: usize,
    /// Freed memory that the allocator may keep.
    pub spare: usize,
}

impl Shares {
    pub fn of(max_memory: u64) -> Self {
        let total = usize::try_from(max_memory.clamp(MIN_BYTES, 1 << 46)).unwrap_or(usize::MAX);
        let spare = (total.saturating_sub(TIGHT_BYTES) / 16).min(MAX_SPARE_BYTES);
        let sixty_fourths = |count: usize| (total - BASE_BYTES - spare) / 64 * count;
        Self {
            connections: sixty_fourths(4),
            uploads: sixty_fourths(3),
            ingest: sixty_fourths(15),
            heads: sixty_fourths(8),
            flush: sixty_fourths(3),
            compaction: sixty_fourths(6),
            cache: sixty_fourths(2),
            queries: sixty_fourths(20),
            answers: sixty_fourths(2),
            agents: sixty_fourths(1),
            spare,
        }
    }

    /// The sum of the shares.
    pub fn total(&self) -> usize {
        let store = self.heads + self.flush + self.compaction + self.cache;
        let requests = self.uploads + self.ingest + self.queries + self.answers;
        self.connections + self.agents + self.spare + store + requests
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shares_add_up_to_the_limit() {
        for limit in [512 << 20, 1536 << 20, 4 << 30] {
            assert_eq!(Shares::of(limit as u64).total() + BASE_BYTES, limit);
        }
    }
}
