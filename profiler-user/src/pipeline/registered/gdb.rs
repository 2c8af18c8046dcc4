//! GDB's JIT interface: a list of ELF objects in memory, whose sections have their final addresses.
//! LLVM's JITs keep it, and so Numba, Julia and PostgreSQL can.

use object::elf::{ET_REL, SHT_SYMTAB, STT_FUNC};
use profiler_unwind::memory::Memory;

use super::{MAX_OBJECTS, Object};
use crate::binary::elf::{Elf, Section};
use crate::binary::source::{InMemory, Source};

pub(super) const DESCRIPTOR: &str = "__jit_debug_descriptor";
const VERSION: u32 = 1;
/// Only so many sections of one object are taken for code.
const MAX_SECTIONS: usize = 256;
const MAX_SYMBOLS: usize = 1 << 17;

/// The newest come first. `descriptor` is the address of a `struct jit_descriptor`.
pub(super) fn objects(memory: &impl Memory, descriptor: u64) -> impl Iterator<Item = Object> {
    let head = memory.read::<[u64; 3]>(descriptor);
    let mut next = head
        .filter(|head| head[0] as u32 == VERSION)
        .map_or(0, |head| head[2]);
    let mut seen = rustc_hash::FxHashSet::default();
    let symfiles = std::iter::from_fn(move || {
        (next != 0 && seen.insert(next)).then_some(())?;
        let [following, _, address, size] = memory.read(next)?;
        next = following;
        Some(InMemory {
            memory,
            start: address,
            size,
        })
    });
    symfiles
        .take(MAX_OBJECTS)
        .flat_map(|symfile| sections(&symfile).unwrap_or_default())
}

fn sections(symfile: &impl Source) -> Option<Vec<Object>> {
    let elf = Elf::parse(symfile)?;
    let place = |section: &Section| section.address..section.address.saturating_add(section.size);
    let eh_frame = elf
        .section(".eh_frame")
        .filter(|section| section.address != 0);
    let symbols = elf.symbols(SHT_SYMTAB).into_iter();
    let symbols = symbols.flat_map(|table| table.entries(symfile));
    let functions: Vec<_> = (symbols.take(MAX_SYMBOLS))
        .filter(|symbol| symbol.kind == STT_FUNC)
        .collect();
    let code = (0..)
        .zip(&elf.sections)
        .filter(|(_, section)| section.is_code() && section.address != 0);
    let objects = code.take(MAX_SECTIONS).map(|(index, section): (u32, _)| {
        // A relocatable object counts from the start of each section.
        let base = if elf.kind == ET_REL {
            section.address
        } else {
            0
        };
        let own = (functions.iter()).filter(|symbol| u32::from(symbol.section) == index);
        Object {
            code: place(section),
            eh_frame: eh_frame.map_or(0..0, place),
            entries: own
                .map(|symbol| base.wrapping_add(symbol.address))
                .collect(),
        }
    });
    Some(objects.collect())
}
