//! BEAM, the virtual machine of Erlang and Elixir.
//!
//! Its JIT keeps each Erlang process's frames on that process's own stack, and calls C on the
//! scheduler's. So a thread's stack has one frame of generated code, and the step puts the
//! running process's frames in its place. Leaf first:
//!
//! ```text
//! db_get_hash, ets_lookup_2, [ets:lookup/2, cart:price/1, shop:total/1], sched_thread_func, libc
//! ```
//!
//! A dirty scheduler runs no generated code. There the step is called at marked calls in its loop.

#[cfg_attr(
    any(target_arch = "aarch64", bpf_target_arch = "aarch64"),
    path = "aarch64.rs"
)]
#[cfg_attr(
    any(target_arch = "x86_64", bpf_target_arch = "x86_64"),
    path = "x86_64.rs"
)]
mod arch;
mod code;
mod entry;
pub mod place;
mod stack;
#[cfg(test)]
mod tests;

use bytemuck::{Pod, Zeroable};

use self::code::Search;
use super::{Next, Runtime, Visit};
use crate::stop::Stop;
use crate::thread_local::{CLibrary, ThreadLocal};
use crate::walk::Process;

pub struct Beam;

/// The mark of the calls with which a dirty scheduler works for a process.
pub const DIRTY_MARK: u8 = 1;

/// Addresses count from the site's `base`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// The thread's `ErtsSchedulerData`.
    pub scheduler: ThreadLocal,
    pub library: CLibrary,
    /// The three tables of modules' addresses, and the number of the one that is in use.
    pub ranges: u64,
    pub active_index: u64,
    /// Where `process_main` would return to.
    pub main_return: u64,
    /// From the stack pointer of that caller to its frame pointer, if it keeps one.
    pub main_frame_bytes: u16,
    pub offsets: Offsets,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Offsets {
    /// `ErtsSchedulerData.current_process`
    pub process: u16,
    /// `Process.stop`
    pub stack_top: u16,
    /// `Process.hend`
    pub stack_end: u16,
    /// `Process.i`
    pub next_instruction: u16,
    /// `Process.current`
    pub current_function: u16,
    /// `Export.info.mfa`
    pub exported_function: u16,
    /// `BeamCodeHeader.functions`
    pub functions: u16,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct State {
    /// One of [`phase`].
    phase: u32,
    /// Not zero once the innermost function has been pushed.
    has_innermost: u32,
    /// The `Process` that runs.
    process: u64,
    /// The scheduler's `ErtsSchedulerRegisters`. The stack for C grows down from there.
    registers: u64,
    /// The name of the BIF or NIF that runs, or zero.
    callee: u64,
    /// How far a search of the code or a stack has come, and where it ends.
    at: u64,
    end: u64,
    /// Where the process's stack began, until the innermost frame is known. Then that frame.
    frame: u64,
    /// The address that the process's first function returns to.
    exit: u64,
    /// A return address that waits for the end of its repeats, and the last one's slot.
    pending: u64,
    slot: u64,
    /// A return address that is not on the process's stack, or zero. If `pc` is in no function, the
    /// innermost one has made this call.
    link: u64,
    /// Not zero if the stack does not tell the innermost function in that case.
    is_off_stack: u64,
    /// The address whose function is sought.
    pc: u64,
    modules: Search,
    functions: Search,
    /// The header of the last module that was found, and its [`place::stamp`].
    module: u64,
    stamp: u64,
    words: [u64; 16],
}

mod phase {
    pub const SWITCH: u32 = 0;
    pub const CALLEE: u32 = 1;
    pub const OPEN: u32 = 2;
    pub const MODULE: u32 = 3;
    pub const HEADER: u32 = 4;
    pub const FUNCTION: u32 = 5;
    pub const MISSED: u32 = 6;
    pub const SKIP: u32 = 7;
    pub const EXAMINE: u32 = 8;
    pub const LEAVE: u32 = 9;
}

type Outcome = Result<Next, Stop>;

impl Runtime for Beam {
    type Layout = Layout;
    type State = State;
    const HAS_JIT: bool = true;

    #[inline(always)]
    fn step(layout: &Layout, state: &mut State, visit: &mut Visit<impl Process>) -> Outcome {
        if visit.site.steps == 0 {
            return state.arrive(layout, visit);
        }
        let outcome = match state.phase {
            phase::SWITCH | phase::CALLEE => state.look_back(layout, visit),
            phase::OPEN => state.open(layout, visit),
            phase::MODULE => state.find_module(visit),
            phase::HEADER => state.read_header(layout, visit),
            phase::FUNCTION => state.find_function(visit),
            phase::MISSED => state.push_callee(visit),
            phase::SKIP => state.skip(visit),
            phase::EXAMINE => state.examine(visit),
            _ => state.leave(layout, visit),
        };
        // No rule leads on from generated code.
        Ok(outcome.unwrap_or_else(Next::End))
    }
}

impl State {
    #[inline(always)]
    fn then(&mut self, phase: u32) -> Outcome {
        self.phase = phase;
        Ok(Next::Again)
    }
}
