//! A coroutine's stack. Below each frame's base lie its function and a link to its caller.

use bytemuck::{Pod, Zeroable};

use super::arch::{self, POINTER_BITS};
use super::calls::Calls;
use super::{mark, phase};
use crate::runtime::Visit;
use crate::stop::Stop;
use crate::walk::Process;

const FUNCTION_TYPE: u8 = 8;
const FUNCTION_TAG: i64 = !(FUNCTION_TYPE as i64);
/// `GCfunc.gct`, which `ffid` follows.
const TYPE_AT: u64 = 9;
/// `GCfunc.pc`
const BYTECODE_AT: u64 = 32;
const FRAME_BYTES: u64 = 16;
/// The continuation of an FFI callback.
const CALLBACK: u64 = 1;

/// A link's low bits. Without the lowest two it is a return pc, and otherwise a distance.
pub(super) mod link {
    pub const KIND: u64 = 7;
    pub const NOT_LUA: u64 = 3;
    pub const CONTINUATION: u64 = 2;
    pub const VARARG: u64 = 3;
    pub const PCALL: u64 = 6;
    pub const PCALL_IN_HOOK: u64 = 7;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Stack {
    pub base: u64,
    /// Just after the frame's current bytecode. It need not lie in the function.
    pub pc: u64,
    pub link: u64,
    /// Not zero if `pc` is a callee's link, and so has to lie in the function.
    is_pc_sure: u64,
    coroutine: u64,
    /// The base of an empty stack.
    bottom: u64,
}

#[inline(always)]
const fn pointer(value: u64) -> u64 {
    value & ((1 << POINTER_BITS) - 1)
}

impl Stack {
    #[inline(always)]
    pub fn start(&mut self, coroutine: u64, slots: u64) {
        (self.coroutine, self.bottom) = (coroutine, slots.wrapping_add(FRAME_BYTES));
        (self.pc, self.is_pc_sure) = (0, 0);
    }

    #[inline(always)]
    pub fn is_used_up(&self) -> bool {
        self.base == self.bottom
    }

    /// The function and the link.
    #[inline(always)]
    pub fn read(&self, visit: &Visit<impl Process>) -> Result<[u64; 2], Stop> {
        if self.base <= self.bottom {
            return Err(Stop::RuntimeUnreadable);
        }
        visit.read(self.base.wrapping_sub(FRAME_BYTES))
    }

    /// The interpreter's innermost frame may be half made, or its results may have overwritten it.
    /// Then the pc's register holds its link, and the time goes to its caller.
    #[inline(always)]
    pub fn top(&mut self, visit: &Visit<impl Process>) -> Result<u64, Stop> {
        let mark = visit.site.mark as u8;
        if mark == mark::FETCHING {
            self.pc = self.pc.wrapping_add(4);
            return Ok(phase::FRAME);
        }
        self.link = self.pc;
        if matches!(mark, mark::CALLING | mark::RETURNING) {
            return Ok(phase::LINK);
        }
        let new_base = self.base.wrapping_add(self.pc & !link::KIND);
        if self.pc & link::NOT_LUA != 0 && arch::is_new_base(new_base, visit.cursor) {
            self.base = new_base;
            return Ok(phase::LINK);
        }
        let [function, link] = self.read(visit)?;
        if link == 0 || link != pointer(link) {
            return Ok(phase::LINK);
        }
        self.link = link;
        if function as i64 >> POINTER_BITS != FUNCTION_TAG {
            return Ok(phase::LINK);
        }
        let [_, builtin]: [u8; 2] = visit.field(pointer(function), TYPE_AT)?;
        Ok(match builtin == 0 && link == self.pc {
            true => phase::LINK,
            false => phase::FRAME,
        })
    }

    #[inline(always)]
    pub fn frame(&mut self, calls: &mut Calls, visit: &Visit<impl Process>) -> Result<u64, Stop> {
        let [function, link] = self.read(visit)?;
        let function = pointer(function);
        self.link = link;
        // An error in a call leaves the coroutine where the function would be.
        if function == self.coroutine {
            return Ok(phase::LINK);
        }
        match visit.field::<[u8; 2]>(function, TYPE_AT)? {
            [FUNCTION_TYPE, 0] => {
                let bytecode = visit.field(function, BYTECODE_AT)?;
                calls.add(bytecode, self.pc, self.is_pc_sure);
            }
            [FUNCTION_TYPE, _] if self.is_pc_sure == 0 => calls.add_builtin(),
            _ => return Err(Stop::RuntimeUnreadable),
        }
        Ok(phase::LINK)
    }

    /// Moves to the caller.
    #[inline(always)]
    pub fn link(&mut self, calls: &mut Calls, visit: &Visit<impl Process>) -> Result<u64, Stop> {
        let (link, callee) = (self.link, self.base);
        if link & link::NOT_LUA == 0 {
            let slot: u8 = visit.read(link.wrapping_sub(3))?;
            self.base = callee.wrapping_sub(8 * u64::from(slot) + FRAME_BYTES);
            (self.pc, self.is_pc_sure) = (link, 1);
            return Ok(phase::FRAME);
        }
        self.base = callee.wrapping_sub(link & !link::KIND);
        if self.base >= callee || self.base < self.bottom {
            return Err(Stop::RuntimeUnreadable);
        }
        (self.pc, self.is_pc_sure) = (0, 0);
        match link & link::KIND {
            link::PCALL | link::PCALL_IN_HOOK => return Ok(phase::FRAME),
            // Such a function has two frames, with its arguments between them.
            link::VARARG => {
                [_, self.link] = self.read(visit)?;
                return Ok(phase::LINK);
            }
            link::CONTINUATION => {
                let [continuation, pc] = visit.read(callee.wrapping_sub(2 * FRAME_BYTES))?;
                if continuation != CALLBACK {
                    self.pc = pc;
                    return Ok(phase::FRAME);
                }
            }
            _ => {}
        }
        calls.finish();
        Ok(phase::CLOSE)
    }

    /// Passes over an FFI callback's frame, if that is the innermost.
    #[inline(always)]
    pub fn drop_callback(&mut self, visit: &Visit<impl Process>) -> Result<(), Stop> {
        let link: u64 = visit.read(self.base.wrapping_sub(8))?;
        if link & link::KIND == link::CONTINUATION
            && visit.read::<u64>(self.base.wrapping_sub(2 * FRAME_BYTES))? == CALLBACK
        {
            self.base = self.base.wrapping_sub(link & !link::KIND);
        }
        Ok(())
    }
}
