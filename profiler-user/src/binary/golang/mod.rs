//! Go's function table (`.gopclntab`, Go 1.18 and later), which survives stripping: names, lines,
//! inlined calls and unwind rules.
//!
//! The file is untrusted and may shrink, so it is read through a small cache and never mapped.

mod arch;
mod build;
mod cache;
mod frames;
mod module;
mod release;
mod table;
#[cfg(test)]
mod tests;

use std::ops::Range;

use profiler_unwind::arch::Rule;

use crate::binary::elf::Elf;
pub(crate) use build::BuildInfo;
pub(crate) use release::{Doubt, doubt};
pub(crate) use table::GoTable;

/// Reads any bytes as the section `.go.buildinfo`.
#[doc(hidden)]
pub fn fuzz_build_info(bytes: &[u8]) {
    BuildInfo::parse(bytes);
}

/// Reads any bytes as a Go program, and returns how many rows and names it found.
#[doc(hidden)]
pub fn fuzz_go(bytes: &[u8]) -> usize {
    Elf::parse(bytes).and_then(|elf| doubt(&bytes, &elf));
    let Some(table) = Elf::parse(bytes).and_then(|elf| GoTable::find(bytes, &elf)) else {
        return 0;
    };
    let mut found = 0;
    let _ = table.each_row(|range: Range<u64>, _: Rule| {
        found += 1 + table.frames(range.start).map_or(0, |frames| frames.len());
        if found < 2000 { Ok(()) } else { Err(()) }
    });
    found
}
