//! Finds the `Code` object that an instruction belongs to.
//!
//! A function's own code pointer will not do: a frame may run code that was entered by on-stack
//! replacement, or that has been replaced since. So the search goes backwards from the instruction
//! to the header of its `InstructionStream`, which points to a `Code` that points back.

use bytemuck::{Pod, Zeroable};

use super::arch::ALIGNMENT;
use super::heap::Tagged;
use super::layout::Layout;
use crate::memory::Memory;
use crate::mix;
use crate::walk::Process;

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

    /// Whether the instructions that a `Code` has at `start` are those here, which follow `map`.
    ///
    /// A collection copies them, and leaves the address of the copy in place of the old one's map.
    /// Then it updates the stack, and only later the `Code`. So either of the two may be behind.
    #[inline(always)]
    fn is_at(&self, start: u64, map: Tagged, layout: &Layout, memory: &impl Memory) -> bool {
        let header = u64::from(layout.stream_start);
        let (here, there) = (self.start.wrapping_sub(header), start.wrapping_sub(header));
        here == there || map.0 == there || memory.read(there) == Some(here)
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
        if let Some([map, code]) = header
            && code.is_object()
            && let Some(code) = code.follow(process)
            && let Some(start) = code.field::<u64>(CODE_START, process)
            && self.is_at(start, map, layout, process)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stop::Stop;
    use crate::walk::Code;

    const MAP: u64 = 1;
    const CODE: u64 = 9;
    /// The first instructions of a function's code, and of its copy.
    const OLD: u64 = 192;
    const NEW: u64 = 448;
    const HEADER: u64 = 32;

    struct Heap([u64; 96]);

    impl Memory for Heap {
        fn read_bytes(&self, address: u64, out: &mut [u8]) -> bool {
            bytemuck::cast_slice::<_, u8>(&self.0).read_bytes(address, out)
        }
    }

    impl Process for Heap {
        fn code_at(&mut self, _: u64) -> Result<Code, Stop> {
            Err(Stop::NotCode)
        }

        fn push(&mut self, _: u64) -> Result<(), Stop> {
            Ok(())
        }
    }

    /// Where the search ends for an instruction past `running`, if the `Code` points to `known`.
    fn found(running: u64, known: u64, old_map: u64) -> Option<u64> {
        let layout = Layout {
            stream_start: HEADER as u16,
            code_size: 56,
            ..Layout::default()
        };
        let mut heap = Heap([0; 96]);
        heap.0[1..9].copy_from_slice(&[MAP, 0, 0, 0, 0, known, 0, 128]);
        for (start, map) in [(OLD, old_map), (NEW, MAP)] {
            heap.0[(start - HEADER) as usize / 8..][..2].copy_from_slice(&[map, CODE]);
        }
        let (mut search, address) = (Search::zeroed(), running + 100);
        search.begin(address, 512);
        loop {
            match search.step(&layout, address, 1, &mut heap) {
                Progress::Found(code) => return (code == Tagged(CODE)).then_some(search.start),
                Progress::Searching => {}
                Progress::Failed => return None,
            }
        }
    }

    #[test]
    fn code_is_found_at_each_stage_of_a_move() {
        for (running, known) in [(OLD, OLD), (NEW, OLD), (OLD, NEW), (NEW, NEW)] {
            assert_eq!(found(running, known, NEW - HEADER), Some(running));
        }
    }

    #[test]
    fn a_header_that_nothing_points_back_to_is_passed_over() {
        assert_eq!(found(NEW, OLD, MAP), None);
    }
}
