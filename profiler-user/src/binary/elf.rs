//! The headers of a 64-bit little-endian ELF file, read without mapping it and within fixed limits.

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::pod::{self, Pod};
use object::read::elf::NoteIterator;

use super::source::Source;

/// Wasmtime's mark in `e_ident`.
pub const WASMTIME_OS_ABI: u8 = 200;
const MAX_TABLE_BYTES: u64 = 4 << 20;
const MAX_NOTE_BYTES: u64 = 4096;
const MAX_NOTES: usize = 32;

#[derive(Clone, Copy, Debug)]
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

/// The part of a loadable segment that the file backs.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub flags: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Elf {
    pub sections: Vec<Section>,
    pub segments: Vec<Segment>,
    /// The offset and size of the dynamic segment.
    pub dynamic: Option<(u64, u64)>,
    pub build_id: Option<Vec<u8>>,
    names: Vec<u8>,
}

impl Elf {
    /// Missing or damaged section headers give a file without sections.
    pub fn parse(source: &(impl Source + ?Sized)) -> Option<Self> {
        let header: FileHeader64<LE> = *read_array(source, 0, 1)?.first()?;
        let ident = header.e_ident;
        if (ident.magic, ident.class, ident.data)
            != (elf::ELFMAG, elf::ELFCLASS64, elf::ELFDATA2LSB)
        {
            return None;
        }
        let mut parsed = Self::default();
        let mut notes = Vec::new();
        parsed.read_sections(source, &header);
        let note_sections = parsed.sections.iter().filter(|s| s.kind == elf::SHT_NOTE);
        notes.extend(note_sections.map(|section| (section.offset, section.size, 4)));

        let count = header.e_phnum.get(LE).into();
        for program in read_array::<ProgramHeader64<LE>>(source, header.e_phoff.get(LE), count)? {
            let (offset, size) = (program.p_offset.get(LE), program.p_filesz.get(LE));
            match program.p_type.get(LE) {
                elf::PT_LOAD => parsed.segments.push(Segment {
                    address: program.p_vaddr.get(LE),
                    offset,
                    size,
                    flags: program.p_flags.get(LE),
                }),
                elf::PT_DYNAMIC => parsed.dynamic = Some((offset, size)),
                elf::PT_NOTE => notes.push((offset, size, program.p_align.get(LE))),
                _ => {}
            }
        }
        parsed.build_id = (notes.into_iter().take(MAX_NOTES)).find_map(|(offset, size, align)| {
            build_id(&source.bytes(offset, size, MAX_NOTE_BYTES)?, align)
        });
        Some(parsed)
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

    /// The values of a tag in the dynamic segment.
    pub fn dynamic_values(&self, source: &(impl Source + ?Sized), tag: i64) -> Vec<u64> {
        let read = |(offset, size): (u64, u64)| {
            read_array::<elf::Dyn64<LE>>(source, offset, (size / 16).min(4096))
        };
        let entries = self.dynamic.and_then(read).unwrap_or_default();
        let tags = (entries.iter())
            .map(|entry| (entry.d_tag.get(LE), entry.d_val.get(LE)))
            .take_while(|&(found, _)| found != 0);
        tags.filter(|&(found, _)| found == tag)
            .map(|(_, value)| value)
            .collect()
    }

    /// The first of them.
    pub fn dynamic_value(&self, source: &(impl Source + ?Sized), tag: i64) -> Option<u64> {
        self.dynamic_values(source, tag).first().copied()
    }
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
