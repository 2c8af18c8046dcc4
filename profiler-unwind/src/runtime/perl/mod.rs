//! Perl: the stacks of contexts that `caller` reads.
//!
//! An interpreter's frames are all pushed at the innermost call of its loop. No context tells which
//! call runs it, so the agent deals them out once it has the native stack.

mod contexts;
mod names;
pub mod ops;
#[cfg(test)]
mod tests;
mod texts;

use bytemuck::{Pod, Zeroable};

use self::contexts::Contexts;
pub use self::texts::{EVAL_FILE, text_keys};
use super::{Next, Runtime, Visit};
use crate::arch::Register;
use crate::stop::Stop;
use crate::thread_local::{CLibrary, ThreadLocal};
use crate::walk::Process;

pub struct Perl;

/// The marks on the loop's code.
pub mod mark {
    /// It runs the thread's current interpreter.
    pub const CURRENT: u8 = 1;
    /// It holds its interpreter in the register whose number is added to this.
    pub const HELD: u8 = 16;
}

/// What a frame is, in the low bits of its `small`.
pub mod kind {
    pub const MASK: u64 = 7;
    /// The top level of the program.
    pub const MAIN: u64 = 0;
    /// A sub or a format.
    pub const SUB: u64 = 1;
    /// The top level of a file that `require` or `do` runs.
    pub const FILE: u64 = 2;
    /// The text of an `eval`. An `eval` block is no frame.
    pub const EVAL: u64 = 3;
    pub const SORT_BLOCK: u64 = 4;
    pub const REGEX_BLOCK: u64 = 5;
    pub const DEFER_BLOCK: u64 = 6;
}

/// The next bits of `small`.
pub mod flag {
    /// It returns to C.
    pub const ENTRY: u64 = 1 << 3;
    /// A block whose callee is on the same stack of contexts. The last call in a block has no op to
    /// return to, so it looks like an [`ENTRY`].
    pub const TAIL: u64 = 1 << 4;
    pub const COMPILING: u64 = 1 << 5;
    /// Its [`Words::op`](super::Words::op) is the one that runs, and not one to return to.
    pub const RUNNING: u64 = 1 << 6;
    /// A lexical sub.
    pub const NO_PACKAGE: u64 = 1 << 7;
    /// Its statement stands in for one that is not known, and gives only the file.
    pub const NO_LINE: u64 = 1 << 8;
    /// Above the flags lies the line of a sub's first statement.
    pub const BITS: u32 = 9;
}

/// The words of a frame.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Words {
    /// Made from the function's name, package and file.
    pub key: u64,
    /// The statement's `COP`, or 0 if there is no more to learn from it.
    pub statement: u64,
    /// The low half of the address of an op in that statement.
    pub op: u32,
    pub line: u32,
}

/// What moves between versions.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Offsets {
    /// `sizeof(PERL_CONTEXT)`
    pub context_size: u8,
    /// `blk_oldcop`
    pub caller: u8,
    /// `blk_sub.retop`
    pub return_op: u8,
    /// `blk_sub.cv`
    pub sub: u8,
    /// `blk_eval.old_namesv`
    pub required: u8,
    /// Not zero if `PERL_SI` has `si_cxsubix`.
    pub has_top_call: u8,
    /// Not zero if a hash's `xpvhv_aux` follows its body, and not its buckets.
    pub has_aux_in_body: u8,
    /// To `opslab_head` from where `opslot_offset` counts, or zero if a slot points to the head.
    pub slab_head: i8,
}

/// The numbers of some ops.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Opcodes {
    pub next_state: u16,
    /// Those that end a call.
    pub leaving: [u16; 3],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// The thread's current interpreter.
    pub current: ThreadLocal,
    pub library: CLibrary,
    /// `Icurcop` and `Icurstackinfo` in an interpreter.
    pub statement: u32,
    pub stack: u32,
    pub offsets: Offsets,
    pub opcodes: Opcodes,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct State {
    /// The interpreter that is being listed, and the one before it.
    interpreters: [u64; 2],
    contexts: Contexts,
}

impl Runtime for Perl {
    type Layout = Layout;
    type State = State;
    const HAS_CHAIN: bool = true;

    #[inline(always)]
    fn step(
        layout: &Layout,
        state: &mut State,
        visit: &mut Visit<impl Process>,
    ) -> Result<Next, Stop> {
        if visit.site.steps != 0 {
            return state.contexts.step(layout, visit);
        }
        if visit.is_first {
            state.interpreters = [0; 2];
        }
        let (found, [last, earlier]) = (interpreter(layout, visit)?, state.interpreters);
        if found == last || (visit.site.is_gap() && !visit.is_first) {
            return Ok(Next::Dispatch);
        }
        // A new thread's interpreter runs `CLONE` under its parent's. With more turns than that, the
        // frames of the two could not be put in order.
        if earlier != 0 {
            return Err(Stop::RuntimeUnreadable);
        }
        state.interpreters = [found, last];
        state.contexts.start(found);
        Ok(Next::Again)
    }
}

/// Reads a struct into the state, since the stack has no room for it.
#[inline(always)]
fn load<T: Pod>(address: u64, place: &mut T, visit: &Visit<impl Process>) -> Result<(), Stop> {
    let is_read = (visit.process).read_bytes(address, bytemuck::bytes_of_mut(place));
    is_read.then_some(()).ok_or(Stop::RuntimeUnreadable)
}

/// The interpreter that a call of the loop runs, or 0.
#[inline(always)]
fn interpreter(layout: &Layout, visit: &Visit<impl Process>) -> Result<u64, Stop> {
    match (visit.site.mark as u8).wrapping_sub(mark::HELD) {
        number @ ..Register::COUNT => (visit.cursor).register(Register(number), &*visit.process),
        _ => visit.thread_local(&layout.current, &layout.library),
    }
}
