//! Finds `runtime.firstmoduledata`, which points to the function table and to what the table's
//! offsets are relative to.
//!
//! It is found by its shape, because an external linker merges the table's section into others and
//! stripping removes the symbol. Unlike a search for the table's magic number, this is not misled
//! by another Go program that is embedded as data.

use std::collections::VecDeque;

use object::elf::PF_W;

use super::arch::RELATIVE_RELOCATION;
use crate::binary::elf::Elf;
use crate::binary::source::Source;

/// The leading words of `runtime.moduledata`, with room for `gofunc` to move again.
pub type Words = [u64; WORDS];
const WORDS: usize = 56;

const GO_SECTIONS: [&str; 4] = [
    ".gopclntab",
    ".data.rel.ro.gopclntab",
    ".go.buildinfo",
    ".note.go.buildid",
];
const ITEMS_PER_READ: u64 = 8192;
/// For the writable segments together.
const MAX_SEARCHED_BYTES: u64 = 256 << 20;
const MAX_CANDIDATES: usize = 4096;

/// Places that look like the start of the module data, the likeliest first.
pub fn candidates<'a>(source: &'a impl Source, elf: &'a Elf) -> impl Iterator<Item = Words> + 'a {
    let is_go = GO_SECTIONS.iter().any(|name| elf.section(name).is_some());
    let worth_searching = is_go || elf.sections.is_empty();
    (in_data(source, elf).chain(in_relocations(source, elf))).take(if worth_searching {
        MAX_CANDIDATES
    } else {
        0
    })
}

/// The first word points to the table's header, and the second to the names that follow it.
fn is_header_then_names(header: u64, names: u64) -> bool {
    (72..=128).contains(&names.wrapping_sub(header))
}

fn in_data<'a>(source: &'a impl Source, elf: &'a Elf) -> impl Iterator<Item = Words> + 'a {
    // Go 1.26 gives it a section, and earlier versions put it near the start of `.noptrdata`.
    let sections = [".go.module", ".noptrdata"].map(|name| elf.section(name));
    let sections = sections.into_iter().flatten().map(|s| (s.offset, s.size));
    let segments = elf.segments.iter().filter(|s| s.flags & PF_W != 0);
    (sections.chain(segments.map(|s| (s.offset, s.size))))
        .flat_map(|(offset, size)| {
            (offset & !7..offset.saturating_add(size)).step_by(8 * ITEMS_PER_READ as usize)
        })
        .take((MAX_SEARCHED_BYTES / 8 / ITEMS_PER_READ) as usize)
        .flat_map(|offset| {
            let mut words = vec![0u64; ITEMS_PER_READ as usize + WORDS - 1];
            let count = source.read_some(offset, bytemuck::cast_slice_mut(&mut words));
            // Then come slices, whose length and capacity are equal.
            (words[..count / 8].array_windows().filter(|w: &&Words| {
                is_header_then_names(w[0], w[1]) && w[2] > 0 && w[2] == w[3] && w[5] == w[6]
            }))
            .copied()
            .collect::<Vec<_>>()
        })
}

/// lld leaves the pointers of a position-independent file zero, for the loader to fill in.
fn in_relocations<'a>(source: &'a impl Source, elf: &'a Elf) -> impl Iterator<Item = Words> + 'a {
    let mut pointers = (std::iter::once_with(|| elf.relocations(source)).flatten())
        .filter(|entry| entry.kind == RELATIVE_RELOCATION)
        .map(|entry| (entry.place, entry.addend));
    let mut window = VecDeque::new();
    let windows = std::iter::from_fn(move || {
        window.pop_front();
        window.extend(pointers.by_ref().take(WORDS - window.len()));
        (!window.is_empty()).then(|| relocated(window.make_contiguous()))
    });
    windows.flatten()
}

fn relocated(pointers: &[(u64, u64)]) -> Option<Words> {
    let &[(start, header), (second, names), (third, _), ..] = pointers else {
        return None;
    };
    let places = [second, third].map(|place| place.wrapping_sub(start));
    if places != [8, 32] || !is_header_then_names(header, names) {
        return None;
    }
    let mut words = [0; WORDS];
    for &(place, value) in pointers.iter().take(WORDS) {
        if let Some(word) = words.get_mut((place.wrapping_sub(start) / 8) as usize) {
            *word = value;
        }
    }
    Some(words)
}
