//! A rule for every address, held as the places where it changes.

use std::ops::Range;

use profiler_unwind::arch::Rule;
use rustc_hash::FxHashMap;

use super::CompileError;

/// Six bytes each. The largest library that ships with rustc has a sixth of this.
const MAX_ROWS: usize = 8 << 20;

/// Covers the 4 GiB from `base`. The last row, if there is one, is [`Rule::NO_ROW`].
pub(crate) struct Rows {
    base: u64,
    starts: Vec<u32>,
    /// For each start, an index into `rules`.
    indices: Vec<u16>,
    rules: Vec<Rule>,
    index_of: FxHashMap<Rule, u16>,
}

const NO_ROW: u16 = 0;
const UNSUPPORTED: u16 = 1;

impl Rows {
    pub(super) fn new(base: u64) -> Self {
        let rules = vec![Rule::NO_ROW, Rule::UNSUPPORTED];
        Self {
            base,
            starts: Vec::new(),
            indices: Vec::new(),
            index_of: rules.iter().copied().zip(0..).collect(),
            rules,
        }
    }

    /// Gives a rule to a range. Ranges must ascend: any part below an earlier one's end is ignored.
    pub(crate) fn push(&mut self, range: Range<u64>, rule: Rule) -> Result<(), CompileError> {
        let last = self.starts.last().copied();
        let start = self.relative(range.start).max(last.unwrap_or(0));
        let end = self.relative(range.end);
        if start >= end || rule == Rule::NO_ROW {
            return Ok(());
        }
        if self.starts.len() >= MAX_ROWS {
            return Err(CompileError::TooLarge {
                what: "the number of unwind rows",
                limit: MAX_ROWS as u64,
            });
        }
        let index = self.intern(rule);
        if last == Some(start) {
            self.starts.pop();
            self.indices.pop();
        }
        if self.indices.last() != Some(&index) {
            self.starts.push(start);
            self.indices.push(index);
        }
        self.starts.push(end);
        self.indices.push(NO_ROW);
        Ok(())
    }

    /// Takes `other`'s rules where there are none yet, and returns how many bytes gained one.
    pub(super) fn fill(&mut self, other: Self) -> Result<u64, CompileError> {
        if other.starts.is_empty() {
            return Ok(0);
        }
        if self.starts.is_empty() {
            *self = other;
            return Ok(self.covered_bytes());
        }
        let mut merged = Self {
            rules: self.rules.clone(),
            index_of: self.index_of.clone(),
            ..Self::new(self.base)
        };
        let (mut copied, mut gained) = (0, 0);
        let theirs = other.within(other.extent());
        for (range, rule) in theirs.filter(|(_, rule)| *rule != Rule::NO_ROW) {
            for (gap, _) in self.within(range).filter(|(_, own)| *own == Rule::NO_ROW) {
                let before = self.count_up_to(gap.start);
                merged.copy(self, copied..before);
                (copied, gained) = (before, gained + gap.end - gap.start);
                merged.push(gap, rule)?;
            }
        }
        merged.copy(self, copied..self.starts.len());
        *self = merged;
        Ok(gained)
    }

    /// Appends a run of rows from a set that has the same rules at the same indices.
    fn copy(&mut self, from: &Self, rows: Range<usize>) {
        if !rows.is_empty() && self.starts.last() == from.starts.get(rows.start) {
            self.starts.pop();
            self.indices.pop();
        }
        self.starts.extend_from_slice(&from.starts[rows.clone()]);
        self.indices.extend_from_slice(&from.indices[rows]);
    }

    /// How many rows start at or below an address.
    fn count_up_to(&self, address: u64) -> usize {
        self.starts
            .partition_point(|&at| self.absolute(at) <= address)
    }

    /// Cuts a range where its rule changes. The pieces that have no rule are included.
    pub(super) fn within(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, Rule)> {
        let mut start = range.start;
        let mut next = self.count_up_to(start);
        std::iter::from_fn(move || {
            if start >= range.end {
                return None;
            }
            let index = next.checked_sub(1).map_or(NO_ROW, |row| self.indices[row]);
            let change = self.starts.get(next).map(|&at| self.absolute(at));
            let piece = start..change.map_or(range.end, |change| change.min(range.end));
            (start, next) = (piece.end, next + 1);
            Some((piece, self.rules[usize::from(index)]))
        })
    }

    #[cfg(any(test, target_arch = "x86_64"))]
    pub(super) fn at(&self, address: u64) -> Rule {
        let piece = self.within(address..address.saturating_add(1)).next();
        piece.map_or(Rule::NO_ROW, |(_, rule)| rule)
    }

    /// From the first address that has a rule to just past the last.
    pub(super) fn extent(&self) -> Range<u64> {
        let edge = |at: Option<&u32>| at.map_or(0, |&at| self.absolute(at));
        edge(self.starts.first())..edge(self.starts.last())
    }

    /// The distinct rules, [`Rule::NO_ROW`] and [`Rule::UNSUPPORTED`] first.
    pub(super) fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// Each place where the rule changes, with the new rule's index in [`Self::rules`].
    pub(super) fn changes(&self) -> impl Iterator<Item = (u64, usize)> {
        let rows = self.starts.iter().zip(&self.indices);
        rows.map(|(&at, &index)| (self.absolute(at), usize::from(index)))
    }

    fn covered_bytes(&self) -> u64 {
        let rows = self.starts.windows(2).zip(&self.indices);
        rows.filter(|(_, index)| **index != NO_ROW)
            .map(|(edges, _)| u64::from(edges[1] - edges[0]))
            .sum()
    }

    fn intern(&mut self, rule: Rule) -> u16 {
        if let Some(&index) = self.index_of.get(&rule) {
            return index;
        }
        let Ok(index) = u16::try_from(self.rules.len()) else {
            return UNSUPPORTED;
        };
        self.rules.push(rule);
        self.index_of.insert(rule, index);
        index
    }

    fn relative(&self, address: u64) -> u32 {
        u32::try_from(address.saturating_sub(self.base)).unwrap_or(u32::MAX)
    }

    fn absolute(&self, at: u32) -> u64 {
        self.base + u64::from(at)
    }
}
