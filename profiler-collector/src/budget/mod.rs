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
}

impl Shares {
    pub fn of(max_memory: u64) -> Self {
        let total = usize::try_from(max_memory.clamp(MIN_BYTES, 1 << 46)).unwrap_or(usize::MAX);
        let sixty_fourths = |count: usize| (total - BASE_BYTES) / 64 * count;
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
        }
    }

    /// The sum of the shares.
    pub fn total(&self) -> usize {
        let store = self.heads + self.flush + self.compaction + self.cache;
        let requests = self.uploads + self.ingest + self.queries + self.answers;
        self.connections + self.agents + store + requests
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shares_add_up_to_the_limit() {
        assert_eq!(Shares::of(512 << 20).total() + BASE_BYTES, 512 << 20);
    }
}
