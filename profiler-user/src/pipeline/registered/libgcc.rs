//! What `__register_frame` keeps: an `.eh_frame` for each piece of generated code.
//!
//! Each hangs on a `struct object`. Up to GCC 12 those are in two lists, and since then in a B-tree.
//! The library is mostly stripped, so every word of its small `.bss` is tried as the start of both.

use std::ops::Range;

use profiler_unwind::memory::Memory;
use rustc_hash::FxHashSet;

use super::{MAX_OBJECTS, Object};
use crate::binary::elf::{Elf, Entry};
use crate::binary::tables;

/// `seen_objects` and `unseen_objects`, the tree, and the function that fills them.
pub(super) const SYMBOLS: [&str; 3] = ["seen_objects", "registered_frames", "__register_frame"];
const MAX_BSS_BYTES: u64 = 4096;
const MAX_FRAME_BYTES: u64 = 4 << 20;
/// The most entries that are stepped over, in all objects together.
const MAX_ENTRIES: u32 = 1 << 18;

/// The link-time addresses of the words from which objects may be reached.
pub(super) fn roots(symbols: &[(String, Entry)], elf: &Elf) -> Vec<Range<u64>> {
    let is_root = |name: &str| {
        matches!(
            name,
            "seen_objects" | "unseen_objects" | "registered_frames"
        )
    };
    let named = symbols.iter().filter(|(name, _)| is_root(name));
    let mut roots: Vec<_> = named
        .map(|(_, symbol)| symbol.address..symbol.address.saturating_add(8))
        .collect();
    if roots.is_empty() && symbols.iter().any(|(name, _)| name == SYMBOLS[2]) {
        let bss = elf
            .sections_starting_with(".bss")
            .filter(|bss| bss.size <= MAX_BSS_BYTES);
        roots.extend(
            bss.take(1)
                .map(|bss| bss.address..bss.address.saturating_add(bss.size)),
        );
    }
    roots
}

pub(super) fn objects(memory: &impl Memory, roots: Range<u64>) -> impl Iterator<Item = Object> {
    let mut places: Vec<u64> = roots.step_by(8).filter_map(|at| memory.read(at)).collect();
    let (mut seen, mut entries_left) = (FxHashSet::default(), MAX_ENTRIES);
    let frames = std::iter::from_fn(move || {
        loop {
            let place = places.pop().filter(|_| seen.len() < MAX_OBJECTS)?;
            if place == 0 || !seen.insert(place) {
                continue;
            }
            if let Some((start, next)) = as_object(memory, place) {
                places.push(next);
                return Some(start..end_of_frames(memory, start, &mut entries_left));
            }
            places.extend(children(memory, place).unwrap_or_default());
        }
    });
    frames.filter_map(|eh_frame| {
        let functions = tables::functions_in_memory(memory, eh_frame.clone());
        Some(Object {
            code: functions.first()?.start..functions.last()?.end,
            eh_frame,
            entries: Vec::new(),
        })
    })
}

/// The `.eh_frame` and the successor of a `struct object`, if that is what lies there.
fn as_object(memory: &impl Memory, place: u64) -> Option<(u64, u64)> {
    const SORTED: u64 = 1;
    let [_, text_base, data_base, data, flags, next]: [u64; 6] = memory.read(place)?;
    (text_base | data_base == 0).then_some(())?;
    // The sorted index starts with the address that was registered.
    let start = if flags & SORTED != 0 {
        memory.read(data)?
    } else {
        data
    };
    // The first entry is a CIE: a length, the ID 0 and a version.
    let [length, id, version]: [u32; 3] = memory.read(start)?;
    (length != 0 && id == 0 && matches!(version as u8, 1 | 3)).then_some((start, next))
}

/// The nodes or objects below a `struct btree_node`.
fn children(memory: &impl Memory, place: u64) -> Option<Vec<u64>> {
    let node: [u64; 32] = memory.read(place)?;
    let (count, kind) = (node[1] as u32 as usize, node[1] >> 32);
    // An inner node has a separator and a child in each entry; a leaf has a base, a size and an object.
    let words = [2, 3].get(kind as usize)?;
    let entries = node[2..].chunks_exact(*words).take(count);
    Some(entries.map(|entry| entry[words - 1]).collect())
}

/// The section has no size. It ends with an entry whose length is zero.
fn end_of_frames(memory: &impl Memory, start: u64, entries_left: &mut u32) -> u64 {
    let mut end = start;
    while let Some(length @ 1..) = memory.read::<u32>(end)
        && let Some(next) = end.checked_add(4 + u64::from(length))
        && next - start <= MAX_FRAME_BYTES
        && *entries_left > 0
    {
        (end, *entries_left) = (next, *entries_left - 1);
    }
    end
}
