//! LuaJIT: the Lua stack behind each frame of the VM or of a trace.
//!
//! Every entry from C makes one *C frame*, which holds a coroutine. The interpreter and all traces
//! run in that frame, and Lua calls add nothing to the native stack. So each C frame stands for the
//! part of its coroutine's stack that lies above the next link to C:
//!
//! ```text
//! native   main  lua_pcall  [C frame]        qsort  [C frame]  (trace)
//! Lua                       main chunk sort         compare    weight
//! ```
//!
//! `weight` is inlined into the trace, and exists only in the trace's snapshots.

#[cfg_attr(
    any(target_arch = "aarch64", bpf_target_arch = "aarch64"),
    path = "aarch64.rs"
)]
#[cfg_attr(
    any(target_arch = "x86_64", bpf_target_arch = "x86_64"),
    path = "x86_64.rs"
)]
mod arch;
mod calls;
mod entry;
mod snapshot;
mod stack;
#[cfg(test)]
mod tests;
mod trace;

use bytemuck::{Pod, Zeroable};

pub use self::arch::{C_FRAME_BYTES, number_store};
pub use self::calls::{Name, STRING_CHUNK, kind};
use super::{Next, Runtime, Visit};
use crate::stop::Stop;
use crate::walk::Process;

pub struct LuaJit;

/// What the agent has found out about each instruction of the VM. The *base* is that of the
/// innermost Lua frame.
pub mod mark {
    /// Anonymous memory: a trace, a stub, or the code of some other JIT.
    pub const GENERATED: u8 = 0;
    /// The base is in its register.
    pub const RUNNING: u8 = 1;
    /// The same, and the next bytecode is being fetched.
    pub const FETCHING: u8 = 2;
    /// The same, for a new frame whose link is not stored yet.
    pub const CALLING: u8 = 3;
    /// The same, but the stack pointer is not at the C frame.
    pub const SHIFTED: u8 = 4;
    /// The base is in the register that keeps it across a short call.
    pub const KEPT: u8 = 5;
    /// The base is in the coroutine.
    pub const SAVED: u8 = 6;
    /// The handler of a trace's side exits.
    pub const EXIT: u8 = 7;
    /// The C frame's last function has returned, and its caller's base is in the pc's register.
    pub const RETURNED: u8 = 8;
    /// An FFI callback's arguments or its result are being converted.
    pub const CALLBACK: u8 = 9;
    /// The base is in the register that keeps it while the next frame's is worked out.
    pub const PREVIOUS: u8 = 10;
    /// Results are being copied over a frame. Its place is in a register, and its link in the pc's.
    pub const RETURNING: u8 = 11;
    /// The base is nowhere to be found.
    pub const BETWEEN: u8 = 12;
    /// Plus the words of the C frame that are there: code that stands for no Lua frame.
    pub const OUTSIDE: u8 = 16;
}

/// Offsets from `global_State`, which differ between releases and forks.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// `vmstate`: a trace's number, or negative.
    pub state: u64,
    /// `cur_L`
    pub current: u64,
    /// `jit_base`
    pub trace_base: u64,
    /// `jit_State.trace`
    pub traces: u64,
    /// `GG_State.dispatch`
    pub dispatch: u64,
    /// No offset: see [`number_store`].
    pub number_store: u64,
    /// No offset: the relative address of `lj_vm_ffi_callback`.
    pub callback: u64,
}

/// What the next step does, once [`calls::Calls`] has nothing to do.
mod phase {
    pub const FIND: u64 = 0;
    pub const OPEN: u64 = 1;
    pub const TOP: u64 = 2;
    pub const FRAME: u64 = 3;
    pub const LINK: u64 = 4;
    pub const CLOSE: u64 = 5;
    pub const NUMBER: u64 = 6;
    pub const TRACE: u64 = 7;
    pub const SEARCH: u64 = 8;
    pub const SNAPSHOT: u64 = 9;
    pub const COMPARE: u64 = 10;
    pub const INLINED: u64 = 11;
    pub const FOREIGN: u64 = 12;
    pub const GAP: u64 = 13;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct State {
    phase: u64,
    entry: entry::Entry,
    stack: stack::Stack,
    trace: trace::Trace,
    snapshot: snapshot::Snapshot,
    calls: calls::Calls,
}

impl Runtime for LuaJit {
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
        if visit.site.steps == 0 {
            return state.arrive(visit);
        }
        match state.advance(layout, visit) {
            // The frame's own rule is not true, and nothing can take its place.
            Err(Stop::RuntimeUnreadable) if state.entry.frame != visit.cursor.sp() => {
                Ok(Next::End(Stop::RuntimeUnreadable))
            }
            next => next,
        }
    }
}

impl State {
    #[inline(always)]
    fn advance(&mut self, layout: &Layout, visit: &mut Visit<impl Process>) -> Result<Next, Stop> {
        if !self.calls.is_idle() {
            return self.calls.step(visit).map(|()| Next::Again);
        }
        self.phase = match self.phase {
            phase::FIND => self.entry.find(visit),
            phase::OPEN => self.open(visit)?,
            phase::TOP => self.stack.top(visit)?,
            phase::FRAME => self.stack.frame(&mut self.calls, visit)?,
            phase::LINK => self.stack.link(&mut self.calls, visit)?,
            phase::NUMBER => self.read_number(layout, visit)?,
            phase::TRACE => self.read_trace(layout, visit),
            phase::SEARCH => self.trace.search(layout, visit),
            phase::SNAPSHOT => self.find_snapshot(visit)?,
            phase::COMPARE => self.snapshot.compare(visit)?,
            phase::INLINED => self.read_inlined(visit)?,
            phase::GAP => self.entry.guess(layout, visit),
            phase::CLOSE => return self.close(visit),
            _ => return Ok(self.leave_foreign(layout, visit)),
        };
        Ok(Next::Again)
    }
}
