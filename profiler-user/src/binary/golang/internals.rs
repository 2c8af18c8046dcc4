//! Where Go's runtime keeps its state, found with no symbols and no DWARF.
//!
//! The function table names every function even in a stripped program. A few short ones in the
//! runtime name the variables that we need, and the type descriptors that the collector and
//! reflection use give the fields of its structs. All addresses are link-time addresses.

use std::ops::Range;

use super::GoTable;
use super::arch::{Code, FINDS_GOROUTINE};
use super::data::Data;
use super::release;
use super::types::Struct;
use crate::binary::elf::Elf;
use crate::binary::source::Source;

/// The runtime's functions lie among the first so many.
const MAX_RUNTIME_FUNCTIONS: u64 = 8192;
const MAX_FUNCTION_BYTES: u64 = 16 << 10;
const MAX_DECODED: usize = 32;
const DECODED: [&str; 8] = [
    "runtime.allgadd",
    "runtime.goroutineheader",
    "runtime.mProf_FlushLocked",
    "runtime.malg",
    "runtime.nextSample",
    "runtime.profilealloc",
    FINDS_GOROUTINE,
    "runtime.waitReason.String",
];
/// `MemProfileRate` in the file, if it has a value there: in Go 1.19 it gets one at start-up.
const DEFAULT_HEAP_RATE: u64 = 512 << 10;
/// The second entry of `waitReasonStrings`, which tells it from other tables of strings.
const FIRST_WAIT_REASON: &str = "GC assist marking";
const MAX_REASON_BYTES: u64 = 128;

/// The list of all goroutines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Goroutines {
    /// A slice, which changes under a lock.
    pub allgs: u64,
    /// The slice's pointer and length again, for readers without the lock: read the length first.
    pub allgptr: u64,
    pub allglen: u64,
}

/// The heap profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HeapProfile {
    /// Points to the newest bucket.
    pub mbuckets: u64,
    /// `MemProfileRate`
    pub rate: u64,
    /// The words in a `memRecordCycle`, which has no descriptor. The first two are the counts.
    pub cycle_words: usize,
}

/// Where a thread keeps the pointer to its current `g`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ThreadLocal {
    /// This far from the thread pointer.
    Offset(i64),
    /// In a library: the loader puts that distance in the word at this address.
    Slot(u64),
    /// Nowhere but in a register.
    Register,
}

/// One Go program or library. Each answer is `None` unless the code has just the expected shape.
pub(crate) struct Internals<'a, S> {
    data: Data<'a, S>,
    minor: Option<u32>,
    functions: Vec<(&'static str, Code)>,
}

impl<'a, S: Source> Internals<'a, S> {
    /// `None` unless Go 1.18 or later built it.
    pub fn find(source: &'a S, elf: &'a Elf) -> Option<Self> {
        let table = GoTable::find(source, elf)?;
        let decode = |name: String, range: Range<u64>| {
            let name = DECODED.into_iter().find(|wanted| *wanted == name)?;
            let bytes = table.code(range.clone(), MAX_FUNCTION_BYTES)?;
            Some((name, Code::decode(&bytes, range.start)))
        };
        let functions = (0..table.count.min(MAX_RUNTIME_FUNCTIONS))
            .map_while(|index| table.function(index))
            .filter_map(|function| decode(table.name(function.name)?, function.range))
            .take(MAX_DECODED)
            .collect();
        Some(Self {
            data: Data::new(source, elf),
            minor: release::minor(source, elf),
            functions,
        })
    }

    /// 26 for Go 1.26.
    pub fn minor(&self) -> Option<u32> {
        self.minor
    }

    /// A wrapper between calling conventions has the name of the function that it wraps.
    fn code<'b>(&'b self, names: &'b [&str]) -> impl Iterator<Item = &'b Code> {
        let named = (self.functions.iter()).filter(|(name, _)| names.contains(name));
        named.map(|(_, code)| code)
    }

    pub fn goroutines(&self) -> Option<Goroutines> {
        self.code(&["runtime.allgadd"]).find_map(|code| {
            let words = Vec::from_iter(code.words());
            let has = |start: u64, offset| words.contains(&start.wrapping_add(offset));
            // `append` stores all three words of the slice, and `allgptr` is only compared.
            let allgs = code
                .stored()
                .min()
                .filter(|&at| has(at, 8) && has(at, 16))?;
            let is_other = |at: &u64| at.wrapping_sub(allgs) >= 24;
            let allgptr = only(words.iter().copied().filter(is_other))?;
            let allglen = (code.exchanged().last()).filter(|at| is_other(at) && *at != allgptr)?;
            Some(Goroutines {
                allgs,
                allgptr,
                allglen,
            })
        })
    }

    /// The text of each `g.waitreason`, by its number. The first is empty.
    pub fn wait_reasons(&self) -> Option<Vec<String>> {
        let entry = |table: u64, index: u8| {
            let at = table.checked_add(16 * u64::from(index))?;
            self.data.string(at, MAX_REASON_BYTES)
        };
        self.code(&["runtime.waitReason.String", "runtime.goroutineheader"])
            .flat_map(Code::indexed_by_byte)
            .filter(|&(table, _)| entry(table, 1).as_deref() == Some(FIRST_WAIT_REASON))
            .find_map(|(table, count)| (0..count).map(|index| entry(table, index)).collect())
    }

    /// Also `None` for a release whose records are not known.
    pub fn heap_profile(&self) -> Option<HeapProfile> {
        let cycle_words = match self.minor? {
            18..=26 => 4,
            27 => 2,
            _ => return None,
        };
        let words = |names| self.code(names).flat_map(Code::words);
        // Before it comes `mcache0`.
        let rate = words(&["runtime.profilealloc", "runtime.nextSample"]).last()?;
        let initial = self.data.read(rate).unwrap_or(DEFAULT_HEAP_RATE);
        (initial == DEFAULT_HEAP_RATE).then_some(())?;
        Some(HeapProfile {
            mbuckets: only(words(&["runtime.mProf_FlushLocked"]))?,
            rate,
            cycle_words,
        })
    }

    /// `runtime.g`, which leads to the other structs: `g.offset("sched.sp")`, or
    /// `g.inner("m")?.offset("curg")`.
    pub fn g(&self) -> Option<Struct<'_, S>> {
        (self.code(&["runtime.malg"]).flat_map(Code::addresses))
            .find_map(|address| Struct::of_g(&self.data, address))
    }

    /// In a signal handler or on the system stack that `g` is not the goroutine: `g.m.curg` is.
    pub fn current_g(&self) -> Option<ThreadLocal> {
        let is_set = |flag| self.data.read::<u8>(flag).is_some_and(|it| it != 0);
        (self.code(&[FINDS_GOROUTINE])).find_map(|code| code.thread_local(is_set))
    }
}

/// The one value that all the items have.
fn only(items: impl IntoIterator<Item = u64>) -> Option<u64> {
    let mut items = items.into_iter();
    items.next().filter(|&first| items.all(|it| it == first))
}
