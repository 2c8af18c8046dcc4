//! The native frames of compiled Ruby on x86-64.
//!
//! YJIT's code pushes three registers where C enters it, and goes from method to method by jumps.
//! Its stubs push a few more. So the frame holds nothing but live values, and the first word that is
//! a return address in Ruby's own binary ends it:
//!
//! ```text
//! rsp -> (a stub's registers) rbx r12 r13 (rbp, with --yjit-perf) return address
//! ```

use bytemuck::{Pod, Zeroable};

use super::flag;
use super::layout::Layout;
use crate::arch::{Register, ends_in_call};
use crate::opaque;
use crate::runtime::{Next, Visit};
use crate::stop::Stop;
use crate::walk::Process;

/// Compiled code keeps its execution context and its control frame in these.
const CONTEXT: Register = Register(12);
const FRAME: Register = Register(13);
/// `rb_execution_context_t.cfp`
const FRAME_IN_CONTEXT: u64 = 16;

/// From the stack pointer to the CFA.
const USUAL_HEIGHT: u64 = 32;
const MAX_HEIGHT: u64 = 144;

/// A search for the end of one native frame.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Compiled {
    /// The last that was tried, or 0.
    height: u64,
}

impl Compiled {
    #[inline(always)]
    pub fn arrive(&mut self) {
        self.height = 0;
    }

    /// Tries one more height. `tag` is the address of the context's innermost tag.
    #[inline(always)]
    pub fn leave(
        &mut self,
        tag: u64,
        layout: &Layout,
        visit: &mut Visit<impl Process>,
    ) -> Result<Next, Stop> {
        let (cursor, sp) = (visit.cursor, visit.cursor.sp());
        self.height = match cursor.is_interrupted() {
            true => self.height + 8,
            false => (self.height + 16).max(USUAL_HEIGHT),
        };
        let fp = cursor.register(Register::RBP, &*visit.process).unwrap_or(0);
        if self.height > MAX_HEIGHT || (self.height == USUAL_HEIGHT + 24 && is_foreign(visit)) {
            // It is another compiler's. A frame pointer beyond the tag is that of some caller.
            let skips = sp <= tag && tag < fp;
            return Ok(match skips {
                true => Next::End(Stop::NoFramePointer),
                false => Next::Native,
            });
        }
        let cfa = sp.wrapping_add(self.height);
        let address: u64 = visit.read(cfa.wrapping_sub(8))?;
        let [start, size] = layout.code;
        if address.wrapping_sub(visit.site.base).wrapping_sub(start) >= size {
            return Ok(Next::Again);
        }
        // A forked process has not all the pages of the code that called it.
        let before = visit.process.read(address.wrapping_sub(8));
        if !before.map_or(self.height == USUAL_HEIGHT, ends_in_call) {
            return Ok(Next::Again);
        }
        let saved = visit.read(cfa.wrapping_sub(16)).unwrap_or(0);
        let fp = if fp == cfa.wrapping_sub(16) {
            saved
        } else {
            fp
        };
        visit.push(flag::COMPILED, [])?;
        let (pc, sp) = (address, cfa);
        Ok(Next::Caller { pc, sp, fp })
    }
}

/// Whether interrupted code has made `frame` the current one, and has yet to fill it in.
#[inline(always)]
pub(super) fn is_half_made(frame: u64, layout: &Layout, visit: &Visit<impl Process>) -> bool {
    // `mov [r13 + 16], rax` stores the sequence, and `mov [r12 + 16], r13` links a frame.
    const STORES_SEQUENCE: u32 = 0x1045_8949;
    const LINKS: u32 = 0x246c_894d;
    let own = visit.cursor.innermost_register(FRAME);
    if own == frame.wrapping_add(layout.offsets.frame_bytes.into()) {
        return true;
    }
    let (mut stores, mut links) = (0u64, 0u64);
    for word in (0..6).filter(|_| layout.offsets.links_early != 0) {
        let at = visit.cursor.code_address().wrapping_add(8 * word);
        let [low, high]: [u64; 2] = visit.read(at).unwrap_or_default();
        for place in 0..8 {
            let code = (low >> (8 * place) | high << (63 - 8 * place) << 1) as u32;
            // Branches would multiply the verifier's paths.
            let is = |known: u32| (opaque((code ^ known) as usize) as u64).wrapping_sub(1) >> 63;
            // Each is summed at once. Kept for later, they would fill the stack.
            let note =
                |all: u64, known| opaque((all | is(known) << (8 * word + place)) as usize) as u64;
            (stores, links) = (note(stores, STORES_SEQUENCE), note(links, LINKS));
        }
    }
    stores & links.wrapping_sub(1) & !links != 0
}

/// Whether the registers show that the code is not Ruby's. They do not, while it starts and ends.
#[inline(always)]
fn is_foreign(visit: &Visit<impl Process>) -> bool {
    let [context, frame] = [CONTEXT, FRAME].map(|it| visit.cursor.innermost_register(it));
    visit.cursor.is_interrupted() && visit.field(context, FRAME_IN_CONTEXT) != Ok(frame)
}
