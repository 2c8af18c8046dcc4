//! Go's function table (`.gopclntab`, Go 1.18 and later), which survives stripping: names, lines,
//! inlined calls and unwind rules. Through it, [`Internals`] finds the runtime's own state.
//!
//! The file is untrusted and may shrink, so it is read through a small cache and never mapped.

mod arch;
mod build;
mod cache;
mod data;
mod frames;
mod heap;
mod internals;
mod module;
mod release;
mod sites;
mod table;
#[cfg(test)]
mod tests;
mod types;

use std::ops::Range;

use profiler_unwind::arch::Rule;

use crate::binary::elf::Elf;
use crate::binary::source::Source;
pub(crate) use build::BuildInfo;
pub use heap::fuzz_heap;
pub(crate) use heap::{Bucket, Heap, HeapError, MAX_BUCKETS, unsampled};
pub(crate) use internals::{Goroutines, HeapProfile, Internals, ThreadLocal};
pub(crate) use release::{Doubt, doubt};
pub(crate) use table::GoTable;
pub(crate) use types::Struct;

/// Reads any bytes as the section `.go.buildinfo`.
#[doc(hidden)]
pub fn fuzz_build_info(bytes: &[u8]) {
    BuildInfo::parse(bytes);
}

/// All that [`Internals`] finds in a program, as lines of a name and a value, for the tests.
#[doc(hidden)]
pub fn internals_of(file: &std::fs::File) -> Option<Vec<(String, String)>> {
    describe_internals(file, &Elf::parse(file)?)
}

fn describe_internals(source: &impl Source, elf: &Elf) -> Option<Vec<(String, String)>> {
    let go = Internals::find(source, elf)?;
    let mut found = Vec::new();
    let mut add = |name: &str, value: &dyn ToString| found.push((name.into(), value.to_string()));
    if let Some(minor) = go.minor() {
        add("minor", &minor);
    }
    if let Some(Goroutines {
        allgs,
        allgptr,
        allglen,
    }) = go.goroutines()
    {
        add("runtime.allgs", &allgs);
        add("runtime.allgptr", &allgptr);
        add("runtime.allglen", &allglen);
    }
    if let Some(HeapProfile {
        mbuckets,
        rate,
        cycle_words,
    }) = go.heap_profile()
    {
        add("runtime.mbuckets", &mbuckets);
        add("runtime.MemProfileRate", &rate);
        add("runtime.memRecordCycle", &(8 * cycle_words));
    }
    if let Some(reasons) = go.wait_reasons() {
        add("reasons", &reasons.join(";"));
    }
    match go.current_g() {
        Some(ThreadLocal::Offset(offset)) => add("g offset", &offset),
        Some(ThreadLocal::Slot(address)) => add("g slot", &address),
        Some(ThreadLocal::Register) | None => {}
    }
    let inner = |field| go.g()?.inner(field);
    for (name, fields) in [("g", go.g()), ("m", inner("m")), ("gobuf", inner("sched"))] {
        let Some(fields) = fields else { continue };
        add(&format!("runtime.{name}"), &fields.size);
        for field in fields.names() {
            if let (Some(offset), Some(size)) = (fields.offset(field), fields.size_of(field)) {
                add(
                    &format!("runtime.{name}.{field}"),
                    &format!("{offset} {size}"),
                );
            }
        }
    }
    Some(found)
}

/// Reads any bytes as a Go program, and returns how many rows and names it found.
#[doc(hidden)]
pub fn fuzz_go(bytes: &[u8]) -> usize {
    Elf::parse(bytes).and_then(|elf| doubt(&bytes, &elf));
    if let Some(elf) = Elf::parse(bytes) {
        describe_internals(&bytes, &elf);
    }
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
