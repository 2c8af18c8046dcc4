//! Files and lines, from a module's `BeamCodeLineTab`.
//!
//! It has an address for each place that may fail or call, in order, and a location for each of
//! those. For each function it points to the first of them.

use profiler_unwind::memory::Memory;

/// `BeamCodeHeader.line_table`
const TABLE_AT: u64 = 72;
/// `BeamCodeLineTab.func_tab`
const FUNCTIONS_AT: u64 = 24;
const LINE_BITS: u32 = 24;
const MAX_PLACES: u64 = 1 << 16;
const MAX_FILE_LETTERS: usize = 4096;
/// Terms: the empty list, the tag of any other, and the bits below a small integer.
const NIL: u64 = 0x3b;
const LIST_TAG: u64 = 1;
const SMALL_TAG_BITS: u32 = 4;

#[derive(Default)]
pub(super) struct Place {
    pub file: String,
    pub line: u32,
    pub start_line: u32,
}

/// That of an instruction in the function with this number.
pub(super) fn place(memory: &impl Memory, module: u64, function: u64, pc: u64) -> Option<Place> {
    let table: u64 = memory.read(module.wrapping_add(TABLE_AT))?;
    let [files, size, locations, origin]: [u64; 4] = memory.read(table)?;
    let [first, end]: [u64; 2] = memory.read(table.wrapping_add(FUNCTIONS_AT + 8 * function))?;
    let count = Some(end.checked_sub(first)? / 8).filter(|&count| count <= MAX_PLACES)?;
    let mut starts = vec![0u64; count as usize];
    memory
        .read_bytes(first, bytemuck::cast_slice_mut(&mut starts))
        .then_some(())?;
    let location = |index: usize| {
        let index = first.wrapping_sub(origin) / 8 + index as u64;
        match size as u32 {
            2 => memory
                .read::<u16>(locations.wrapping_add(2 * index))
                .map(u32::from),
            _ => memory.read::<u32>(locations.wrapping_add(4 * index)),
        }
    };
    let own = location(
        starts
            .partition_point(|&start| start <= pc)
            .checked_sub(1)?,
    )?;
    let head = location(0).filter(|head| head >> LINE_BITS == own >> LINE_BITS);
    let file = memory.read(files.wrapping_add(8 * u64::from(own >> LINE_BITS)))?;
    Some(Place {
        file: string(file, memory)?,
        line: own % (1 << LINE_BITS),
        start_line: head.unwrap_or(0) % (1 << LINE_BITS),
    })
}

/// A list of code points.
fn string(mut list: u64, memory: &impl Memory) -> Option<String> {
    let mut text = String::new();
    for _ in 0..MAX_FILE_LETTERS {
        if list == NIL {
            return Some(text);
        }
        (list & 3 == LIST_TAG).then_some(())?;
        let [letter, rest]: [u64; 2] = memory.read(list & !7)?;
        text.push(char::from_u32((letter >> SMALL_TAG_BITS) as u32)?);
        list = rest;
    }
    None
}
