//! A newly loaded binary, as the runtimes' detectors see it.

use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;

use memchr::memmem::Finder;
use object::elf::{SHT_DYNSYM, SHT_SYMTAB};
use rustc_hash::FxHashMap;

use crate::binary::elf::{Elf, Entry, Segment, SymbolTable};
use crate::binary::source::Source;

/// A single symbol is not sought among more names than this.
const MAX_NAME_BYTES: u64 = 4 << 20;

const MAX_CONSTANTS_BYTES: u64 = 64 << 20;
const CHUNK_BYTES: usize = 1 << 20;
const MAX_TEXT_BYTES: usize = 512;

/// Link-time addresses, by name.
pub(super) type Symbols = FxHashMap<String, Range<u64>>;

pub(crate) struct Candidate<'a> {
    pub file: &'a File,
    pub elf: Elf,
    /// Read once, so that each runtime which the binary is not costs one search of them.
    exported_names: OnceCell<Vec<u8>>,
    kept_names: OnceCell<Vec<u8>>,
}

impl<'a> Candidate<'a> {
    pub fn new(file: &'a File) -> Option<Self> {
        Some(Self {
            file,
            elf: Elf::parse(file)?,
            exported_names: OnceCell::new(),
            kept_names: OnceCell::new(),
        })
    }

    pub fn code(&self) -> impl Iterator<Item = &Segment> {
        self.elf.segments.iter().filter(|segment| segment.is_code())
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

    fn exports(&self) -> Option<SymbolTable> {
        (self.elf.symbols(SHT_DYNSYM)).or_else(|| self.elf.symbols(SHT_SYMTAB))
    }

    /// Whether a name that it exports or imports ends in this.
    pub fn mentions(&self, name: &str) -> bool {
        let read = || self.exports()?.strings.bytes(self.file, MAX_NAME_BYTES);
        let names = (self.exported_names).get_or_init(|| read().unwrap_or_default());
        memchr::memmem::find(names, format!("{name}\0").as_bytes()).is_some()
    }

    /// A symbol that is exported, or that a static program keeps.
    pub fn symbol(&self, name: &str) -> Option<Entry> {
        self.mentions(name).then_some(())?;
        let (table, whole) = (self.exports()?, format!("{name}\0"));
        let mut found = table.search(self.file, &[&whole]).into_iter();
        found.find_map(|(found, symbol)| (found == name).then_some(symbol))
    }

    /// Its link-time addresses.
    pub fn export(&self, name: &str) -> Option<Range<u64>> {
        self.symbol(name).map(|symbol| symbol.addresses())
    }

    /// The same, for a symbol that it may only keep in its symbol table.
    pub fn defined(&self, name: &str) -> Option<Range<u64>> {
        self.export(name).or_else(|| {
            let read = || (self.elf.symbols(SHT_SYMTAB)?.strings).bytes(self.file, MAX_NAME_BYTES);
            let names = self.kept_names.get_or_init(|| read().unwrap_or_default());
            let whole = format!("{name}\0");
            memchr::memmem::find(names, whole.as_bytes())?;
            self.search(SHT_SYMTAB, &[&whole]).remove(name)
        })
    }

    /// The first C string among its constants that has `start` and passes a test, from there on.
    pub fn constant_from(&self, start: &str, is_wanted: impl Fn(&str) -> bool) -> Option<String> {
        self.text_from(".rodata", start, is_wanted)
    }

    /// The same, in any section.
    pub fn text_from(
        &self,
        section: &str,
        start: &str,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Option<String> {
        let constants = self.elf.section(section)?;
        let (finder, mut chunk) = (Finder::new(start), vec![0; CHUNK_BYTES + MAX_TEXT_BYTES]);
        let mut offsets = (0..constants.size.min(MAX_CONSTANTS_BYTES)).step_by(CHUNK_BYTES);
        offsets.find_map(|offset| {
            let count = self
                .file
                .read_some(constants.offset.checked_add(offset)?, &mut chunk);
            finder.find_iter(&chunk[..count]).find_map(|at| {
                let text = &chunk[at..count.min(at + MAX_TEXT_BYTES)];
                let text = String::from_utf8_lossy(text.split(|&byte| byte == 0).next()?);
                is_wanted(&text).then(|| text.into())
            })
        })
    }

    /// The symbols that the table of this kind defines, and that have one of `parts` in their names.
    pub(super) fn search(&self, kind: u32, parts: &[&str]) -> Symbols {
        let found = self
            .elf
            .symbols(kind)
            .map(|table| table.search(self.file, parts));
        (found.into_iter().flatten())
            .map(|(name, symbol)| (name, symbol.addresses()))
            .collect()
    }
}
