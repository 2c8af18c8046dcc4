//! The scan of a process's stack.
//!
//! Frames have no sizes or links. Every term has a tag in its two low bits, and calls are placed so
//! that their return addresses have none:
//!
//! ```text
//! term, term, RETURN a, term, RETURN b, term, RETURN b, RETURN c, EXIT    gives a, b, c
//! ```
//!
//! Repeats count once, as in the machine's own backtraces: `lists:map/2` recurses for each element.
//!
//! A frame that has just been made holds what earlier calls have left, until its slots are set. So
//! each caller comes with its slot, and the agent drops those that lie inside such a frame.

use super::place::MAX_SLOT;
use super::{Outcome, State, phase};
use crate::runtime::{Next, Visit};
use crate::stop::Stop;
use crate::walk::Process;

/// A stack is cut after this many bytes.
const MAX_SCANNED_BYTES: u64 = 1 << 20;

#[inline(always)]
const fn is_term(word: u64) -> bool {
    word & 3 != 0
}

impl State {
    /// Passes over terms, and over repeats whose slots no longer matter.
    #[inline(always)]
    pub(super) fn skip(&mut self, visit: &Visit<impl Process>) -> Outcome {
        if self.at.wrapping_sub(self.frame) > MAX_SCANNED_BYTES {
            return Err(Stop::Truncated);
        }
        // The last words of a stack may be the last of a mapping.
        if !(visit.process).read_bytes(self.at, bytemuck::bytes_of_mut(&mut self.words)) {
            return self.then(phase::EXAMINE);
        }
        let repeat = match self.slot {
            MAX_SLOT => self.pending,
            _ => u64::MAX,
        };
        for &word in &self.words {
            if !is_term(word) && word != repeat {
                return self.then(phase::EXAMINE);
            }
            self.at = self.at.wrapping_add(8);
        }
        Ok(Next::Again)
    }

    /// Looks at one word.
    #[inline(always)]
    pub(super) fn examine(&mut self, visit: &Visit<impl Process>) -> Outcome {
        let word = (visit.process.read_stack(self.at)).filter(|_| self.at < self.end);
        let word = word.ok_or(Stop::RuntimeUnreadable)?;
        let next = self.at + 8;
        // With `+JPperf`, each return address has a frame pointer below it.
        let is_link = word == 0 || (self.at..self.end).contains(&word);
        if word == self.exit && self.pending == 0 {
            // Elsewhere, it is that of a stack which the collector is moving.
            (next == self.end)
                .then_some(())
                .ok_or(Stop::BetweenFrames)?;
            return self.begin_to_leave(visit);
        } else if self.has_innermost == 0 {
            // A call to shared code that will not look at the stack is placed anywhere.
            (self.at, self.frame) = (next, next);
            return self.seek(word.wrapping_sub(1));
        } else if is_term(word) || is_link {
            self.at = next;
        } else if self.pending == 0 || self.pending == word {
            self.slot = (self.at.wrapping_sub(self.frame) / 8).min(MAX_SLOT);
            (self.pending, self.at) = (word, next);
        } else {
            let caller = core::mem::take(&mut self.pending);
            return self.seek(caller - 1);
        }
        self.then(phase::SKIP)
    }
}
