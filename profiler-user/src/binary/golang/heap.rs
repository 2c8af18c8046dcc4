//! The heap profile that Go's runtime keeps in its own memory, as in its `mprof.go`.
//!
//! The runtime samples about one allocation in every `MemProfileRate` bytes, and counts it in the
//! bucket of its stack and size. Buckets are put at the head of one list, and never freed:
//!
//! ```text
//! next  allnext  typ  hash  size  nstk | nstk return addresses | active | future[0] [1] [2]
//! ```
//!
//! An allocation is counted in a `future` cycle at first. It moves to `active`, which is all that
//! Go reports, only once a collection has had the chance to free it.

use super::HeapProfile;
use super::cache::Cached;
use crate::binary::source::Source;

pub(crate) const MAX_BUCKETS: usize = 1 << 18;
const HEADER_BYTES: u64 = 48;
/// `memProfile`
const KIND: u64 = 1;
/// `GODEBUG=profstackdepth` allows 1,024, and the runtime adds a few.
const MAX_DEPTH: u64 = 1040;
const CYCLES: usize = 4;
const MAX_CYCLE_WORDS: usize = 4;
/// 64 PB, for all that a process has ever allocated. Sums of such amounts do not overflow.
const MAX_BYTES: u64 = 1 << 56;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HeapError {
    /// Also when the process has ended.
    Unreadable,
    TooLong,
}

/// Of sampled objects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub allocated: u64,
    pub freed: u64,
}

impl Counts {
    pub fn in_use(self) -> u64 {
        self.allocated.saturating_sub(self.freed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bucket {
    pub address: u64,
    /// Of each object.
    pub size: u64,
    pub depth: u64,
    /// What `pprof.Lookup("heap")` would give.
    pub published: Counts,
    /// Up to this moment, so garbage that has not been collected is in use.
    pub current: Counts,
}

impl Bucket {
    /// The sampled objects that are likely to be live now: those that Go reports, and as many of
    /// the newer ones as have survived of the older. A leak keeps all, and a scratch buffer none.
    pub fn likely_live(&self) -> f64 {
        let Counts { allocated, .. } = self.published;
        let most = self.current.in_use() as f64;
        if allocated == 0 {
            return most;
        }
        let survival = self.published.in_use() as f64 / allocated as f64;
        most.min(self.current.allocated as f64 * survival)
    }
}

/// The objects and the bytes that so many sampled objects stand for, rounded as Go does.
pub(crate) fn unsampled(count: f64, size: u64, rate: u64) -> [u64; 2] {
    let scale = match (size, rate) {
        (0, _) | (_, ..=1) => 1.0,
        _ => 1.0 / (1.0 - (-(size as f64) / rate as f64).exp()),
    };
    [count * scale, count * size as f64 * scale].map(|amount| amount as u64)
}

/// One reading of a running process. Nothing is locked, so a collection that ends meanwhile shows
/// in some buckets and not yet in others.
pub(crate) struct Heap<S> {
    memory: Cached<S>,
    cycle_words: usize,
    head: u64,
    /// Zero if the profile is switched off.
    pub rate: u64,
}

impl<S: Source> Heap<S> {
    /// Offsets in `memory` are addresses, which lie `bias` above those of link time.
    pub fn open(memory: S, places: HeapProfile, bias: u64) -> Option<Self> {
        let word = |address: u64| {
            let mut bytes = [0; 8];
            memory.fill(address.wrapping_add(bias), &mut bytes)?;
            Some(i64::from_ne_bytes(bytes))
        };
        // All that the head leads to was written before it, so it is read before anything is cached.
        let (head, rate) = (word(places.mbuckets)?, word(places.rate)?);
        Some(Self {
            memory: Cached::new(memory),
            cycle_words: places.cycle_words,
            head: head as u64,
            rate: rate.max(0) as u64,
        })
    }

    /// The newest first.
    pub fn buckets(&self) -> Result<Vec<Bucket>, HeapError> {
        let (mut buckets, mut next, mut total) = (Vec::new(), self.head, 0u64);
        while next != 0 {
            if buckets.len() == MAX_BUCKETS {
                return Err(HeapError::TooLong);
            }
            let bucket;
            (bucket, next) = self.bucket(next).ok_or(HeapError::Unreadable)?;
            let amounts = unsampled(bucket.current.allocated as f64, bucket.size, self.rate);
            total = total.saturating_add(amounts[0].max(amounts[1]));
            buckets.push(bucket);
        }
        if total > MAX_BYTES {
            return Err(HeapError::Unreadable);
        }
        // Until a collection has published something, Go reports all that it has.
        if buckets.iter().all(|it| it.published == Counts::default()) {
            buckets.iter_mut().for_each(|it| it.published = it.current);
        }
        Ok(buckets)
    }

    fn bucket(&self, address: u64) -> Option<(Bucket, u64)> {
        let mut header = [0u64; 6];
        (self.memory).fill(address, bytemuck::bytes_of_mut(&mut header))?;
        let [_, next, kind, _, size, depth] = header;
        (kind == KIND && depth <= MAX_DEPTH).then_some(())?;
        let mut words = [0u64; CYCLES * MAX_CYCLE_WORDS];
        let words = words.get_mut(..CYCLES * self.cycle_words)?;
        let record = address.checked_add(HEADER_BYTES + 8 * depth)?;
        self.memory.fill(record, bytemuck::cast_slice_mut(words))?;
        let sum = |first: usize| {
            let mut counts = words[first..].iter().step_by(self.cycle_words);
            counts.try_fold(0u64, |sum, &count| sum.checked_add(count))
        };
        let bucket = Bucket {
            address,
            size,
            depth,
            published: Counts {
                allocated: words[0],
                freed: words[1],
            },
            current: Counts {
                allocated: sum(0)?,
                freed: sum(1)?,
            },
        };
        Some((bucket, next))
    }

    /// Return addresses, the innermost first. An inlined call has one of its own.
    pub fn stack(&self, bucket: &Bucket) -> Option<Vec<u64>> {
        let mut stack = vec![0u64; bucket.depth as usize];
        let bytes = bytemuck::cast_slice_mut(&mut stack);
        self.memory.fill(bucket.address + HEADER_BYTES, bytes)?;
        Some(stack)
    }
}

/// Reads any bytes as a process's memory that starts with the list's head and the rate.
#[doc(hidden)]
pub fn fuzz_heap(bytes: &[u8]) {
    for cycle_words in [2, 4] {
        let Some(heap) = Heap::open(bytes, at_start(cycle_words), 0) else {
            return;
        };
        for bucket in heap.buckets().unwrap_or_default() {
            assert!(bucket.likely_live() <= bucket.current.allocated as f64);
            heap.stack(&bucket);
        }
    }
}

fn at_start(cycle_words: usize) -> HeapProfile {
    HeapProfile {
        mbuckets: 0,
        rate: 8,
        cycle_words,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A size, a stack, and what each cycle has allocated and freed.
    type Written = (u64, Vec<u64>, [[u64; 2]; CYCLES]);

    fn memory(oldest_first: &[Written], cycle_words: usize) -> Vec<u8> {
        let mut words = vec![0, 512 << 10];
        for (size, stack, cycles) in oldest_first {
            let address = 8 * words.len() as u64;
            let next = std::mem::replace(&mut words[0], address);
            words.extend([0, next, KIND, 0, *size, stack.len() as u64]);
            words.extend(stack);
            for [allocated, freed] in *cycles {
                words.extend(&[allocated, freed, allocated * size, freed * size][..cycle_words]);
            }
        }
        bytemuck::cast_slice(&words).to_vec()
    }

    fn read(memory: &[u8]) -> Result<Vec<Bucket>, HeapError> {
        Heap::open(memory, at_start(2), 0).unwrap().buckets()
    }

    #[test]
    fn new_objects_are_expected_to_last_as_the_old_ones_did() {
        let leak = (64, vec![], [[100, 0], [50, 0], [150, 0], [0, 0]]);
        let scratch = (64, vec![], [[1000, 1000], [500, 200], [900, 0], [0, 0]]);
        let released = (64, vec![], [[100, 0], [0, 90], [0, 0], [0, 0]]);
        let new = (64, vec![], [[0, 0], [0, 0], [7, 0], [0, 0]]);
        let buckets = read(&memory(&[new, released, scratch, leak], 2)).unwrap();
        let live = Vec::from_iter(buckets.iter().map(Bucket::likely_live));
        assert_eq!(live, [300.0, 0.0, 10.0, 7.0]);
    }

    #[test]
    fn before_the_first_collection_all_is_published() {
        let bytes = memory(&[(64, vec![], [[0, 0], [0, 0], [7, 0], [0, 0]])], 2);
        assert_eq!(read(&bytes).unwrap()[0].published.in_use(), 7);
    }

    #[test]
    fn a_circle_and_absurd_counts_are_refused() {
        let mut bytes = memory(&[(64, vec![], [[1, 0]; CYCLES])], 2);
        bytes[24] = 16;
        assert_eq!(read(&bytes), Err(HeapError::TooLong));
        let bytes = memory(&[(1 << 30, vec![], [[1 << 30, 0]; CYCLES])], 2);
        assert_eq!(read(&bytes), Err(HeapError::Unreadable));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn both_layouts_are_read_and_damage_is_survived(
            written in prop::collection::vec(
                (
                    8..1u64 << 20,
                    prop::collection::vec(any::<u64>(), 0..200),
                    prop::array::uniform4(prop::array::uniform2(1..1000u64)),
                ),
                0..20,
            ),
            cycle_words in prop::sample::select(vec![2, 4]),
            (place, byte) in any::<(prop::sample::Index, u8)>(),
        ) {
            let mut bytes = memory(&written, cycle_words);
            let heap = Heap::open(&bytes, at_start(cycle_words), 0).unwrap();
            let buckets = heap.buckets().unwrap();
            prop_assert_eq!(buckets.len(), written.len());
            for (bucket, (size, stack, cycles)) in buckets.iter().rev().zip(&written) {
                prop_assert_eq!((bucket.size, &heap.stack(bucket).unwrap()), (*size, stack));
                prop_assert_eq!([bucket.published.allocated, bucket.published.freed], cycles[0]);
                prop_assert_eq!(bucket.current.freed, cycles.iter().map(|it| it[1]).sum::<u64>());
            }
            let place = place.index(bytes.len());
            bytes[place] = byte;
            fuzz_heap(&bytes);
        }
    }
}
