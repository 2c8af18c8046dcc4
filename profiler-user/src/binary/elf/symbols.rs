//! A symbol table, which may be too large to hold.

use std::collections::BTreeMap;
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, Sym64};

use super::{Elf, Section, records};
use crate::binary::source::Source;

/// A search passes over a larger table, and over longer names.
const MAX_SEARCHED_BYTES: u64 = 256 << 20;
const MAX_NAME_BYTES: u64 = 256;
const MAX_MATCHES: usize = 4096;
const CHUNK_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// Its place in the table.
    pub index: u32,
    /// The place of its name among the table's strings.
    pub name: u32,
    pub address: u64,
    pub size: u64,
    pub section: u16,
    /// `STT_FUNC` and the like.
    pub kind: u8,
    pub is_local: bool,
}

impl Entry {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SymbolTable {
    entries: Section,
    pub strings: Section,
}

impl Elf {
    /// The table of one kind: `SHT_SYMTAB` or `SHT_DYNSYM`.
    pub fn symbols(&self, kind: u32) -> Option<SymbolTable> {
        let entries = *self.sections.iter().find(|section| section.kind == kind)?;
        let strings = *self.sections.get(entries.link as usize)?;
        Some(SymbolTable { entries, strings })
    }

    /// Whichever has more.
    pub fn fullest_symbols(&self) -> Option<SymbolTable> {
        (self.symbols(elf::SHT_SYMTAB)).or_else(|| self.symbols(elf::SHT_DYNSYM))
    }
}

impl SymbolTable {
    pub fn count(&self) -> u64 {
        self.entries.size / size_of::<Sym64<LE>>() as u64
    }

    /// There are fewer than [`Self::count`] if the file is cut short.
    pub fn entries(self, source: &(impl Source + ?Sized)) -> impl Iterator<Item = Entry> {
        let symbols = records::<Sym64<LE>>(source, self.entries.offset, self.entries.size);
        (0..=u32::MAX).zip(symbols).map(|(index, symbol)| Entry {
            index,
            name: symbol.st_name.get(LE),
            address: symbol.st_value.get(LE),
            size: symbol.st_size.get(LE),
            section: symbol.st_shndx.get(LE),
            kind: symbol.st_type(),
            is_local: symbol.st_bind() == elf::STB_LOCAL,
        })
    }

    /// The string at an [`Entry::name`], if it is shorter than `limit`.
    pub fn name(&self, source: &(impl Source + ?Sized), at: u32, limit: u64) -> Option<Vec<u8>> {
        let room = self.strings.size.checked_sub(at.into())?;
        source.c_string(self.strings.offset.checked_add(at.into())?, room.min(limit))
    }

    /// The defined symbols that have one of `parts` in their names. A part may end in a NUL.
    ///
    /// The strings are searched first, so the entries are read only if something can match.
    pub fn search(&self, source: &(impl Source + ?Sized), parts: &[&str]) -> Vec<(String, Entry)> {
        if self.entries.size.max(self.strings.size) > MAX_SEARCHED_BYTES {
            return Vec::new();
        }
        let matches = self.matches(source, parts);
        if matches.is_empty() {
            return Vec::new();
        }
        // A linker may store one name as the end of another.
        let name = |entry: Entry| {
            let (start, text) = matches.range(..=u64::from(entry.name)).next_back()?;
            let name =
                String::from_utf8_lossy(text.get((u64::from(entry.name) - start) as usize..)?);
            let has_part = parts.iter().any(|part| name.contains(part));
            has_part.then(|| (name.trim_end_matches('\0').into(), entry))
        };
        (self.entries(source))
            .filter(|entry| entry.section != elf::SHN_UNDEF)
            .filter_map(name)
            .take(MAX_MATCHES)
            .collect()
    }

    /// The strings that hold a part, by their places, each with its NUL.
    fn matches(&self, source: &(impl Source + ?Sized), parts: &[&str]) -> BTreeMap<u64, Vec<u8>> {
        let mut found = BTreeMap::new();
        // Chunks overlap, so that each name lies whole in one of them.
        let chunks = (0..self.strings.size)
            .step_by(CHUNK_BYTES as usize)
            .map_while(|start| {
                let size = (self.strings.size - start).min(CHUNK_BYTES + MAX_NAME_BYTES);
                Some((
                    start,
                    source.bytes(self.strings.offset.checked_add(start)?, size, size)?,
                ))
            });
        for (start, chunk) in chunks {
            let string = |at: usize| {
                let from = at.saturating_sub(MAX_NAME_BYTES as usize);
                let first = memchr::memrchr(0, &chunk[from..at]).map_or(from, |end| from + end + 1);
                let rest = &chunk[at..chunk.len().min(at + MAX_NAME_BYTES as usize)];
                let end = at + memchr::memchr(0, rest)?;
                Some((start + first as u64, chunk[first..=end].to_vec()))
            };
            let places = (parts.iter()).flat_map(|part| memchr::memmem::find_iter(&chunk, part));
            let room = MAX_MATCHES.saturating_sub(found.len());
            found.extend(places.take(room).filter_map(string));
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A symbol for each place in `strings`, which follow the entries.
    fn table(strings: &[u8], places: &[usize]) -> (SymbolTable, Vec<u8>) {
        let entry = |&place: &usize| [1 << 48 | place as u64, place as u64, 0];
        let entries = Vec::from_iter(places.iter().map(entry));
        let entries: &[u8] = bytemuck::cast_slice(&entries);
        let section = |offset: usize, size: usize| Section {
            offset: offset as u64,
            size: size as u64,
            ..Section::default()
        };
        let table = SymbolTable {
            entries: section(0, entries.len()),
            strings: section(entries.len(), strings.len()),
        };
        (table, [entries, strings].concat())
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_search_finds_shared_ends_and_names_at_the_edge_of_a_chunk(
            names in prop::collection::vec("[abc]{1,9}", 1..12),
            part in "[abc]{2}\0?",
            before_edge in 0..60usize,
        ) {
            let start = CHUNK_BYTES as usize - before_edge;
            let strings = [vec![0; start], names.join("\0").into(), vec![0]].concat();
            let places = Vec::from_iter(start..strings.len());
            let (table, bytes) = table(&strings, &places);
            let name = |&place: &usize| String::from_utf8(table.name(&bytes, place as u32, 99).unwrap()).unwrap();
            let expected = places.iter().map(name).filter(|name| format!("{name}\0").contains(&part));
            let found = table.search(&bytes, &[&part]).into_iter().map(|(name, _)| name);
            prop_assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
        }
    }
}
