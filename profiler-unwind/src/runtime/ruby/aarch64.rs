//! The native frames of compiled Ruby on arm64.
//!
//! YJIT's code makes a frame record where C enters it, and goes from method to method by jumps. So
//! the frame pointer leads to a return address in Ruby's own binary.

use bytemuck::{Pod, Zeroable};

use super::flag;
use super::layout::Layout;
use crate::arch::{FRAME_RECORD_BYTES, Register};
use crate::runtime::{Next, Visit};
use crate::stop::Stop;
use crate::walk::Process;

/// Compiled code keeps its control frame here.
const FRAME: Register = Register(19);
/// From the stack pointer to the record: three registers, and those that a stub has saved.
const MAX_HEIGHT: u64 = 512;
const USUAL_HEIGHT: u64 = 48;

/// Nothing has to be searched for.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Compiled;

impl Compiled {
    #[inline(always)]
    pub fn arrive(&mut self) {}

    /// `tag` is the address of the context's innermost tag.
    #[inline(always)]
    pub fn leave(
        &mut self,
        tag: u64,
        layout: &Layout,
        visit: &mut Visit<impl Process>,
    ) -> Result<Next, Stop> {
        let (cursor, sp) = (visit.cursor, visit.cursor.sp());
        let record = cursor.register(Register::FP, &*visit.process).unwrap_or(0);
        let height = record.wrapping_sub(sp);
        // A frame pointer beyond the tag is that of some caller.
        if sp <= tag && tag < record {
            return Ok(Next::End(Stop::NoFramePointer));
        } else if height > MAX_HEIGHT {
            return Ok(Next::Native);
        }
        let [fp, pc]: [u64; 2] = visit.read(record)?;
        let [start, size] = layout.code;
        let offset = cursor.unsigned(pc).wrapping_sub(visit.site.base);
        if offset.wrapping_sub(start) >= size {
            return Ok(Next::Native);
        } else if cursor.is_interrupted() && height < USUAL_HEIGHT {
            // On its way in or out, the record may be its caller's.
            return Ok(Next::End(Stop::BetweenFrames));
        }
        visit.push(flag::COMPILED, [])?;
        let sp = record.wrapping_add(FRAME_RECORD_BYTES);
        Ok(Next::Caller { pc, sp, fp })
    }
}

/// Whether interrupted code has made `frame` the current one, and has yet to fill it in.
#[inline(always)]
pub(super) fn is_half_made(frame: u64, layout: &Layout, visit: &Visit<impl Process>) -> bool {
    visit.cursor.innermost_register(FRAME) == frame.wrapping_add(layout.offsets.frame_bytes.into())
}
