//! Which addresses a small amount of DWARF describes.
//!
//! A program often has DWARF for only a few of the objects in it, as Node.js does. Asked about any
//! other address, blazesym would index the whole symbol table a second time.

use std::ops::Range;

use gimli::{EndianSlice, LittleEndian, SectionId};
use object::elf::SHF_COMPRESSED;

use super::debug_file::ElfFile;

/// Of one section. More than this is likely to cover the whole program.
const MAX_BYTES: u64 = 4 << 20;
const NEEDED: [SectionId; 9] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// In order, and none overlaps another.
pub struct Coverage(Vec<Range<u64>>);

impl Coverage {
    /// `None` if it is not known, so that any address may be covered.
    pub fn read(file: &ElfFile) -> Option<Self> {
        let load =
            |id: SectionId| match file.elf.section(id.name()).filter(|_| NEEDED.contains(&id)) {
                None => Ok(Vec::new()),
                Some(section) if section.flags & u64::from(SHF_COMPRESSED) != 0 => Err(()),
                Some(section) => section.bytes(&*file.file, MAX_BYTES).ok_or(()),
            };
        let sections = gimli::DwarfSections::load(load).ok()?;
        let dwarf = sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian));
        let (mut ranges, mut units) = (Vec::new(), dwarf.units());
        while let Some(header) = units.next().ok()? {
            let (unit, before) = (dwarf.unit(header).ok()?, ranges.len());
            let mut own = dwarf.unit_ranges(&unit).ok()?;
            while let Some(range) = own.next().ok()? {
                ranges.push(range.begin..range.end);
            }
            // A unit need not state its ranges, and its lines then stand for them.
            if let Some(program) = unit.line_program.filter(|_| ranges.len() == before) {
                ranges.extend(
                    program
                        .sequences()
                        .ok()?
                        .1
                        .iter()
                        .map(|it| it.start..it.end),
                );
            }
            (ranges.len() as u64 <= MAX_BYTES).then_some(())?;
        }
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            kept.end = if touches {
                kept.end.max(next.end)
            } else {
                kept.end
            };
            touches
        });
        (!ranges.is_empty()).then_some(Self(ranges))
    }

    pub fn holds(&self, address: u64) -> bool {
        let before = &self.0[..self.0.partition_point(|range| range.start <= address)];
        before.last().is_some_and(|range| range.contains(&address))
    }
}
