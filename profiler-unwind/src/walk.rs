//! One step of a user stack's walk. The caller supplies the loop and the process.

use bytemuck::{Pod, Zeroable};

use crate::arch::{Cfa, Cursor, Rule};
use crate::frame::CodeWord;
use crate::memory::Memory;
use crate::stop::Stop;

pub const MAX_FRAMES: u32 = 1024;
/// The words that one stack may take.
pub const MAX_WORDS: usize = 8192;
/// No walk takes more steps than this.
pub const MAX_STEPS: u32 = 2 * MAX_WORDS as u32;

/// What is known about one code address.
#[derive(Clone, Copy, Debug)]
pub struct Code {
    pub word: CodeWord,
    /// `None` if the binary's table could not be made or kept.
    pub rule: Option<Rule>,
}

/// What a walk needs from its surroundings: the kernel, the agent or a test.
pub trait Process: Memory {
    fn code_at(&mut self, address: u64) -> Result<Code, Stop>;

    /// Adds a word to the stack, or fails with [`Stop::Truncated`].
    fn push(&mut self, word: u64) -> Result<(), Stop>;
}

/// A walk in progress. A step that fails with [`Stop::Handover`] changes nothing, so another
/// party can go on from a copy of this.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Walk {
    pub cursor: Cursor,
    /// The stack pointer with which the process started; no frame lies above it.
    pub initial_sp: u64,
    pub frames: u32,
    /// Not zero once a frame means something only inside this process.
    pub private: u32,
}

impl Walk {
    /// Starts over from the registers in `self.cursor`.
    #[inline(always)]
    pub fn restart(&mut self, initial_sp: u64) {
        self.initial_sp = initial_sp;
        self.frames = 0;
        self.private = 0;
    }

    /// Pushes the current frame and moves to its caller.
    #[inline(always)]
    pub fn step(&mut self, process: &mut impl Process) -> Result<(), Stop> {
        let Code { mut word, rule } = process.code_at(self.cursor.code_address())?;
        if self.frames >= MAX_FRAMES {
            return Err(Stop::Truncated);
        }
        if !self.cursor.is_interrupted() && rule.is_some_and(|rule| rule.cfa() == Cfa::Signal) {
            // No call precedes the signal trampoline: the handler returns to its first byte.
            word.0 += 1;
        }
        process.push(word.0)?;
        self.frames += 1;
        self.private |= u32::from(word.is_anonymous());
        if self.cursor.sp() == self.initial_sp {
            return Err(Stop::Root);
        }
        self.cursor.unwind(rule.ok_or(Stop::NoTable)?, process)
    }
}
