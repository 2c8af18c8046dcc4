//! What the numbers of a row mean, and how sampled ones are scaled up to estimates of the whole.

use super::builder::Type;
use crate::format::reader::{excerpt, is_number};

/// The mean distance in bytes between the allocations that Java's profiler samples.
const JAVA_HEAP_RATE: u64 = 512 << 10;

const ALLOCATED: [Type<'_>; 2] = [("alloc_objects", "count"), ("alloc_space", "bytes")];
const IN_USE: [Type<'_>; 2] = [("inuse_objects", "count"), ("inuse_space", "bytes")];

pub(super) enum Kind<'a> {
    /// `COUNT @`, of goroutines, threads or whatever a Go program counts.
    Count { name: &'a str, total: u64 },
    /// `OBJECTS: BYTES [OBJECTS: BYTES] @`: those in use, then all that were allocated.
    Heap {
        rate: u64,
        has_allocated: bool,
        has_in_use: bool,
    },
    /// `BYTES OBJECTS @`
    JavaHeap,
    /// `DELAY COUNT @`
    Contention(Contention),
}

#[derive(Default)]
pub(super) struct Contention {
    /// How many units of delay make a second.
    per_second: u64,
    /// One in so many was recorded.
    period: u64,
    /// Newer versions of Go print their period, but have multiplied by it already.
    pub may_be_scaled: bool,
}

/// The numbers before a row's `@`.
pub(super) fn numbers(text: &str) -> Result<Vec<u64>, String> {
    let words = text.split([' ', '\t', ':', '[', ']']);
    (words.filter(|word| !word.is_empty()).take(5))
        .map(|word| {
            let number = word.parse().ok().filter(|_| is_number(word));
            number.ok_or_else(|| format!("the value {} is not a whole number", excerpt(word)))
        })
        .collect()
}

impl<'a> Kind<'a> {
    pub fn of_header(line: &'a str) -> Result<Option<Self>, String> {
        let heap = line.strip_prefix("heap profile:");
        if let Some((totals, source)) = heap.and_then(|rest| rest.split_once('@')) {
            return Self::heap(&numbers(totals)?, source.trim()).map(Some);
        }
        if let Some((name, total)) = line.split_once(" profile: total ")
            && !name.contains([' ', ';'])
            && let Ok(total) = total.trim().parse()
        {
            return Ok(Some(Self::Count { name, total }));
        }
        let title = line.strip_prefix("--- ").map(super::first_word);
        Ok(match title.map(|(word, _)| word) {
            Some("heapz") => Some(Self::JavaHeap),
            Some(word @ ("contentionz" | "contention:" | "mutex:")) => {
                Some(Self::Contention(Contention {
                    may_be_scaled: word == "mutex:",
                    ..Contention::default()
                }))
            }
            _ => None,
        })
    }

    fn heap(totals: &[u64], source: &str) -> Result<Self, String> {
        let unknown = || format!("the kind of heap profile {} is not known", excerpt(source));
        let (name, rate) = source.split_once('/').unwrap_or((source, "0"));
        let rate: u64 = rate.parse().map_err(|_| unknown())?;
        // tcmalloc's sampler knows only what is in use, and repeats that or writes zeros.
        let differ = matches!(totals, &[a, b, c, d] if (a, b) != (c, d) && (c, d) != (0, 0));
        let (rate, has_allocated, has_in_use) = match name {
            // Go writes twice its rate.
            "heap" => (rate / 2, true, true),
            "heap_v2" | "heapz_v2" => (rate, differ, true),
            "heapprofile" => (0, true, true),
            "growth" | "growthz" => (0, true, false),
            "fragmentation" | "fragmentationz" => (0, false, true),
            _ => return Err(unknown()),
        };
        Ok(Self::Heap {
            rate,
            has_allocated,
            has_in_use,
        })
    }

    /// Takes a line such as `sampling period = 100`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let Self::Contention(contention) = self else {
            return Ok(());
        };
        let bad = || format!("{} cannot be {}", excerpt(name), excerpt(value));
        match (name, value) {
            ("cycles/second", _) => contention.per_second = value.parse().map_err(|_| bad())?,
            ("sampling period", _) => contention.period = value.parse().map_err(|_| bad())?,
            ("resolution", "nanoseconds") => contention.per_second = 1_000_000_000,
            ("resolution", "microseconds") => contention.per_second = 1_000_000,
            ("resolution", "milliseconds") => contention.per_second = 1_000,
            ("resolution", _) => return Err(bad()),
            _ => {}
        }
        Ok(())
    }

    /// The main one is last.
    pub fn types(&self) -> Vec<Type<'a>> {
        match *self {
            Self::Count { name, .. } => vec![(name, "count")],
            Self::Heap {
                has_allocated,
                has_in_use,
                ..
            } => either((has_allocated, ALLOCATED), (has_in_use, IN_USE)),
            Self::JavaHeap => IN_USE.into(),
            Self::Contention(_) => vec![("contentions", "count"), ("delay", "nanoseconds")],
        }
    }

    /// A row's values, in the order of [`Self::types`].
    pub fn values(&self, numbers: &[u64]) -> Result<Vec<u64>, String> {
        Ok(match (self, numbers) {
            (Self::Count { .. }, &[count]) => vec![count],
            (
                &Self::Heap {
                    rate,
                    has_allocated,
                    has_in_use,
                },
                &[objects, bytes, all_objects, all_bytes],
            ) => either(
                (has_allocated, unsampled(all_objects, all_bytes, rate)),
                (has_in_use, unsampled(objects, bytes, rate)),
            ),
            (Self::JavaHeap, &[bytes, objects]) => unsampled(objects, bytes, JAVA_HEAP_RATE).into(),
            (Self::Contention(contention), &[delay, count]) => contention.values(delay, count)?,
            _ => return Err("the row has other values than its header calls for".into()),
        })
    }

    /// The mean size of a heap row's objects, which pprof keeps as the label `bytes`.
    pub fn object_size(&self, numbers: &[u64]) -> Option<u64> {
        match (self, numbers) {
            (Self::Heap { .. }, &[objects, bytes, all_objects, all_bytes]) => {
                (bytes.checked_div(objects)).or(all_bytes.checked_div(all_objects))
            }
            (Self::JavaHeap, &[bytes, objects]) => bytes.checked_div(objects),
            _ => None,
        }
    }
}

impl Contention {
    /// Takes a row's numbers before any row is scaled. Those that Go scaled are all multiples of the period.
    pub fn observe(&mut self, numbers: &[u64]) {
        let is_multiple = |number: &u64| number.is_multiple_of(self.period.max(1));
        self.may_be_scaled &= numbers.iter().all(is_multiple);
    }

    fn values(&self, delay: u64, count: u64) -> Result<Vec<u64>, String> {
        let scale = if self.may_be_scaled {
            1
        } else {
            self.period.max(1)
        };
        let nanoseconds = (u128::from(delay.saturating_mul(scale)) * 1_000_000_000)
            .checked_div(self.per_second.into())
            .ok_or("the delay has no unit: the line `cycles/second` is missing")?;
        let nanoseconds = nanoseconds.try_into().unwrap_or(u64::MAX);
        Ok(vec![count.saturating_mul(scale), nanoseconds])
    }
}

fn either<T>(first: (bool, [T; 2]), second: (bool, [T; 2])) -> Vec<T> {
    let present = [first, second].into_iter().filter(|(has, _)| *has);
    present.flat_map(|(_, pair)| pair).collect()
}

/// A sampler that takes a byte in every `rate`, at random, sees an object of `size` bytes with the
/// chance 1 - e^(-size / rate). Each one that it saw stands for the inverse of that.
fn unsampled(objects: u64, bytes: u64, rate: u64) -> [u64; 2] {
    if rate <= 1 || objects == 0 || bytes == 0 {
        return [objects, bytes];
    }
    let chance = -(-(bytes as f64 / objects as f64) / rate as f64).exp_m1();
    [objects, bytes].map(|seen| (seen as f64 / chance) as u64)
}
