//! What the dynamic segment tells the loader: libraries, and relocations.

use object::LittleEndian as LE;
use object::elf::{self, Dyn64, Rela64};

use super::{Elf, records};
use crate::binary::source::Source;

const MAX_DYNAMIC_BYTES: u64 = 64 << 10;
const MAX_RELOCATION_BYTES: u64 = 256 << 20;
const MAX_TEXT_BYTES: u64 = 4096;

/// A word that the loader fills in.
#[derive(Clone, Copy, Debug)]
pub struct Relocation {
    /// Its link-time address.
    pub place: u64,
    pub kind: u32,
    /// An index into `.dynsym`, or zero.
    pub symbol: u32,
    pub addend: u64,
}

impl Elf {
    /// The tags and values.
    fn dynamic(&self, source: &(impl Source + ?Sized)) -> Vec<(i64, u64)> {
        let entries = self.segment(elf::PT_DYNAMIC).map(|segment| {
            records::<Dyn64<LE>>(source, segment.offset, segment.size.min(MAX_DYNAMIC_BYTES))
        });
        (entries.into_iter().flatten())
            .map(|entry| (entry.d_tag.get(LE), entry.d_val.get(LE)))
            .take_while(|&(tag, _)| tag != 0)
            .collect()
    }

    pub fn dynamic_value(&self, source: &(impl Source + ?Sized), tag: i64) -> Option<u64> {
        first(&self.dynamic(source), tag)
    }

    /// The strings of a tag such as `DT_NEEDED`.
    pub fn dynamic_texts<'a, S: Source + ?Sized>(
        &self,
        source: &'a S,
        tag: i64,
    ) -> impl Iterator<Item = Vec<u8>> + use<'a, S> {
        let entries = self.dynamic(source);
        let strings = first(&entries, elf::DT_STRTAB).and_then(|address| self.offset_of(address));
        (entries.into_iter())
            .filter(move |&(found, _)| found == tag)
            .filter_map(move |(_, at)| source.c_string(strings?.checked_add(at)?, MAX_TEXT_BYTES))
    }

    /// Those of data, and then those of the PLT.
    pub fn relocations(&self, source: &(impl Source + ?Sized)) -> impl Iterator<Item = Relocation> {
        let entries = self.dynamic(source);
        let tables = [
            (elf::DT_RELA, elf::DT_RELASZ),
            (elf::DT_JMPREL, elf::DT_PLTRELSZ),
        ];
        let tables = tables.map(|(start, size)| {
            let offset = self.offset_of(first(&entries, start)?)?;
            let bytes = first(&entries, size)?.min(MAX_RELOCATION_BYTES);
            Some(records::<Rela64<LE>>(source, offset, bytes))
        });
        (tables.into_iter().flatten().flatten()).map(|entry| Relocation {
            place: entry.r_offset.get(LE),
            kind: entry.r_type(LE, false),
            symbol: entry.r_sym(LE, false),
            addend: entry.r_addend.get(LE) as u64,
        })
    }
}

fn first(entries: &[(i64, u64)], tag: i64) -> Option<u64> {
    let mut entries = entries.iter();
    entries.find_map(|&(found, value)| (found == tag).then_some(value))
}
