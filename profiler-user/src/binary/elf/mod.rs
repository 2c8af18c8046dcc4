//! The one reader of ELF: a 64-bit little-endian file, on disk or in a process's memory. Nothing is
//! mapped, and every read has a fixed limit.

mod compression;
mod debug_only;
mod dynamic;
mod symbols;

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::pod::{self, Pod};
use object::read::elf::NoteIterator;

pub use self::compression::unpacked;
pub use self::dynamic::Relocation;
pub use self::symbols::{Entry, SymbolTable};
use super::source::Source;

/// Wasmtime's mark in `e_ident`.
pub const WASMTIME_OS_ABI: u8 = 200;
const MAX_TABLE_BYTES: u64 = 4 << 20;
const MAX_NOTE_BYTES: u64 = 4096;
const MAX_NOTES: usize = 32;
const RECORDS_PER_READ: u64 = 4096;

/// Why some bytes cannot be read as ELF.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    NotElf,
    /// It has 32-bit or big-endian fields.
    OtherClass,
    ProgramHeaders,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Section {
    name: u32,
    pub kind: u32,
    pub flags: u64,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
    /// Where in the file this section's header is.
    pub header_offset: u64,
}

impl Section {
    pub fn is_code(&self) -> bool {
        self.flags & u64::from(elf::SHF_EXECINSTR) != 0
    }

    pub fn bytes(&self, source: &(impl Source + ?Sized), limit: u64) -> Option<Vec<u8>> {
        source.bytes(self.offset, self.size, limit)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Segment {
    pub kind: u32,
    pub address: u64,
    pub offset: u64,
    /// Of the part that the file backs.
    pub size: u64,
    pub memory_size: u64,
    pub alignment: u64,
    pub flags: u32,
}

impl Segment {
    pub fn is_code(&self) -> bool {
        self.kind == elf::PT_LOAD && self.flags & elf::PF_X != 0
    }
}

#[derive(Clone, Debug, Default)]
pub struct Elf {
    /// `e_type`
    pub kind: u16,
    pub machine: u16,
    pub os_abi: u8,
    pub entry: u64,
    pub sections: Vec<Section>,
    /// Those that are loaded.
    pub segments: Vec<Segment>,
    other_segments: Vec<Segment>,
    pub build_id: Option<Vec<u8>>,
    names: Vec<u8>,
}

impl Elf {
    pub fn parse(source: &(impl Source + ?Sized)) -> Option<Self> {
        Self::read(source).ok()
    }

    /// The loader ignores sections, so missing or damaged headers give a file without any.
    pub fn read(source: &(impl Source + ?Sized)) -> Result<Self, Flaw> {
        let header = read_array::<FileHeader64<LE>>(source, 0, 1).and_then(|mut all| all.pop());
        let header = header.filter(|header| header.e_ident.magic == elf::ELFMAG);
        let header = header.ok_or(Flaw::NotElf)?;
        if (header.e_ident.class, header.e_ident.data) != (elf::ELFCLASS64, elf::ELFDATA2LSB) {
            return Err(Flaw::OtherClass);
        }
        let (start, count) = (header.e_phoff.get(LE), header.e_phnum.get(LE).into());
        let programs = read_array::<ProgramHeader64<LE>>(source, start, count);
        let programs = programs.ok_or(Flaw::ProgramHeaders)?.into_iter();
        let (segments, other_segments) = programs
            .map(|program| Segment {
                kind: program.p_type.get(LE),
                address: program.p_vaddr.get(LE),
                offset: program.p_offset.get(LE),
                size: program.p_filesz.get(LE),
                memory_size: program.p_memsz.get(LE),
                alignment: program.p_align.get(LE),
                flags: program.p_flags.get(LE),
            })
            .partition(|segment| segment.kind == elf::PT_LOAD);
        let mut parsed = Self {
            kind: header.e_type.get(LE),
            machine: header.e_machine.get(LE),
            os_abi: header.e_ident.os_abi,
            entry: header.e_entry.get(LE),
            segments,
            other_segments,
            ..Self::default()
        };
        parsed.read_sections(source, &header);
        parsed.build_id = parsed.find_build_id(source);
        Ok(parsed)
    }

    /// Stands for generated code and its `.eh_frame`, in a source whose offsets are addresses.
    pub fn of_code(code: Range<u64>, eh_frame: Range<u64>) -> Self {
        let segment = Segment {
            kind: elf::PT_LOAD,
            address: code.start,
            offset: code.start,
            size: code.end.wrapping_sub(code.start),
            flags: elf::PF_X,
            ..Segment::default()
        };
        let section = Section {
            kind: elf::SHT_PROGBITS,
            address: eh_frame.start,
            offset: eh_frame.start,
            size: eh_frame.end.wrapping_sub(eh_frame.start),
            ..Section::default()
        };
        Self {
            segments: vec![segment],
            sections: vec![section],
            names: b".eh_frame\0".into(),
            ..Self::default()
        }
    }

    fn find_build_id(&self, source: &(impl Source + ?Sized)) -> Option<Vec<u8>> {
        let sections = self.sections.iter().filter(|s| s.kind == elf::SHT_NOTE);
        let segments = (self.other_segments.iter()).filter(|s| s.kind == elf::PT_NOTE);
        (sections.map(|section| (section.offset, section.size, 4)))
            .chain(segments.map(|segment| (segment.offset, segment.size, segment.alignment)))
            .take(MAX_NOTES)
            .find_map(|(offset, size, alignment)| {
                build_id(&source.bytes(offset, size, MAX_NOTE_BYTES)?, alignment)
            })
    }

    fn read_sections(
        &mut self,
        source: &(impl Source + ?Sized),
        header: &FileHeader64<LE>,
    ) -> Option<()> {
        let start = header.e_shoff.get(LE);
        let headers: Vec<SectionHeader64<LE>> =
            read_array(source, start, header.e_shnum.get(LE).into())?;
        let offsets = (start..).step_by(size_of::<SectionHeader64<LE>>());
        self.sections = (headers.iter().zip(offsets))
            .map(|(section, header_offset)| Section {
                name: section.sh_name.get(LE),
                kind: section.sh_type.get(LE),
                flags: section.sh_flags.get(LE),
                address: section.sh_addr.get(LE),
                offset: section.sh_offset.get(LE),
                size: section.sh_size.get(LE),
                link: section.sh_link.get(LE),
                header_offset,
            })
            .collect();
        let names = self.sections.get(usize::from(header.e_shstrndx.get(LE)))?;
        self.names = names.bytes(source, MAX_TABLE_BYTES)?;
        Some(())
    }

    /// The file's bytes from the section's name onwards: enough to compare a prefix.
    fn name_onwards(&self, section: &Section) -> &[u8] {
        self.names.get(section.name as usize..).unwrap_or_default()
    }

    pub fn sections_starting_with<'a>(
        &'a self,
        prefix: &'a str,
    ) -> impl Iterator<Item = &'a Section> {
        (self.sections.iter()).filter(|s| self.name_onwards(s).starts_with(prefix.as_bytes()))
    }

    /// The first section of that name that has bytes in this file.
    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| {
            let rest = self.name_onwards(section).strip_prefix(name.as_bytes());
            rest.is_some_and(|rest| rest.first() == Some(&0))
                && section.kind != elf::SHT_NOBITS
                && section.size > 0
        })
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let within = offset.checked_sub(segment.offset)?;
            (within < segment.size).then(|| segment.address.checked_add(within))?
        })
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let within = address.checked_sub(segment.address)?;
            (within < segment.size).then(|| segment.offset.checked_add(within))?
        })
    }

    /// The file offsets of some link-time addresses.
    pub fn offsets_of(&self, addresses: &Range<u64>) -> Option<Range<u64>> {
        let start = self.offset_of(addresses.start)?;
        Some(start..start.checked_add(addresses.end.checked_sub(addresses.start)?)?)
    }

    /// The first segment of a kind that is not loaded.
    pub fn segment(&self, kind: u32) -> Option<&Segment> {
        self.other_segments.iter().find(|it| it.kind == kind)
    }

    /// Turns a link-time address into what its file offset would be, if offsets went on as they do
    /// in the code. A step adds that to its site's `base`.
    pub fn relative(&self, address: u64) -> Option<u64> {
        let code = self.segments.iter().find(|segment| segment.is_code())?;
        Some(address.wrapping_sub(code.address).wrapping_add(code.offset))
    }

    /// Whether the file is plainly a program. Loaders and static PIEs look like libraries.
    pub fn is_program(&self) -> bool {
        self.kind == elf::ET_EXEC || self.segment(elf::PT_INTERP).is_some()
    }
}

/// The records in a table of any size, read a few at a time. They end where a read fails.
fn records<T: Pod>(
    source: &(impl Source + ?Sized),
    offset: u64,
    bytes: u64,
) -> impl Iterator<Item = T> {
    let (size, count) = (size_of::<T>() as u64, bytes / size_of::<T>() as u64);
    let firsts = (0..count).step_by(RECORDS_PER_READ as usize);
    let read = move |first: u64| {
        let start = offset.checked_add(first * size)?;
        read_array(source, start, RECORDS_PER_READ.min(count - first))
    };
    firsts.map_while(read).flatten()
}

/// Reads `count` records, which together must be of modest size.
pub fn read_array<T: Pod>(
    source: &(impl Source + ?Sized),
    offset: u64,
    count: u64,
) -> Option<Vec<T>> {
    let size = count.checked_mul(size_of::<T>() as u64)?;
    if size > MAX_TABLE_BYTES {
        return None;
    }
    // Words, so that the records are aligned.
    let mut words = vec![0u64; size.div_ceil(8) as usize];
    let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..size as usize];
    source.fill(offset, bytes)?;
    Some(pod::slice_from_all_bytes(bytes).ok()?.to_vec())
}

fn build_id(notes: &[u8], align: u64) -> Option<Vec<u8>> {
    let mut notes = NoteIterator::<FileHeader64<LE>>::new(LE, align, notes).ok()?;
    while let Ok(Some(note)) = notes.next() {
        if note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID {
            return Some(note.desc().to_vec()).filter(|id| !id.is_empty());
        }
    }
    None
}
