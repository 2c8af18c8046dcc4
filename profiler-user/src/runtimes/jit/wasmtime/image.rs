//! Reads the functions of one compiled module, which lies in memory as a whole ELF object.

use std::ops::Range;
use std::sync::Arc;

use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::{LittleEndian as LE, pod};
use profiler_model::Language;

use super::names::GuestNames;
use crate::binary::elf::WASMTIME_OS_ABI;
use crate::runtimes::jit::Name;

const PAGE: u64 = 4096;
/// How far before the code the header may lie.
const MAX_HEADER_PAGES: u64 = 16;
const MAX_SECTIONS: u16 = 256;
const MAX_SECTION_BYTES: u64 = 24 << 20;
/// For the names of all of a module's functions. Those beyond it get none.
const MAX_NAME_BYTES: usize = 16 << 20;

/// Fills all of a buffer from an address, or returns false.
pub(super) type Memory<'a> = &'a dyn Fn(u64, &mut [u8]) -> bool;

struct Function {
    /// From the start of `.text`.
    code: Range<u32>,
    /// In [`Module::names`].
    name: Range<u32>,
    demangled: Option<Arc<Name>>,
}

pub(super) struct Module {
    /// In the order of their code.
    functions: Vec<Function>,
    names: Vec<u8>,
}

struct Image<'a> {
    memory: Memory<'a>,
    base: u64,
}

impl Image<'_> {
    fn records<T: pod::Pod + Copy>(&self, offset: u64, bytes: u64) -> Option<Vec<T>> {
        Some(
            pod::slice_from_all_bytes(&self.bytes(offset, bytes)?)
                .ok()?
                .to_vec(),
        )
    }

    fn bytes(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (length <= MAX_SECTION_BYTES).then_some(length as usize)?];
        (self.memory)(self.base.checked_add(offset)?, &mut bytes).then_some(bytes)
    }

    fn section(&self, header: &SectionHeader64<LE>) -> Option<Vec<u8>> {
        self.bytes(header.sh_offset.get(LE), header.sh_size.get(LE))
    }
}

fn string(table: &[u8], at: u32) -> &[u8] {
    super::super::jitdump::until_end(table.get(at as usize..).unwrap_or_default())
}

impl Module {
    /// The module whose `.text` starts at this address.
    pub fn find(memory: Memory, text: u64) -> Option<Self> {
        for pages in 1..=MAX_HEADER_PAGES {
            let base = text.checked_sub(pages * PAGE)?;
            let image = Image { memory, base };
            let size = size_of::<FileHeader64<LE>>() as u64;
            let header: FileHeader64<LE> = *image.records(0, size)?.first()?;
            if header.e_ident.magic == elf::ELFMAG {
                return Self::read(&image, &header, pages * PAGE);
            }
        }
        None
    }

    fn read(image: &Image, header: &FileHeader64<LE>, text_offset: u64) -> Option<Self> {
        let count = header.e_shnum.get(LE);
        if header.e_ident.os_abi != WASMTIME_OS_ABI || count > MAX_SECTIONS {
            return None;
        }
        let size = u64::from(count) * size_of::<SectionHeader64<LE>>() as u64;
        let sections: Vec<SectionHeader64<LE>> = image.records(header.e_shoff.get(LE), size)?;
        let titles = image.section(sections.get(usize::from(header.e_shstrndx.get(LE)))?)?;
        let place = |title: &[u8]| {
            (sections.iter()).position(|section| string(&titles, section.sh_name.get(LE)) == title)
        };
        let content = |title: &[u8]| image.section(&sections[place(title)?]);
        let text = place(b".text").filter(|&at| sections[at].sh_offset.get(LE) == text_offset)?;
        let (symbols, strings) = (content(b".symtab")?, content(b".strtab")?);
        let (guest, info) = (content(b".name.wasm"), content(b".wasmtime.info"));
        let (guest, info) = (guest.unwrap_or_default(), info.unwrap_or_default());
        let guest = GuestNames::new(&guest, &info);

        let (mut functions, mut names) = (Vec::new(), Vec::new());
        for symbol in pod::slice_from_all_bytes::<Sym64<LE>>(&symbols).ok()? {
            let start = u32::try_from(symbol.st_value.get(LE)).ok()?;
            let end = start.checked_add(u32::try_from(symbol.st_size.get(LE)).ok()?)?;
            let name = guest.best(string(&strings, symbol.st_name.get(LE)));
            let is_code = usize::from(symbol.st_shndx.get(LE)) == text && start < end;
            if is_code && !name.is_empty() && names.len() + name.len() <= MAX_NAME_BYTES {
                functions.push(Function {
                    code: start..end,
                    name: names.len() as u32..(names.len() + name.len()) as u32,
                    demangled: None,
                });
                names.extend_from_slice(name);
            }
        }
        functions.sort_unstable_by_key(|function| function.code.start);
        Some(Self { functions, names })
    }

    pub fn name(&mut self, offset: u64) -> Option<Arc<Name>> {
        let offset = u32::try_from(offset).ok()?;
        let after = (self.functions).partition_point(|function| function.code.start <= offset);
        let function = &mut self.functions[after.checked_sub(1)?];
        let written = &self.names[function.name.start as usize..function.name.end as usize];
        function.code.contains(&offset).then(|| {
            let demangle = || Arc::new(Name::new(written, Language::Wasm));
            function.demangled.get_or_insert_with(demangle).clone()
        })
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.functions) + self.names.len()
    }
}

/// A memory in which `bytes` lie at address zero.
pub(super) fn memory_of(bytes: &[u8]) -> impl Fn(u64, &mut [u8]) -> bool {
    |address, out| {
        let found = (bytes.get(address as usize..)).and_then(|rest| rest.get(..out.len()));
        found.map(|found| out.copy_from_slice(found)).is_some()
    }
}

pub(in crate::runtimes::jit) fn fuzz(bytes: &[u8]) {
    if let Some(mut module) = Module::find(&memory_of(bytes), PAGE) {
        (0..PAGE).for_each(|offset| drop(module.name(offset)));
    }
    let (names, info) = bytes.split_at(bytes.len() / 2);
    GuestNames::new(names, info).best(b"wasm[0]::function[1]::a");
}
