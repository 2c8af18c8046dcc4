//! Reads the functions of one compiled module, which lies in memory as a whole ELF object.

use std::ops::Range;

use object::elf::SHT_SYMTAB;
use profiler_model::Language;
use profiler_unwind::arch::MAX_PAGE_BYTES;
use profiler_unwind::memory::Memory;

use super::names::GuestNames;
use crate::binary::elf::{Elf, WASMTIME_OS_ABI};
use crate::binary::source::{InMemory, Source};
use crate::runtimes::{Functions, NamedFrame};

/// How far before the code the header may lie. Wasmtime aligns both for any kernel.
const MAX_HEADER_PAGES: u64 = 16;
const MAX_SECTION_BYTES: u64 = 24 << 20;
const MAX_SYMBOLS: u64 = 1 << 20;
const MAX_SYMBOL_BYTES: usize = 4096;
/// For the names of all of a module's functions. Those beyond it get none.
const MAX_NAME_BYTES: usize = 16 << 20;

struct Function {
    /// From the start of `.text`.
    code: Range<u32>,
    /// In [`Module::names`].
    name: Range<u32>,
    demangled: Option<Functions>,
}

pub(super) struct Module {
    /// In the order of their code.
    functions: Vec<Function>,
    names: Vec<u8>,
}

fn string(table: &[u8], at: u32) -> &[u8] {
    let rest = table.get(at as usize..).unwrap_or_default();
    let rest = &rest[..rest.len().min(MAX_SYMBOL_BYTES)];
    &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
}

impl Module {
    /// The module whose `.text` starts at this address.
    pub fn find(memory: &impl Memory, text: u64) -> Option<Self> {
        for distance in (1..=MAX_HEADER_PAGES).map(|pages| pages * MAX_PAGE_BYTES) {
            let start = text.checked_sub(distance)?;
            if memory.read::<[u8; 4]>(start)? == object::elf::ELFMAG {
                return Self::read(&InMemory::at(memory, start), distance);
            }
        }
        None
    }

    fn read(source: &impl Source, text_offset: u64) -> Option<Self> {
        let elf = Elf::parse(source).filter(|elf| elf.os_abi == WASMTIME_OS_ABI)?;
        let text = elf
            .section(".text")
            .filter(|text| text.offset == text_offset)?;
        let symbols = elf
            .symbols(SHT_SYMTAB)
            .filter(|table| table.count() <= MAX_SYMBOLS)?;
        let strings = symbols.strings.bytes(source, MAX_SECTION_BYTES)?;
        let [guest, info] = [".name.wasm", ".wasmtime.info"].map(|name| {
            let section = elf.section(name);
            (section.and_then(|it| it.bytes(source, MAX_SECTION_BYTES))).unwrap_or_default()
        });
        let guest = GuestNames::new(&guest, &info);

        let (mut functions, mut names) = (Vec::new(), Vec::new());
        for symbol in symbols.entries(source) {
            let start = u32::try_from(symbol.address).ok()?;
            let end = start.checked_add(u32::try_from(symbol.size).ok()?)?;
            let name = guest.best(string(&strings, symbol.name));
            let section = elf.sections.get(usize::from(symbol.section));
            let is_code = section.is_some_and(|it| std::ptr::eq(it, text)) && start < end;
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

    pub fn name(&mut self, offset: u64) -> Option<Functions> {
        let offset = u32::try_from(offset).ok()?;
        let after = (self.functions).partition_point(|function| function.code.start <= offset);
        let function = &mut self.functions[after.checked_sub(1)?];
        let written = &self.names[function.name.start as usize..function.name.end as usize];
        function.code.contains(&offset).then(|| {
            let demangle = || Functions::from([NamedFrame::demangled(written, Language::Wasm)]);
            function.demangled.get_or_insert_with(demangle).clone()
        })
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.functions) + self.names.len()
    }
}

pub(in crate::runtimes) fn fuzz(bytes: &[u8]) {
    if let Some(mut module) = Module::find(&bytes, MAX_PAGE_BYTES) {
        (0..MAX_PAGE_BYTES).for_each(|offset| drop(module.name(offset)));
    }
    let (names, info) = bytes.split_at(bytes.len() / 2);
    GuestNames::new(names, info).best(b"wasm[0]::function[1]::a");
}
