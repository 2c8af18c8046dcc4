//! Ruby: the control frames of the running fiber, and the native frames of YJIT's code.
//!
//! All of a fiber's frames are pushed at the first visit. Each call of `vm_exec` runs some of them,
//! but a frame is pushed before that call and popped before it returns, so the two pair up only from
//! the root. The agent does that.

#[cfg_attr(
    any(target_arch = "aarch64", bpf_target_arch = "aarch64"),
    path = "aarch64.rs"
)]
#[cfg_attr(
    any(target_arch = "x86_64", bpf_target_arch = "x86_64"),
    path = "x86_64.rs"
)]
mod arch;
mod class;
mod context;
mod frames;
pub mod layout;
mod lines;
mod object;
#[cfg(test)]
mod tests;
mod texts;

use bytemuck::{Pod, Zeroable};

use self::arch::Compiled;
use self::context::Search;
use self::frames::Frames;
use self::layout::Layout;
pub use self::texts::{Absent, part, part_key};
use super::{Next, Runtime, Visit};
use crate::stop::Stop;
use crate::walk::Process;

pub struct Ruby;

pub mod mark {
    /// Anonymous memory: the code of Ruby's compilers, or of another.
    pub const JIT: u8 = 0;
    /// `vm_exec`, and the instructions that call a C method.
    pub const CALLER: u8 = 1;
    /// `coroutine_transfer`, which has no unwind information.
    pub const SWITCH: u8 = 2;
}

/// The bits of a frame's `small`. Its words are its function's key, its line under the function's
/// first line, and an [`Absent`].
pub mod flag {
    /// It has no file.
    pub const C_METHOD: u64 = 1;
    /// It is the first that a call of `vm_exec` runs.
    pub const ENTRY: u64 = 1 << 1;
    pub const HAS_CLASS: u64 = 1 << 2;
    /// The method is the class's own, not its instances'.
    pub const SINGLETON: u64 = 1 << 3;
    /// No Ruby frame: it stands for a native frame of compiled code.
    pub const COMPILED: u64 = 1 << 4;
}

mod phase {
    pub const SEARCH: u64 = 0;
    pub const FRAMES: u64 = 1;
    pub const NATIVE: u64 = 2;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct State {
    phase: u64,
    search: Search,
    frames: Frames,
    compiled: Compiled,
}

impl Runtime for Ruby {
    type Layout = Layout;
    type State = State;
    const HAS_JIT: bool = true;
    const HAS_CHAIN: bool = true;
    const UNPROTECTS_CODE: bool = true;
    /// Keys are made from content, so the workers of a server share their stacks.
    const PRIVATE: bool = false;

    #[inline(always)]
    fn step(
        layout: &Layout,
        state: &mut State,
        visit: &mut Visit<impl Process>,
    ) -> Result<Next, Stop> {
        if visit.site.steps == 0 {
            state.compiled.arrive();
        }
        if visit.is_first {
            let is_ours = state.search.start(layout, visit)?;
            state.phase = if is_ours {
                phase::SEARCH
            } else {
                phase::NATIVE
            };
            return Ok(Next::Again);
        }
        match state.phase {
            phase::SEARCH if state.search.advance(layout, visit)? => {
                state.frames.start(&state.search.context, layout, visit);
                state.phase = phase::FRAMES;
            }
            phase::SEARCH => {}
            phase::FRAMES if state.frames.is_done() => state.phase = phase::NATIVE,
            phase::FRAMES => state.frames.step(layout, visit)?,
            _ => return state.leave(layout, visit),
        }
        Ok(Next::Again)
    }
}

impl State {
    #[inline(always)]
    fn leave(&mut self, layout: &Layout, visit: &mut Visit<impl Process>) -> Result<Next, Stop> {
        match visit.site.mark as u8 {
            mark::JIT => self.compiled.leave(self.search.context.tag, layout, visit),
            mark::SWITCH if visit.site.end == 0 => Ok(Next::End(Stop::BetweenFrames)),
            mark::SWITCH => Ok(Next::Native),
            _ => Ok(Next::Dispatch),
        }
    }
}
