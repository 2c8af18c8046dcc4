//! Tells whether an object that may have died still has its contents.
//!
//! A dead object keeps its links, so looking at those twice proves nothing. And the allocator can
//! split a free range anywhere, so a header can outlast the body that follows it.

use profiler_unwind::arch::MIN_PAGE_BYTES;
use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::v8::heap::Tagged;

const WORD: u64 = 8;
/// V8 gives whole free pages back to the kernel, and they read as zeros from then on.
const PAGE: usize = MIN_PAGE_BYTES as usize;
/// Whatever has been put in the place of a body begins with a pointer, so it shows early.
const MAX_PROBES: usize = 64;

/// The map has to prove itself: its own map is the one that is its own.
pub(super) fn has_map(object: Tagged, memory: &impl Memory) -> bool {
    let map_of = |object: Tagged| {
        object
            .field::<Tagged>(0u16, memory)
            .filter(|map| map.is_object())
    };
    let meta = map_of(object).and_then(map_of);
    meta.is_some_and(|meta| map_of(meta) == Some(meta))
}

/// Fills `out` from the body of a string or of an array of bytes. Neither holds pointers, so one
/// that does has been overwritten. The caller looks at the header again afterwards.
pub(super) fn read_body(address: u64, out: &mut [u8], memory: &impl Memory) -> Option<()> {
    let skipped = address % WORD;
    let first = address - skipped;
    let mut words = vec![0u64; (skipped as usize + out.len()).div_ceil(WORD as usize)];
    let is_read = memory.read_bytes(first, bytemuck::cast_slice_mut(&mut words));
    is_read.then_some(())?;
    let is_reused = |(address, word): (u64, u64)| match word {
        0 => {
            let mut page = [0; PAGE];
            memory.read_bytes(address, &mut page) && page == [0; PAGE]
        }
        // An object that has moved on has left its new address, without the tag.
        _ => has_map(Tagged(word | 1), memory),
    };
    let places = (0..).map(|index| first.wrapping_add(index * WORD));
    let suspects = places
        .zip(words.iter().copied())
        .filter(|&(address, word)| match word {
            0 => address.is_multiple_of(PAGE as u64),
            _ => Tagged(word | 1).is_object(),
        });
    (!suspects.take(MAX_PROBES).any(is_reused)).then_some(())?;
    out.copy_from_slice(&bytemuck::cast_slice(&words)[skipped as usize..][..out.len()]);
    Some(())
}
