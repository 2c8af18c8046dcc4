//! GDB's JIT interface: a list of ELF objects in memory, whose sections have their final addresses.
//! LLVM's JITs keep it, and so Numba, Julia and PostgreSQL can.

use object::LittleEndian as LE;
use object::elf::{ET_REL, FileHeader64, SHT_SYMTAB, STT_FUNC, Sym64};
use profiler_unwind::memory::Memory;

use super::{MAX_OBJECTS, Object};
use crate::binary::elf::{Elf, Section, read_array};
use crate::binary::source::Source;

pub(super) const DESCRIPTOR: &str = "__jit_debug_descriptor";
const VERSION: u32 = 1;
/// Only so many sections of one object are taken for code.
const MAX_SECTIONS: usize = 256;

/// An object's bytes in its process.
struct Symfile<'a, M> {
    memory: &'a M,
    address: u64,
    size: u64,
}

impl<M: Memory> Source for Symfile<'_, M> {
    fn read_some(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let count = self.size.saturating_sub(offset).min(buffer.len() as u64) as usize;
        let is_read =
            (self.memory).read_bytes(self.address.wrapping_add(offset), &mut buffer[..count]);
        if is_read { count } else { 0 }
    }
}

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
        Some(Symfile {
            memory,
            address,
            size,
        })
    });
    symfiles
        .take(MAX_OBJECTS)
        .flat_map(|symfile| sections(&symfile).unwrap_or_default())
}

fn sections(symfile: &impl Source) -> Option<Vec<Object>> {
    let header = *read_array::<FileHeader64<LE>>(symfile, 0, 1)?.first()?;
    let elf = Elf::parse(symfile)?;
    let place = |section: &Section| section.address..section.address.saturating_add(section.size);
    let eh_frame = elf
        .section(".eh_frame")
        .filter(|section| section.address != 0);
    let table = elf
        .sections
        .iter()
        .find(|section| section.kind == SHT_SYMTAB);
    let symbols = table.and_then(|table| {
        read_array::<Sym64<LE>>(
            symfile,
            table.offset,
            table.size / size_of::<Sym64<LE>>() as u64,
        )
    });
    let code = (0..)
        .zip(&elf.sections)
        .filter(|(_, section)| section.is_code() && section.address != 0);
    let objects = code.take(MAX_SECTIONS).map(|(index, section): (u32, _)| {
        // A relocatable object counts from the start of each section.
        let base = if header.e_type.get(LE) == ET_REL {
            section.address
        } else {
            0
        };
        let functions = symbols.iter().flatten().filter(|symbol| {
            symbol.st_type() == STT_FUNC && u32::from(symbol.st_shndx.get(LE)) == index
        });
        Object {
            code: place(section),
            eh_frame: eh_frame.map_or(0..0, place),
            entries: functions
                .map(|symbol| base.wrapping_add(symbol.st_value.get(LE)))
                .collect(),
        }
    });
    Some(objects.collect())
}
