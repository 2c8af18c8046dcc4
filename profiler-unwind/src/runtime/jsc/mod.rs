//! JavaScriptCore, the engine of WebKit and Bun.
//!
//! Every tier keeps the frame pointer, with the same header above it:
//!
//! ```text
//! caller's frame | return address | CodeBlock | callee | argument count, call site
//! ```
//!
//! A frame that has called JavaScript is whole. The innermost may be half made, and its call site
//! is that of some earlier call, so its position comes from the registers.

#[cfg_attr(
    any(target_arch = "aarch64", bpf_target_arch = "aarch64"),
    path = "aarch64.rs"
)]
#[cfg_attr(
    any(target_arch = "x86_64", bpf_target_arch = "x86_64"),
    path = "x86_64.rs"
)]
mod arch;
pub mod layout;
#[cfg(test)]
mod tests;

use bytemuck::{Pod, Zeroable};

use self::layout::{HOST_FUNCTION, Kind, Layout, Links, Position, cell, mark, type_of};
use super::{Next, Runtime, Visit};
use crate::arch::{Register, Rule};
use crate::mix;
use crate::stop::Stop;
use crate::walk::Process;

/// `JSFunction::m_executableOrRareData`, whose lowest bit says which it is.
const EXECUTABLE_IN_FUNCTION: u64 = 24;

pub struct Jsc;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    returns_to: u64,
    block: u64,
    callee: u64,
    arguments: u32,
    site: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct State {
    /// One of [`phase`].
    phase: u32,
    /// Not zero until a frame has been pushed.
    is_innermost: u32,
    header: Header,
    links: Links,
    position: Position,
}

mod phase {
    pub const CHECK: u32 = 0;
    pub const LOCATE: u32 = 1;
    pub const PUSH: u32 = 2;
}

/// Leaves the frame out. Its sample counts for the caller.
const LEAVE: Next = Next::Replace(Rule::FRAME_POINTER);

impl Runtime for Jsc {
    type Layout = Layout;
    type State = State;
    const HAS_JIT: bool = true;

    #[inline(always)]
    fn step(
        layout: &Layout,
        state: &mut State,
        visit: &mut Visit<impl Process>,
    ) -> Result<Next, Stop> {
        if visit.site.steps == 0 {
            return Ok(state.arrive(visit).unwrap_or(Next::Native));
        }
        match state.phase {
            phase::CHECK => state.check(layout, visit),
            phase::LOCATE => Ok(state.locate(layout, visit)),
            _ => state.push(layout, visit),
        }
    }
}

impl State {
    #[inline(always)]
    fn arrive(&mut self, visit: &Visit<impl Process>) -> Option<Next> {
        let (cursor, memory) = (visit.cursor, &*visit.process);
        self.is_innermost |= u32::from(visit.is_first);
        if cursor.is_interrupted()
            && let Some(rule) = arch::outside_frame(cursor.code_address(), memory)
        {
            return Some(Next::Replace(rule));
        }
        let fp = cursor.register(Register::FP, memory).ok()?;
        self.header = memory.read(fp.wrapping_add(8))?;
        self.position = Position::new(Kind::Site, self.header.site);
        self.phase = phase::CHECK;
        Some(Next::Again)
    }

    /// The callee's executable. It is 0 for that of a program or a module, which has none.
    #[inline(always)]
    fn executable(&self, layout: &Layout, visit: &Visit<impl Process>) -> Option<u64> {
        let (callee, memory) = (self.header.callee, &*visit.process);
        match (layout.offsets.function_type).wrapping_sub(type_of(callee, memory)?.into()) {
            0 => {}
            1 => return Some(0),
            _ => return None,
        }
        let link: u64 = memory.read(callee.wrapping_add(EXECUTABLE_IN_FUNCTION))?;
        match link & 1 {
            0 => Some(link),
            _ => memory.read((link - 1).wrapping_add(layout.offsets.rare_executable.into())),
        }
    }

    /// Whether C++ has called the frame's code directly, as it does a regular expression's. What
    /// lies above such a frame is no header.
    #[inline(always)]
    fn is_foreign(&self, layout: &Layout, visit: &Visit<impl Process>) -> bool {
        let offset = self.header.returns_to.wrapping_sub(visit.site.base);
        let lies_in = |[start, size]: [u64; 2]| offset.wrapping_sub(start) < size;
        (lies_in(layout.code) & !lies_in(layout.interpreter))
            && !arch::returns_to_entry(self.header.returns_to, &*visit.process)
    }

    #[inline(always)]
    fn check(&mut self, layout: &Layout, visit: &mut Visit<impl Process>) -> Result<Next, Stop> {
        let (block, is_innermost) = (self.header.block, self.is_innermost != 0);
        // WebAssembly's callees are tagged.
        if self.header.callee % 8 == 3 || (is_innermost && self.is_foreign(layout, visit)) {
            return Ok(Next::Native);
        } else if block == 0 {
            return self.push_host(layout, visit);
        } else if type_of(block, &*visit.process) != Some(cell::CODE_BLOCK) {
            return is_innermost.then_some(LEAVE).ok_or(Stop::RuntimeUnreadable);
        }
        self.links = visit.field(block, layout.offsets.links)?;
        self.phase = phase::PUSH;
        if is_innermost {
            // Until a call is linked, the block is whatever an earlier frame has left there.
            let executable = self.executable(layout, visit).unwrap_or(1);
            let is_own = match executable {
                0 => {
                    type_of(self.links.executable, &*visit.process)
                        != Some(cell::FUNCTION_EXECUTABLE)
                }
                _ => executable == self.links.executable,
            };
            if !is_own {
                return Ok(LEAVE);
            }
            self.phase = phase::LOCATE;
        }
        Ok(Next::Again)
    }

    #[inline(always)]
    fn push_host(
        &mut self,
        layout: &Layout,
        visit: &mut Visit<impl Process>,
    ) -> Result<Next, Stop> {
        let executable = self.executable(layout, visit).unwrap_or(0);
        if type_of(executable, &*visit.process) == Some(cell::NATIVE_EXECUTABLE) {
            let function: u64 = visit.field(executable, HOST_FUNCTION)?;
            visit.process.announce(mix(visit.thread.image, executable));
            visit.push(Position::new(Kind::Host, 0).0, [executable, function])?;
            self.is_innermost = 0;
        }
        Ok(LEAVE)
    }

    /// Finds the position of the innermost frame.
    #[inline(always)]
    fn locate(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Next {
        let (cursor, memory) = (visit.cursor, &*visit.process);
        self.phase = phase::PUSH;
        if cursor.is_interrupted() & (visit.site.mark != mark::RESUMING.into()) {
            self.position = Position::new(Kind::Unknown, 0);
        }
        if visit.site.mark == mark::JIT.into() {
            let Some(code) = layout.offsets.compiled(self.header.block, memory) else {
                return Next::Again;
            };
            let mut offset = cursor.code_address().wrapping_sub(code.start);
            // An inline cache has no frame.
            if offset >= code.size {
                let caller = arch::frameless_return(cursor, memory);
                offset = caller.wrapping_sub(code.start).wrapping_sub(1);
                offset |= u64::from(!cursor.is_interrupted()) << 63;
            }
            if offset < code.size {
                self.position = Position::new(Kind::Code, offset as u32);
            }
        } else if cursor.is_interrupted() & (visit.site.mark == mark::INTERPRETER.into()) {
            let offset = cursor.innermost_register(arch::OFFSET);
            let is_own = cursor.innermost_register(arch::INSTRUCTIONS) == self.links.instructions;
            if is_own & (offset >> 32 == 0) {
                self.position = Position::new(Kind::Site, offset as u32);
            }
        }
        Next::Again
    }

    #[inline(always)]
    fn push(&mut self, layout: &Layout, visit: &mut Visit<impl Process>) -> Result<Next, Stop> {
        let block = self.header.block;
        let stamp = layout.offsets.stamp(block, &self.links, &*visit.process);
        let stamp = stamp.ok_or(Stop::RuntimeUnreadable)?;
        // The agent has to read what is new while the code and its process are there.
        let place = mix(stamp, self.position.0);
        visit.process.announce(mix(visit.thread.image, place));
        visit.push(self.position.0, [block, stamp])?;
        self.is_innermost = 0;
        Ok(LEAVE)
    }
}
