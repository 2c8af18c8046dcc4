//! Files with a binary's debug information, and none of its code.

use object::elf::{PF_W, PF_X, SHT_NOBITS};

use super::{Elf, Segment};

impl Elf {
    pub fn is_debug_only(&self) -> bool {
        (self.sections_starting_with(".text")).any(|it| it.kind == SHT_NOBITS)
    }

    /// Gives the segments of such a file the offsets that they have in its binary.
    pub fn restore_offsets(&mut self) {
        let is_emptied = |it: &Segment| it.flags & PF_X != 0 && it.size < it.memory_size;
        // `eu-strip` keeps them, and `objcopy` does not.
        if self.is_debug_only() && self.segments.iter().any(is_emptied) {
            let count = lay_out(&mut self.segments);
            self.segments.truncate(count);
        }
    }
}

/// Linkers put a segment at the first free offset that equals its address, modulo its alignment.
/// That is unsure after a hole in the addresses, or after data, so this returns how many it has placed.
fn lay_out(segments: &mut [Segment]) -> usize {
    let (mut offset, mut address) = (0_u64, segments.first().map_or(0, |it| it.address));
    for (count, segment) in segments.iter_mut().enumerate() {
        let alignment = segment.alignment.max(1);
        let hole = segment.address.checked_sub(address);
        let is_near = hole.is_some_and(|hole| hole / 2 < alignment);
        if !is_near || !alignment.is_power_of_two() || segment.flags & PF_W != 0 {
            return count;
        }
        segment.offset = offset.saturating_add(segment.address.wrapping_sub(offset) % alignment);
        segment.size = segment.memory_size;
        offset = segment.offset.saturating_add(segment.size);
        address = segment.address.saturating_add(segment.size);
    }
    segments.len()
}
