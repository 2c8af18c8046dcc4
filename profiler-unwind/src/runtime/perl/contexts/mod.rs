//! Walks down the contexts of each of an interpreter's stacks, and pushes a frame for each call.
//!
//! A context holds its caller's statement, so a frame's place comes from the context above its own:
//!
//! ```text
//! stack   context   caller's statement   frame
//!         (PL_curcop: line 3)
//! sort    sub b     line 8               b, line 3
//!         block     line 7               (sort block), line 8
//! main    loop      line 6
//!         sub a     line 12              a, line 7
//!                                        (main), line 12
//! ```
//!
//! A sample may come while a context is half made or half undone. That can only be the top one.

mod frame;

use bytemuck::{Pod, Zeroable};

use super::names::{self, Sub};
use super::ops::Op;
use super::texts::Texts;
use super::{Layout, Words, flag, kind, load};
use crate::opaque;
use crate::runtime::{Next, Visit};
use crate::stop::Stop;
use crate::walk::{MAX_FRAMES, Process};

const CXT_NULL: u8 = 0;
const CXT_SUB: u8 = 9;
const CXT_FORMAT: u8 = 10;
const CXT_EVAL: u8 = 11;
const CXT_DEFER: u8 = 13;
const CXP_SUB_RE: u8 = 0x40;
const CXP_SUB_RE_FAKE: u8 = 0x80;
const CXP_REAL: u8 = 0x20;
const CXP_EVALBLOCK: u8 = 0x40;

/// `Iop` in an interpreter.
const OP_AT: u64 = 8;

/// From `blk_eval.old_namesv` to `blk_eval.cv`.
const EVAL_CODE_AT: u8 = 24;

const MAX_CONTEXTS: u32 = 8 * MAX_FRAMES;

/// The start of `PERL_SI`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Stack {
    values: u64,
    contexts: u64,
    previous: u64,
    next: u64,
    /// The index of the context that has been read last, once the walk is on this stack.
    index: i32,
    room: i32,
    /// The index of the innermost call, in the versions that keep it.
    top_call: i32,
    unused: i32,
}

/// A statement, and the op in it that runs or that a call returns to.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Place {
    statement: u64,
    op: u64,
}

/// The frame that has been pushed last.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Pushed {
    /// Its `CV`, if another call of that at the same place is the same frame. Otherwise 0.
    code: u64,
    place: Place,
    small: u64,
}

/// What the next step does.
mod phase {
    pub const START: u32 = 0;
    pub const STACK: u32 = 1;
    pub const CONTEXT: u32 = 2;
    pub const CODE: u32 = 3;
    pub const OWNER: u32 = 4;
    pub const NAME: u32 = 5;
    pub const PACKAGE: u32 = 6;
    pub const PLACE: u32 = 7;
    pub const TEXT: u32 = 8;
    pub const PUSH: u32 = 9;
    pub const DONE: u32 = 10;
}

/// What the walk has passed.
mod passed {
    pub const CONTEXT: u32 = 1;
    pub const FRAME: u32 = 2;
    pub const FRAME_ON_THIS_STACK: u32 = 4;
    /// A file or an `eval`. Its compiler has overwritten the place of any that it has interrupted.
    pub const SOURCE: u32 = 8;
    /// The last frame is a `BEGIN` block.
    pub const BEGIN: u32 = 16;
    /// The last context is the top one, and may still have an earlier call's caller.
    pub const TOP: u32 = 32;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Contexts {
    phase: u32,
    passed: u32,
    /// How many contexts and stacks have been read, and whether the last was the top one.
    count: u32,
    is_top: u32,
    interpreter: u64,
    stack: Stack,
    context: [u64; 16],
    /// Of the frame in the making: its place and its caller's.
    place: Place,
    caller: Place,
    small: u64,
    words: Words,
    /// Its `CV` and stash, if it is a sub.
    code: u64,
    stash: u64,
    last: Pushed,
    sub: Sub,
    op: Op,
    texts: Texts,
}

impl Contexts {
    #[inline(always)]
    pub fn start(&mut self, interpreter: u64) {
        (self.phase, self.passed, self.count) = (phase::START, 0, 0);
        (self.interpreter, self.last.code) = (interpreter, 0);
    }

    #[inline(always)]
    pub fn step(&mut self, layout: &Layout, visit: &mut Visit<impl Process>) -> Result<Next, Stop> {
        self.phase = match self.phase {
            phase::START => self.read_variables(layout, visit)?,
            phase::STACK => self.read_stack(visit)?,
            phase::CONTEXT => self.read_context(layout, visit)?,
            phase::CODE => match self.read_code(layout, visit) {
                Err(_) if self.is_top != 0 => phase::CONTEXT,
                next => next?,
            },
            phase::OWNER => self.check_owner(layout, visit),
            phase::NAME => {
                [self.texts.addresses[0], self.stash] = self.sub.name(visit)?;
                phase::PACKAGE
            }
            phase::PACKAGE => {
                self.texts.addresses[1] = names::package(self.stash, layout, visit)?;
                phase::PLACE
            }
            phase::PLACE => self.read_place(visit)?,
            phase::TEXT => {
                self.texts.advance(visit)?;
                phase::TEXT + u32::from(self.texts.are_measured())
            }
            phase::PUSH => self.push(visit)?,
            _ => return Ok(Next::Dispatch),
        };
        Ok(Next::Again)
    }

    #[inline(always)]
    fn has_passed(&self, what: u32) -> bool {
        self.passed & what != 0
    }

    #[inline(always)]
    fn kind(&self) -> u64 {
        self.small & kind::MASK
    }

    #[inline(always)]
    fn member(&self, offset: u8) -> u64 {
        self.context[opaque(usize::from(offset) / 8) & 15]
    }

    #[inline(always)]
    fn read_variables(
        &mut self,
        layout: &Layout,
        visit: &Visit<impl Process>,
    ) -> Result<u32, Stop> {
        self.place.op = visit.field(self.interpreter, OP_AT)?;
        self.place.statement = visit.field(self.interpreter, layout.statement)?;
        self.stack.previous = visit.field(self.interpreter, layout.stack)?;
        Ok(phase::STACK)
    }

    #[inline(always)]
    fn read_stack(&mut self, visit: &Visit<impl Process>) -> Result<u32, Stop> {
        self.passed &= !passed::FRAME_ON_THIS_STACK;
        if self.stack.previous == 0 {
            self.open(kind::MAIN);
            return Ok(phase::PLACE);
        }
        load(self.stack.previous, &mut self.stack, visit)?;
        self.stack.index = self.stack.index.wrapping_add(1);
        Ok(phase::CONTEXT)
    }

    /// Starts on a frame.
    #[inline(always)]
    fn open(&mut self, small: u64) {
        self.small = small | (u64::from(!self.has_passed(passed::FRAME)) * flag::RUNNING);
    }

    #[inline(always)]
    fn read_context(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<u32, Stop> {
        let offsets = &layout.offsets;
        self.count += 1;
        if self.count > MAX_CONTEXTS {
            return Err(Stop::Truncated);
        }
        self.is_top = u32::from(!self.has_passed(passed::CONTEXT));
        self.passed |= passed::CONTEXT;
        if self.stack.index <= 0 {
            return Ok(phase::STACK);
        }
        self.stack.index -= 1;
        let size = opaque(offsets.context_size.into()) & 127;
        let at = (self.stack.contexts).wrapping_add(self.stack.index as u64 * size as u64);
        let place = &mut bytemuck::bytes_of_mut(&mut self.context)[..size];
        if !visit.process.read_bytes(at, place) {
            // A new context may be about to touch a new page.
            let next = (self.is_top != 0).then_some(phase::CONTEXT);
            return next.ok_or(Stop::RuntimeUnreadable);
        }
        let tag = self.context[0] as u8;
        let (kind, is_block) = match tag & 15 {
            CXT_NULL if self.stack.index == 0 => (kind::SORT_BLOCK, true),
            CXT_DEFER => (kind::DEFER_BLOCK, true),
            CXT_SUB if tag & CXP_SUB_RE_FAKE != 0 => (kind::REGEX_BLOCK, true),
            CXT_SUB | CXT_FORMAT => (kind::SUB, tag & CXP_SUB_RE != 0),
            CXT_EVAL if tag & CXP_EVALBLOCK != 0 => return Ok(phase::CONTEXT),
            CXT_EVAL if tag & CXP_REAL != 0 => (kind::EVAL, false),
            CXT_EVAL => (kind::FILE, false),
            _ => return Ok(phase::CONTEXT),
        };
        let has_tail = is_block & self.has_passed(passed::FRAME_ON_THIS_STACK);
        self.open(kind | (u64::from(has_tail) * flag::TAIL));
        self.caller.statement = self.member(offsets.caller);
        Ok(phase::CODE)
    }

    #[inline(always)]
    fn read_code(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<u32, Stop> {
        let (offsets, kind) = (&layout.offsets, self.kind());
        if kind >= kind::SORT_BLOCK {
            (self.small, self.caller.op) = (self.small | flag::ENTRY, 0);
            return Ok(phase::PLACE);
        }
        self.caller.op = self.member(offsets.return_op);
        self.small |= u64::from(self.caller.op == 0) * flag::ENTRY;
        self.code = self.member(offsets.sub);
        let is_unlisted = offsets.has_top_call != 0 && self.stack.index > self.stack.top_call;
        if (self.is_top != 0 && is_unlisted) || (kind == kind::SUB && self.code == 0) {
            // Either its call has ended, or it is what an earlier call has left in this place.
            if self.is_top == 0 || self.is_leaving(layout, visit) {
                return Ok(self.pass_over());
            }
            return Ok(phase::CONTEXT);
        }
        if kind != kind::SUB {
            if self.is_top != 0 && !self.has_code(layout, visit) {
                // Freeing the code of an `eval` clears the current statement.
                return Ok(match self.place.statement {
                    0 => self.pass_over(),
                    _ => phase::CONTEXT,
                });
            }
            if kind == kind::FILE {
                self.texts.addresses[0] = names::string(self.member(offsets.required), visit)?;
            }
            return Ok(phase::PLACE);
        }
        let Place { statement, op } = self.place;
        if (self.code, statement, op)
            == (
                self.last.code,
                self.last.place.statement,
                self.last.place.op,
            )
        {
            // Recursion is what makes a stack deep.
            self.small = self.last.small & !flag::ENTRY | self.small & flag::ENTRY;
            return Ok(phase::PUSH);
        }
        self.sub.load(self.code, visit)?;
        Ok(phase::OWNER)
    }

    /// Whether the context of a file or an `eval` has started on its text, and has not ended.
    #[inline(always)]
    fn has_code(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> bool {
        let code = self.member(layout.offsets.required.wrapping_add(EVAL_CODE_AT));
        self.place.statement != self.caller.statement
            && self.sub.load(code, visit).is_ok()
            && self.sub.runs_once()
    }

    #[inline(always)]
    fn is_leaving(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> bool {
        let [a, b, c] = layout.opcodes.leaving;
        let is_read = load(self.place.op, &mut self.op, visit).is_ok();
        let code = self.op.code();
        !is_read | (code == a) | (code == b) | (code == c)
    }

    /// Goes on with the caller, and leaves this context out.
    #[inline(always)]
    fn pass_over(&mut self) -> u32 {
        self.place = self.caller;
        self.passed &= !passed::TOP;
        self.passed |= passed::FRAME | (self.is_top * passed::TOP);
        phase::CONTEXT
    }
}
