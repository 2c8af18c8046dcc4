//! Makes a frame of a call: finds its statement and its texts, and pushes it.

use super::{Contexts, Place, passed, phase};
use crate::runtime::Visit;
use crate::runtime::perl::ops::{self, FILE_AT};
use crate::runtime::perl::{Layout, flag, kind, load};
use crate::stop::Stop;
use crate::walk::Process;

/// What is left for a first line in a frame's `small`.
const MAX_FIRST_LINE: u32 = 1 << 25;
const UNREPEATABLE: u64 = flag::TAIL | flag::COMPILING | flag::RUNNING | flag::NO_LINE;

impl Contexts {
    /// The current statement is another sub's while a call starts, after `goto &sub`, and while
    /// `die` unwinds. The sub's first statement then gives its file.
    #[inline(always)]
    pub(super) fn check_owner(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> u32 {
        let (start, statement) = (self.sub.start, self.place.statement);
        let is_read = load(start, &mut self.op, visit).is_ok();
        let has_first_line = is_read && self.op.code() == layout.opcodes.next_state;
        let first_line = u64::from(has_first_line) * u64::from(self.op.line % MAX_FIRST_LINE);
        self.small |=
            first_line << flag::BITS | (u64::from(self.sub.is_lexical()) * flag::NO_PACKAGE);
        let is_innermost = !self.has_passed(passed::FRAME);
        if !(is_innermost | self.has_passed(passed::TOP)) || (is_read && !self.op.is_in_slab()) {
            return phase::NAME;
        }
        let own = ops::owner(start, &layout.offsets, visit);
        if own.is_ok() && own == ops::owner(statement, &layout.offsets, visit) {
            return phase::NAME;
        }
        if !has_first_line && is_innermost {
            return self.pass_over();
        }
        let is_starting =
            is_innermost & (statement == self.caller.statement || self.place.op == start);
        self.small |= u64::from(!is_starting) * flag::NO_LINE;
        (self.place.statement, self.place.op) = (start * u64::from(has_first_line), 0);
        phase::NAME
    }

    #[inline(always)]
    pub(super) fn read_place(&mut self, visit: &Visit<impl Process>) -> Result<u32, Stop> {
        let Place { statement, op } = self.place;
        (self.words.statement, self.words.op, self.words.line) = (0, 0, 0);
        let kind = self.kind();
        self.texts.addresses[0] *= u64::from((kind == kind::SUB) | (kind == kind::FILE));
        self.texts.addresses[1] *= u64::from(kind == kind::SUB);
        self.texts.addresses[2] = 0;
        self.texts.start();
        if statement == 0 {
            return Ok(phase::TEXT);
        }
        load(statement, &mut self.op, visit)?;
        if self.op.function == 0 {
            if kind == kind::MAIN {
                return Ok(phase::DONE);
            }
            self.small |= flag::COMPILING;
            if self.has_passed(passed::SOURCE) {
                // A `BEGIN` block stands where the compiler has stopped for it.
                self.place.statement =
                    u64::from(self.has_passed(passed::BEGIN)) * self.last.place.statement;
                (self.place.op, self.passed) = (0, self.passed & !passed::BEGIN);
                return Ok(phase::PLACE);
            }
        } else if op != 0 && kind != kind::EVAL {
            // The code of an `eval` is gone before the agent could read it.
            (self.words.statement, self.words.op) = (statement, op as u32);
        }
        self.words.line = self.op.line;
        self.texts.addresses[2] = visit.field(statement, FILE_AT)?;
        Ok(phase::TEXT)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, visit: &mut Visit<impl Process>) -> Result<u32, Stop> {
        self.texts.describe(visit);
        self.words.key = self.texts.key;
        visit.push(self.small, bytemuck::cast::<_, [u64; 3]>(self.words))?;
        let kind = self.kind();
        let is_begin = (kind == kind::SUB) & self.sub.runs_once();
        let is_source = (kind == kind::FILE) | (kind == kind::EVAL);
        self.passed = (self.passed & !passed::BEGIN) | passed::FRAME_ON_THIS_STACK;
        self.passed |=
            (u32::from(is_begin) * passed::BEGIN) | (u32::from(is_source) * passed::SOURCE);
        let is_repeatable = (kind == kind::SUB) & (self.small & UNREPEATABLE == 0);
        self.last.code = u64::from(is_repeatable) * self.code;
        (self.last.place, self.last.small) = (self.place, self.small);
        let next = self.pass_over();
        Ok(if kind == kind::MAIN {
            phase::DONE
        } else {
            next
        })
    }
}
