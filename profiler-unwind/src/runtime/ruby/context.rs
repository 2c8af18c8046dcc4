//! Finds the execution context, `rb_execution_context_t`, whose native stack is being walked.
//!
//! Each fiber has one, and a thread-local has the current one. A switch of fibers sets that variable
//! some time before it changes stacks, so a context counts only if its innermost `rb_vm_tag`, which
//! is a local variable, lies on this stack. If not, the native frames are searched for one that does.

use bytemuck::{Pod, Zeroable};

use super::layout::Layout;
use crate::arch::Register;
use crate::runtime::Visit;
use crate::stop::Stop;
use crate::walk::Process;

/// How far above the visited frame the tag may be. Another fiber's is further than this, since a
/// VM stack of twice the size lies between.
const MAX_TAG_DISTANCE: u64 = 128 << 10;
const MAX_SEARCHED_BYTES: u64 = 4096;

/// The start of `rb_execution_context_t`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Context {
    stack: u64,
    stack_words: u64,
    /// The innermost control frame. Its callers follow it, up to the end of the VM stack.
    pub frame: u64,
    pub tag: u64,
}

impl Context {
    #[inline(always)]
    pub fn end(&self) -> u64 {
        self.stack.wrapping_add(self.stack_words.wrapping_mul(8))
    }

    #[inline(always)]
    fn is_sound(&self, layout: &Layout) -> bool {
        let used = self.end().wrapping_sub(self.frame);
        (self.stack <= self.frame && self.frame < self.end() && self.stack_words >> 32 == 0)
            && used.checked_rem(layout.offsets.frame_bytes.into()) == Some(0)
    }

    /// At a gap, the walk may be on any stack.
    #[inline(always)]
    fn runs_here(&self, visit: &Visit<impl Process>) -> bool {
        let leaf = visit.cursor.innermost_register(Register::SP);
        let reach = visit.cursor.sp().wrapping_add(MAX_TAG_DISTANCE);
        visit.site.is_gap() || (leaf <= self.tag && self.tag < reach)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Search {
    pub context: Context,
    /// The address to try next.
    candidate: u64,
    /// Where on the native stack the one after it is.
    slot: u64,
}

impl Search {
    /// Returns false for a thread that is not Ruby's.
    #[inline(always)]
    pub fn start(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<bool, Stop> {
        self.slot = visit.cursor.innermost_register(Register::SP);
        self.context.tag = 0;
        self.candidate = visit.thread_local(&layout.context, &layout.library)?;
        Ok(self.candidate != 0)
    }

    /// Tries one address, and returns whether `self.context` is the one.
    #[inline(always)]
    pub fn advance(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<bool, Stop> {
        let place = bytemuck::bytes_of_mut(&mut self.context);
        if visit.process.read_bytes(self.candidate, place)
            && self.context.is_sound(layout)
            && self.context.runs_here(visit)
        {
            return Ok(true);
        }
        let leaf = visit.cursor.innermost_register(Register::SP);
        if visit.site.is_gap() || self.slot.wrapping_sub(leaf) >= MAX_SEARCHED_BYTES {
            return Err(Stop::RuntimeUnreadable);
        }
        self.candidate = visit.read(self.slot)?;
        self.slot = self.slot.wrapping_add(8);
        Ok(false)
    }
}
