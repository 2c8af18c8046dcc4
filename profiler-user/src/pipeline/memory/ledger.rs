//! The [witnesses](profiler_unwind::resident) of one process, and the faults that brought them in.
//! It reads nothing itself.

use std::collections::BTreeMap;
use std::ops::Range;

use profiler_unwind::kernel::huge_page_bytes;
use profiler_unwind::resident::{BLOCK_SHIFT, Fault, Move, flag, losses, witness};

use super::report::Kind;
use crate::host;
use crate::host::time::SECOND;
use crate::process::resident::Page;

/// At this level a witness stands for a terabyte.
const ROUNDS: u64 = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Unchecked,
    /// It has been freed, or else its fault has not ended, or its move has not been read yet.
    Absent,
    /// The zero page, which takes no memory.
    Zero,
    Held(Kind),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub ticket: u64,
    pub state: State,
    /// The highest level that it has been through, and the highest that it would last at.
    level: u8,
    depth: u8,
    flags: u8,
    /// If it has been moved, it is no true witness, and the moved range ends this many pages on.
    moved: u32,
    /// A fault before this time has brought it back from swap. Zero if it was never seen there.
    swapped_until: u64,
}

impl Entry {
    pub fn bytes(&self) -> u64 {
        host::page_bytes() * self.pages()
    }

    fn pages(&self) -> u64 {
        1 << BLOCK_SHIFT << self.level
    }

    /// Whether this entry, at page `at`, already counts another page that may have been in swap.
    fn stands_for(&self, at: u64, page: u64) -> bool {
        let is_near = match self.moved {
            0 => at ^ page < self.pages(),
            // A move shifts the blocks, so the nearest entry may be in the next one.
            moved => {
                self.swapped_until > 0
                    && at.abs_diff(page) < 2 * self.pages()
                    && page < at + u64::from(moved)
            }
        };
        is_near && !matches!(self.state, State::Absent | State::Zero)
    }

    fn has(&self, flag: u32) -> bool {
        u32::from(self.flags) & flag != 0
    }

    fn file_kind(&self) -> Kind {
        match self.has(flag::SHARED) {
            true => Kind::Shared,
            false => Kind::File,
        }
    }

    /// What its fault alone tells. A write to a file's page may have made a copy.
    pub fn likely_kind(&self) -> Option<Kind> {
        match (self.has(flag::FILE), self.has(flag::WRITE)) {
            (false, is_write) => is_write.then_some(Kind::Anonymous),
            (true, is_write) => (!is_write || self.has(flag::SHARED)).then(|| self.file_kind()),
        }
    }

    fn update(&mut self, state: State, now: u64) {
        self.swapped_until = match state {
            State::Held(Kind::Swapped) => u64::MAX,
            // The fault that has brought it back may not have been read yet.
            State::Held(_) if self.swapped_until == u64::MAX => now + SECOND,
            State::Held(_) => self.swapped_until,
            _ => 0,
        };
        self.state = state;
    }

    fn state_of(&self, page: Page) -> State {
        let is_own = self.has(flag::WRITE | flag::FILE)
            || page.is(Page::EXCLUSIVE)
            || matches!(self.state, State::Held(_));
        match (page.is(Page::PRESENT), page.is(Page::FILE)) {
            (false, false) if page.is(Page::SWAPPED) => State::Held(Kind::Swapped),
            (false, _) => State::Absent,
            (true, true) if self.has(flag::FILE) => State::Held(self.file_kind()),
            (true, false) if is_own => State::Held(Kind::Anonymous),
            (true, _) => State::Zero,
        }
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    /// By page number.
    entries: BTreeMap<u64, Entry>,
    /// No entry has a lower level, or a higher one.
    lowest: u8,
    highest: u8,
    /// The level that keeps the entries few enough.
    floor: u8,
    last_move: [u64; 2],
}

impl Ledger {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn pages(&self) -> impl Iterator<Item = u64> {
        self.entries.keys().copied()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.entries.values()
    }

    /// `is_fork` says that pages without an entry may be the parent's.
    pub fn add(&mut self, fault: &Fault, is_fork: bool) {
        // The kernel no longer tells of the reuse of other blocks.
        self.thin(fault.level as u8);
        let level = self.floor.max(fault.level as u8);
        let shift = host::page_bytes().ilog2();
        let blocks = match fault.flags & flag::HUGE {
            0 => 1,
            _ => huge_page_bytes(shift.into()) >> shift >> BLOCK_SHIFT,
        };
        let first = fault.page >> BLOCK_SHIFT & !(blocks - 1);
        for block in first..first + blocks {
            let entry = Entry {
                ticket: fault.ticket,
                state: State::Unchecked,
                level,
                depth: (losses::<ROUNDS>(fault.key, block) | 1 << ROUNDS).trailing_zeros() as u8,
                flags: fault.flags as u8,
                moved: 0,
                swapped_until: 0,
            };
            let page = witness(fault.key, block);
            let may_be_swap_in = fault.resident[Kind::Swapped as usize] > 0;
            if entry.depth >= level && !(may_be_swap_in && self.is_counted(page)) {
                self.enter(page, entry, is_fork);
            }
        }
    }

    /// Whether a page has no entry, but is part of another's bytes. Only an entry tells a swap-in
    /// from new memory, so such a page cannot be given a new owner while any are in swap.
    fn is_counted(&self, page: u64) -> bool {
        let reach = 2 << BLOCK_SHIFT << self.highest;
        let mut near = self.entries.range(page.saturating_sub(reach)..page + reach);
        !self.entries.contains_key(&page) && near.any(|(&at, old)| old.stands_for(at, page))
    }

    fn enter(&mut self, page: u64, new: Entry, is_fork: bool) {
        let is_copy = new.has(flag::PRESENT);
        match self.entries.get_mut(&page) {
            Some(old) if new.ticket < old.swapped_until => {
                (old.state, old.swapped_until) = (State::Held(Kind::Anonymous), new.ticket);
                return;
            }
            // A page that is written again after `fork` is no new memory of the parent's.
            Some(old) if is_copy && old.has(flag::WRITE) => return,
            None if is_copy && !is_fork && !new.has(flag::FILE) => return,
            _ => {}
        }
        if !is_copy {
            // A fault inside a range that was moved shows that this part of it has been freed.
            let pages = new.pages();
            let group = page & !(pages - 1)..(page | (pages - 1)) + 1;
            let is_freed =
                |&at: &u64, old: &mut Entry| old.moved > 0 && page < at + u64::from(old.moved);
            self.entries.extract_if(group, is_freed).for_each(drop);
        }
        self.lowest = self.lowest.min(new.level);
        self.highest = self.highest.max(new.level);
        self.entries.insert(page, new);
    }

    pub fn follow(&mut self, change: &Move) {
        let page = host::page_bytes();
        let (from, to) = (change.from / page, change.to / page);
        let pages = change.old_size.min(change.new_size).div_ceil(page);
        let moved = self.take(from..from + pages);
        let is_repeat = std::mem::replace(&mut self.last_move, [from, to]) == [from, to];
        if is_repeat && moved.is_empty() {
            return;
        }
        self.take(to..to + change.new_size.div_ceil(page));
        for (at, mut entry) in moved {
            entry.moved = (from + pages - at).min(u32::MAX.into()) as u32;
            self.entries.insert(at - from + to, entry);
        }
    }

    fn take(&mut self, pages: Range<u64>) -> Vec<(u64, Entry)> {
        self.entries.extract_if(pages, |_, _| true).collect()
    }

    /// `pages` are those of [`Self::pages`]. Returns whether some are absent that may yet appear.
    pub fn check(&mut self, pages: &[Page], now: u64) -> bool {
        let (mut pages, mut is_unsettled) = (pages.iter(), false);
        self.entries.retain(|_, entry| {
            let state = pages.next().map_or(entry.state, |&it| entry.state_of(it));
            let was_absent = entry.state == State::Absent;
            entry.update(state, now);
            let is_gone = state == State::Absent && was_absent && entry.ticket + SECOND < now;
            is_unsettled |= state == State::Absent && !is_gone;
            !is_gone
        });
        is_unsettled
    }

    /// Goes up as many levels as it takes to have no more than `most` entries.
    pub fn shrink_to(&mut self, most: usize) {
        while self.entries.len() > most && self.lowest < ROUNDS as u8 {
            self.floor = self.lowest + 1;
            self.thin(self.floor);
        }
    }

    /// Lets later faults be seen in more detail again.
    pub fn relax(&mut self) {
        self.floor = self.floor.saturating_sub(1);
    }

    fn thin(&mut self, level: u8) {
        if level > self.lowest {
            (self.lowest, self.highest) = (level, self.highest.max(level));
            self.entries.retain(|_, entry| {
                entry.level = entry.level.max(level);
                entry.depth >= level
            });
        }
    }
}
