//! Finds out how a binary reaches one of its thread-locals, and which C library keeps them.
//!
//! The linker has chosen among the ELF models, and the relocations that it has left say which.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
#[cfg(test)]
mod tests;

use object::elf::{DF_1_PIE, DT_FLAGS_1, DT_NEEDED, PT_TLS, STT_TLS};
use profiler_unwind::arch::{GLIBC, MUSL, distance_in_program};
use profiler_unwind::thread_local::{CLibrary, ThreadLocal};

use super::Candidate;
use crate::binary::elf::Relocation;

/// `None` unless the binary exports a thread-local of this name, and has a way to reach it.
pub(super) fn find(binary: &Candidate, name: &str) -> Option<ThreadLocal> {
    let (elf, file) = (&binary.elf, binary.file);
    let symbol = binary.symbol(name).filter(|found| found.kind == STT_TLS)?;
    let way = |entry: Relocation| {
        // A relocation with no symbol leads to the start of the binary's block.
        let is_own = entry.symbol == symbol.index;
        (is_own || entry.symbol == 0).then_some(())?;
        let offset = if is_own { 0 } else { symbol.address };
        let at = elf.relative(entry.place)?;
        Some(match entry.kind {
            arch::DISTANCE => ThreadLocal::by_distance(at, offset.wrapping_sub(entry.addend)),
            arch::DESCRIPTOR => ThreadLocal::by_descriptor(at, offset.wrapping_sub(entry.addend)),
            arch::MODULE if is_own => ThreadLocal::by_module(at, 0),
            arch::MODULE => {
                let [_, linked]: [u64; 2] = binary.read(entry.place)?;
                ThreadLocal::by_module(at, offset.wrapping_sub(linked))
            }
            _ => return None,
        })
    };
    // The variable's own comes first: the loader may have given it another binary's definition.
    let own = elf.relocations(file).filter(|entry| entry.symbol != 0);
    own.chain(elf.relocations(file)).find_map(way).or_else(|| {
        let flags = elf.dynamic_value(file, DT_FLAGS_1).unwrap_or(0);
        (elf.is_program() || flags & u64::from(DF_1_PIE) != 0).then_some(())?;
        let block = elf.segment(PT_TLS)?;
        let start = distance_in_program(block.address, block.memory_size, block.alignment);
        Some(ThreadLocal::fixed(start.wrapping_add(symbol.address)))
    })
}

/// The C library that has a file of this name.
pub(super) fn library_called(name: &[u8]) -> Option<CLibrary> {
    if name == b"libc.so.6" || name.starts_with(b"libc-2.") {
        Some(GLIBC)
    } else {
        let is_musl = name.starts_with(b"ld-musl-") || name.starts_with(b"libc.musl-");
        (is_musl || name == b"libc.so").then_some(MUSL)
    }
}

/// The one that a binary was linked against. A process may run it with another.
pub(super) fn library_of(binary: &Candidate) -> CLibrary {
    let mut needed = binary.elf.dynamic_texts(binary.file, DT_NEEDED);
    (needed.find_map(|name| library_called(&name))).unwrap_or_default()
}
