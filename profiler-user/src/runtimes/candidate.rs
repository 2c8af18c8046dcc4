//! A newly loaded binary, as the detectors see it.

use std::fs::File;

use object::elf::PF_X;

use crate::binary::elf::{Elf, Segment};
use crate::binary::source::Source;

pub(crate) struct Candidate<'a> {
    pub file: &'a File,
    pub elf: Elf,
}

impl<'a> Candidate<'a> {
    pub fn new(file: &'a File) -> Option<Self> {
        Some(Self {
            file,
            elf: Elf::parse(file)?,
        })
    }

    pub fn code(&self) -> impl Iterator<Item = &Segment> {
        self.elf
            .segments
            .iter()
            .filter(|segment| segment.flags & PF_X != 0)
    }

    /// Turns a link-time address into one that a step adds to its site's `base`.
    pub fn relative(&self, address: u64) -> Option<u64> {
        let code = self.code().next()?;
        Some(address.wrapping_sub(code.address).wrapping_add(code.offset))
    }

    /// The file's data at a link-time address.
    pub fn read<T: bytemuck::Pod>(&self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        self.file.fill(
            self.elf.offset_of(address)?,
            bytemuck::bytes_of_mut(&mut value),
        )?;
        Some(value)
    }

    /// The link-time addresses of a symbol that is exported, or that a static program keeps.
    pub fn export(&self, name: &str) -> Option<std::ops::Range<u64>> {
        use object::LittleEndian as LE;
        use object::elf::{SHN_UNDEF, SHT_DYNSYM, SHT_SYMTAB, Sym64};
        const MAX_TABLE_BYTES: u64 = 4 << 20;

        let of_kind = |kind| self.elf.sections.iter().find(|table| table.kind == kind);
        let table = of_kind(SHT_DYNSYM).or_else(|| of_kind(SHT_SYMTAB))?;
        let names = self.elf.sections.get(table.link as usize)?;
        let names = names.bytes(self.file, MAX_TABLE_BYTES)?;
        let places: Vec<_> = memchr::memmem::find_iter(&names, &format!("{name}\0"))
            .take(64)
            .collect();
        places.first()?;
        let count = table.size / size_of::<Sym64<LE>>() as u64;
        let symbols = crate::binary::elf::read_array::<Sym64<LE>>(self.file, table.offset, count)?;
        let symbol = symbols.iter().find(|symbol| {
            symbol.st_shndx.get(LE) != SHN_UNDEF
                && places.contains(&(symbol.st_name.get(LE) as usize))
        })?;
        let start = symbol.st_value.get(LE);
        Some(start..start.checked_add(symbol.st_size.get(LE))?)
    }
}
