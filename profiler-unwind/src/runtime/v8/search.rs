//! Finds the `Code` object that an instruction belongs to.
//!
//! A function's own code pointer will not do: a frame may run code that was entered by on-stack
//! replacement, or that has been replaced since. So the search goes backwards from the instruction
//! to the header of its `InstructionStream`, which points to a `Code` that points back.

use bytemuck::{Pod, Zeroable};

use super::heap::Tagged;
use super::layout::Layout;
use crate::mix;
use crate::walk::Process;

/// `kCodeAlignment`: every first instruction lies at a multiple of this.
const ALIGNMENT: u64 = 64;
/// Where the code that crosses a multiple of this starts is kept as a hint.
const HINT_SPACING: u64 = 1024;
/// `Code::instruction_start`
const CODE_START: u16 = 40;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Search {
    /// The next place to try, and in the end the first instruction.
    pub start: u64,
    tries_left: u64,
    /// The key of the first hint that was asked for, or zero.
    hint: u64,
    /// Where to go on if `start` came from a hint that turns out to be wrong, or zero.
    resume: u64,
}

pub(super) enum Progress {
    Found(Tagged),
    Searching,
    Failed,
}

impl Search {
    #[inline(always)]
    pub fn begin(&mut self, address: u64, reach: u64) {
        (self.start, self.tries_left) = (address & !(ALIGNMENT - 1), reach / ALIGNMENT);
        (self.hint, self.resume) = (0, 0);
    }

    /// Tries one place.
    #[inline(always)]
    pub fn step(
        &mut self,
        layout: &Layout,
        address: u64,
        image: u64,
        process: &mut impl Process,
    ) -> Progress {
        let header = self.start.wrapping_sub(layout.stream_start.into());
        let header = process.read::<[Tagged; 2]>(header);
        // A collection moves code before it updates the stack, and leaves the new address in
        // place of the map.
        if let Some([map, code]) = header
            && code.is_object()
            && let Some(code) = code.follow(process)
            && let Some(start) = code.field::<u64>(CODE_START, process)
            && (start == self.start || start == map.0.wrapping_add(layout.stream_start.into()))
        {
            let size: u32 = code.field(layout.code_size, process).unwrap_or(0);
            if address.wrapping_sub(self.start) < size.into() {
                if self.hint != 0 && self.resume == 0 {
                    process.remember(self.hint, self.start);
                }
                return Progress::Found(code);
            } else if self.resume == 0 {
                return Progress::Failed;
            }
        }
        if self.resume != 0 {
            self.start = core::mem::take(&mut self.resume);
            return Progress::Searching;
        }
        if header.is_none() || self.tries_left == 0 {
            return Progress::Failed;
        }
        self.tries_left -= 1;
        let tried = self.start;
        self.start = tried.wrapping_sub(ALIGNMENT);
        if tried.is_multiple_of(HINT_SPACING) && self.hint == 0 {
            self.hint = mix(image, tried) | 1;
            if let Some(start) = process.recall(self.hint) {
                (self.resume, self.start) = (self.start, start);
            }
        }
        Progress::Searching
    }
}
