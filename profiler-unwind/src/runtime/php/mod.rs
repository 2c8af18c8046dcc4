//! PHP: the chain of `zend_execute_data`, JIT frames, and the bottom of a fiber's stack.
//!
//! The whole chain is pushed at the first visit. Nothing in a PHP frame tells which call of
//! `execute_ex` runs it, so the agent deals the frames out once it has the native stack.

#[cfg_attr(
    any(target_arch = "aarch64", bpf_target_arch = "aarch64"),
    path = "aarch64.rs"
)]
#[cfg_attr(
    any(target_arch = "x86_64", bpf_target_arch = "x86_64"),
    path = "x86_64.rs"
)]
mod arch;
mod chain;
mod compiled;
#[cfg(test)]
mod tests;

use bytemuck::{Pod, Zeroable};

pub use self::chain::{STRING_HASH_AT, text_keys};
pub use self::compiled::Compiled;
use super::{Next, Runtime, Visit};
use crate::arch::Rule;
use crate::stop::Stop;
use crate::thread_local::{CLibrary, ThreadLocal};
use crate::walk::Process;

pub struct Php;

/// How far the JIT's code may lie from its stubs.
const MAX_JIT_BYTES: u64 = 1 << 30;

pub mod mark {
    /// Anonymous memory: the code of OPcache's JIT, or of another, such as PCRE's.
    pub const JIT: u8 = 0;
    /// `execute_ex`.
    pub const LOOP: u8 = 1;
    /// `make_fcontext`, to which a fiber's first function would return.
    pub const FIBER_BOTTOM: u8 = 2;
}

/// The bits of a frame's `small`. Its words are its function's key, and its line under the
/// function's first line.
pub mod flag {
    /// The function is written in C, and has no file.
    pub const INTERNAL: u64 = 1;
    /// It was called from C.
    pub const ENTRY: u64 = 1 << 1;
    /// The top level of a file, which has no name.
    pub const CODE: u64 = 1 << 2;
    pub const METHOD: u64 = 1 << 3;
    pub const OUTERMOST: u64 = 1 << 4;
    /// A generator that waits in `yield from`. A run of these comes outermost first.
    pub const DELEGATING: u64 = 1 << 5;
    pub const DESTRUCTOR: u64 = 1 << 6;
    /// No PHP frame: JIT code that has taken over a frame of `execute_ex`.
    pub const JIT_LOOP: u64 = 1 << 7;
    pub const GENERATOR: u64 = 1 << 8;
    /// In place of a line, it has what [`Compiled`](super::Compiled) holds.
    pub const COMPILED: u64 = 1 << 9;
}

/// The members that move between versions.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Offsets {
    /// `zend_executor_globals.current_execute_data`
    pub current_frame: u16,
    /// `zend_executor_globals.current_fiber_context`
    pub current_fiber: u16,
    /// `zend_fiber_context.stack`
    pub fiber_stack: u16,
    /// From `zend_fiber.context` to `zend_fiber.caller`.
    pub fiber_caller: u16,
    /// `zend_op_array.opcodes`
    pub opcodes: u16,
    /// `zend_op_array.last`
    pub opcode_count: u16,
    /// `zend_op_array.filename`, which `line_start` and `line_end` follow.
    pub file: u16,
    /// `zend_generator.execute_data`
    pub generator_frame: u16,
    /// `zend_generator.node.parent`
    pub generator_delegate: u16,
    pub unused: [u16; 3],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// `executor_globals`, or in a thread-safe build the word that says where they lie in `block`.
    pub globals: u64,
    /// Where a library keeps their address, or 0. Its host may have a copy that takes their place.
    pub globals_slot: u64,
    /// A thread's own globals. `library` is unknown unless the build is thread-safe.
    pub block: ThreadLocal,
    pub library: CLibrary,
    /// `zend_flf_functions`, or 0 where every call has a frame.
    pub frameless: u64,
    /// The start and size of each function that calls `execute_ex`.
    pub entries: [[u64; 2]; 3],
    /// The rule of the body of `execute_ex`, by the stack pointer: JIT code may take the frame pointer.
    pub loop_rule: Rule,
    pub loop_size: u64,
    /// The rule of a stack that `jump_fcontext` has left.
    pub switch_rule: Rule,
    pub offsets: Offsets,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct State {
    chain: chain::Chain,
    globals: u64,
    /// The `zend_fiber_context` whose stack the walk is on, once it has left the first.
    fiber: u64,
}

impl Runtime for Php {
    type Layout = Layout;
    type State = State;
    const HAS_JIT: bool = true;
    const HAS_CHAIN: bool = true;

    #[inline(always)]
    fn step(
        layout: &Layout,
        state: &mut State,
        visit: &mut Visit<impl Process>,
    ) -> Result<Next, Stop> {
        if visit.is_first {
            state.fiber = 0;
            state.globals = find_globals(layout, visit)?;
            let frame = match state.globals {
                0 => 0,
                globals => visit.field(globals, layout.offsets.current_frame)?,
            };
            state.chain.start(frame);
            return Ok(Next::Again);
        }
        if !state.chain.is_done() {
            return state.chain.step(layout, visit).map(|()| Next::Again);
        }
        match visit.site.mark as u8 {
            mark::JIT => leave_jit(layout, visit),
            mark::FIBER_BOTTOM => leave_fiber(layout, state, visit),
            _ => Ok(Next::Dispatch),
        }
    }
}

/// Zero in a thread that has none, and so runs no PHP.
#[inline(always)]
fn find_globals(layout: &Layout, visit: &Visit<impl Process>) -> Result<u64, Stop> {
    let symbol = match layout.globals_slot {
        0 => visit.site.base.wrapping_add(layout.globals),
        slot => visit.field(visit.site.base, slot)?,
    };
    if layout.library.key_count == 0 {
        return Ok(symbol);
    }
    Ok(match visit.thread_local(&layout.block, &layout.library)? {
        0 => 0,
        block => block.wrapping_add(visit.read(symbol)?),
    })
}

/// OPcache's code has no frame of its own: `execute_ex` jumps to it. If that frame's return
/// address is not where it would be, this is some other code.
#[inline(always)]
fn is_loop_at(sp: u64, layout: &Layout, visit: &Visit<impl Process>) -> Result<bool, Stop> {
    let caller = visit.return_address(sp.wrapping_add(layout.loop_size), layout.loop_rule)?;
    let caller = caller.wrapping_sub(visit.site.base);
    let is_entry = |&[start, size]: &[u64; 2]| caller.wrapping_sub(start) < size;
    Ok(layout.entries.iter().any(is_entry))
}

#[inline(always)]
fn leave_jit(layout: &Layout, visit: &mut Visit<impl Process>) -> Result<Next, Stop> {
    let rule = layout.loop_rule;
    let mut sp = arch::loop_sp(layout.loop_size, rule, visit.cursor, &*visit.process);
    if is_loop_at(sp, layout, visit)? {
        visit.push(flag::JIT_LOOP, [])?;
        return Ok(Next::Switch { sp, rule });
    }
    // That code calls a few stubs, which lie in the same buffer.
    for _ in [(); arch::STUB_WORDS] {
        let caller: u64 = visit.read(sp)?;
        sp = sp.wrapping_add(8);
        let is_near = caller.abs_diff(visit.cursor.code_address()) < MAX_JIT_BYTES;
        if is_near && is_loop_at(sp, layout, visit)? {
            visit.push(flag::JIT_LOOP, [])?;
            return Ok(Next::Switch { sp, rule });
        }
    }
    Ok(Next::Native)
}

/// Goes on with the stack that started or resumed the fiber, as `debug_backtrace` does.
#[inline(always)]
fn leave_fiber(
    layout: &Layout,
    state: &mut State,
    visit: &mut Visit<impl Process>,
) -> Result<Next, Stop> {
    let offsets = &layout.offsets;
    if state.fiber == 0 {
        state.fiber = visit.field(state.globals, offsets.current_fiber)?;
    }
    // In the middle of a switch, the globals already speak of the other side.
    let [start, size]: [u64; 2] = visit.read(visit.field(state.fiber, offsets.fiber_stack)?)?;
    if visit.cursor.sp().wrapping_sub(start) > size {
        return Err(Stop::RuntimeUnreadable);
    }
    state.fiber = visit.field(state.fiber, offsets.fiber_caller)?;
    Ok(Next::Switch {
        sp: visit.read(state.fiber)?,
        rule: layout.switch_rule,
    })
}
