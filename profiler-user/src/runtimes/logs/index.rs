//! Which entry of a perf map or jitdump held an address at a given time. It reads nothing itself.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

/// Past this many, the older half goes, except for code that has been sampled.
pub(in crate::runtimes) const MAX_ENTRIES: usize = 1 << 17;
const MAX_REPLACED: usize = 1 << 12;
const MAX_SAMPLED: usize = 1 << 15;

/// The span of monotonic time in which something happened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::runtimes) struct When {
    pub after: u64,
    pub by: u64,
}

/// A piece of code. Its name stays in the file until a sample needs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::runtimes) struct Entry {
    /// The address of its first byte, even if newer code has taken that.
    pub start: u64,
    pub end: u64,
    /// The file offset of its name, and that name's hash.
    pub name_at: u64,
    pub hash: u64,
    /// The file offset of its line table, or zero.
    pub lines_at: u64,
    pub written: When,
}

#[derive(Default)]
pub(in crate::runtimes) struct Index {
    /// What is left of each entry, by first address. The pieces do not overlap.
    current: BTreeMap<u64, Entry>,
    /// The oldest first, each with the time by which it had been replaced.
    replaced: VecDeque<(Range<u64>, Entry, u64)>,
    /// Before this time, an address may have had an entry that `replaced` has lost.
    remembers_from: u64,
    sampled: BTreeSet<u64>,
}

impl Index {
    /// Keeps the code at this address through evictions.
    pub fn mark_sampled(&mut self, address: u64) {
        if self.sampled.len() >= MAX_SAMPLED {
            self.sampled.clear();
        }
        self.sampled.insert(address);
    }

    pub fn sampled(&self) -> Vec<u64> {
        self.sampled.iter().copied().collect()
    }

    /// The new entry replaces whatever it overlaps.
    pub fn insert(&mut self, new: Entry) {
        if new.start >= new.end {
            return;
        }
        while let Some((&at, &old)) =
            (self.current.range(..new.end).next_back()).filter(|(_, old)| old.end > new.start)
        {
            self.current.remove(&at);
            for rest in [at..new.start, new.end..old.end] {
                if !rest.is_empty() {
                    let end = rest.end;
                    self.current.insert(rest.start, Entry { end, ..old });
                }
            }
            if self.replaced.len() >= MAX_REPLACED
                && let Some((.., until)) = self.replaced.pop_front()
            {
                self.remembers_from = self.remembers_from.max(until);
            }
            let lost = at.max(new.start)..old.end.min(new.end);
            self.replaced.push_back((lost, old, new.written.by));
        }
        self.current.insert(new.start, new);
        if self.current.len() > MAX_ENTRIES {
            self.evict();
        }
    }

    fn evict(&mut self) {
        let age = |entry: &Entry| (entry.written.after, entry.name_at);
        let mut ages: Vec<_> = self.current.values().map(age).collect();
        let median = *ages.select_nth_unstable(MAX_ENTRIES / 2).1;
        self.current.retain(|&at, entry| {
            age(entry) > median || self.sampled.range(at..entry.end).next().is_some()
        });
    }

    pub fn newest(&self, address: u64) -> Option<&Entry> {
        let (_, entry) = self.current.range(..=address).next_back()?;
        (address < entry.end).then_some(entry)
    }

    /// The entry for a sample at `time`, unless there are several that it could be.
    ///
    /// If none had been written by then, it is the first to come: writers buffer, or report late.
    pub fn find(&self, address: u64, time: u64) -> Option<Entry> {
        let newest = self.newest(address)?;
        if newest.written.by <= time {
            return Some(*newest);
        }
        if time < self.remembers_from {
            return None;
        }
        let older = (self.replaced.iter().rev())
            .filter(|(addresses, ..)| addresses.contains(&address))
            .map(|(_, entry, _)| entry);
        // Newest first, back to the one that was certainly there.
        let mut history = vec![newest];
        for entry in older {
            history.push(entry);
            if entry.written.by <= time {
                break;
            }
        }
        let oldest = *history.last()?;
        let rivals =
            |entry: &&&Entry| entry.written.after < time || entry.written == oldest.written;
        if (history.iter().filter(rivals)).any(|entry| entry.hash != oldest.hash) {
            return None;
        }
        // A rewritten file has the same name in a new place.
        let name_at = history
            .iter()
            .find(|entry| entry.hash == oldest.hash)?
            .name_at;
        Some(Entry { name_at, ..*oldest })
    }

    pub fn len(&self) -> usize {
        self.current.len()
    }

    pub fn bytes(&self) -> usize {
        // The nodes of a B-tree are at least half full.
        2 * size_of::<(u64, Entry)>() * self.current.len()
            + size_of::<(Range<u64>, Entry, u64)>() * self.replaced.len()
            + 2 * size_of::<u64>() * self.sampled.len()
    }
}
