//! Finds symbols by the start of their names, in tables that are too large to hold.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{SHN_UNDEF, Sym64};
use rustc_hash::FxHashMap;

use crate::runtimes::Candidate;
use crate::symbols::elf::read_array;
use crate::symbols::source::Source;

const CHUNK_BYTES: u64 = 1 << 20;
const CHUNK_SYMBOLS: u64 = 32 << 10;
const MAX_TABLE_BYTES: u64 = 256 << 20;
const MAX_NAME_BYTES: u64 = 128;
const MAX_NAMES: usize = 4096;

/// Link-time addresses, by name.
pub(super) type Symbols = FxHashMap<String, Range<u64>>;

/// The symbols that the table of this kind defines and whose names start with one of `prefixes`.
pub(super) fn find(binary: &Candidate, kind: u32, prefixes: &[&str]) -> Option<Symbols> {
    let sections = &binary.elf.sections;
    let table = sections.iter().find(|section| section.kind == kind)?;
    let strings = sections.get(table.link as usize)?;
    (table.size.max(strings.size) <= MAX_TABLE_BYTES).then_some(())?;

    let mut names = FxHashMap::default();
    for start in (0..strings.size).step_by(CHUNK_BYTES as usize) {
        let size = (strings.size - start).min(CHUNK_BYTES + MAX_NAME_BYTES);
        let chunk = (binary.file).bytes(strings.offset.checked_add(start)?, size, size)?;
        let places = (prefixes.iter()).flat_map(|prefix| memchr::memmem::find_iter(&chunk, prefix));
        for at in places.take(MAX_NAMES - names.len()) {
            let rest = &chunk[at..chunk.len().min(at + MAX_NAME_BYTES as usize)];
            if let Some(end) = memchr::memchr(0, rest) {
                let name = String::from_utf8_lossy(&rest[..end]).into_owned();
                names.insert(start + at as u64, name);
            }
        }
    }
    (!names.is_empty()).then_some(())?;

    let mut found = Symbols::default();
    let entry_bytes = size_of::<Sym64<LE>>() as u64;
    let count = table.size / entry_bytes;
    for first in (0..count).step_by(CHUNK_SYMBOLS as usize) {
        let offset = table.offset.checked_add(first * entry_bytes)?;
        let count = CHUNK_SYMBOLS.min(count - first);
        for symbol in read_array::<Sym64<LE>>(binary.file, offset, count)? {
            if symbol.st_shndx.get(LE) != SHN_UNDEF
                && let Some(name) = names.remove(&symbol.st_name.get(LE).into())
            {
                let start = symbol.st_value.get(LE);
                found.insert(name, start..start.saturating_add(symbol.st_size.get(LE)));
            }
        }
    }
    Some(found)
}
