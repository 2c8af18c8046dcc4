//! The nodes of compiled code. One that starts a statement is a `COP`, and has its file and line.

use bytemuck::{Pod, Zeroable};

use super::Offsets;
use crate::runtime::Visit;
use crate::stop::Stop;
use crate::walk::Process;

/// `BASEOP`, and what follows it in a `COP` or a `UNOP`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Op {
    pub next: u64,
    /// Or the parent, after the last sibling.
    pub sibling: u64,
    /// Null only in `PL_compiling`, the statement that stands for the compiler's place.
    pub function: u64,
    /// In an op that the optimiser has nulled, the code that it had.
    pub target: u64,
    pub bits: u16,
    pub flags: u8,
    pub private: u8,
    pub line: u32,
    pub first_child: u64,
}

/// `cop_file`
pub(super) const FILE_AT: u64 = 48;

impl Op {
    #[inline(always)]
    pub const fn code(&self) -> u16 {
        self.bits & 0x1ff
    }

    #[inline(always)]
    pub(super) const fn is_in_slab(&self) -> bool {
        self.bits & 1 << 10 != 0
    }

    pub const fn has_sibling(&self) -> bool {
        self.bits & 1 << 14 != 0
    }

    pub const fn has_children(&self) -> bool {
        self.flags & 4 != 0
    }
}

/// The first of the slabs that hold an op. It is the same for all ops of one sub, and for no other.
#[inline(always)]
pub(super) fn owner(op: u64, offsets: &Offsets, visit: &Visit<impl Process>) -> Result<u64, Stop> {
    let slot = op.wrapping_sub(8);
    let header: u64 = visit.read(slot)?;
    if offsets.slab_head == 0 {
        return Ok(header);
    }
    let start = slot.wrapping_sub(8 * (header >> 16 & 0xffff));
    visit.read(start.wrapping_add_signed(offsets.slab_head.into()))
}
