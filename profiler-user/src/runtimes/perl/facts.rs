//! What is read from the interpreter's binary. A stripped one still exports its version, its
//! options, and tables of the names and the functions of its ops.

use std::ops::Range;

use profiler_unwind::runtime::perl::mark;
use profiler_unwind::thread_local::ThreadLocal;
use serde::{Deserialize, Serialize};

use super::arch;
use super::lines::Codes;
use super::order::Landmarks;
use super::versions::{self, Version};
use crate::binary::elf::read_array;
use crate::binary::source::Source;
use crate::binary::tables::{self, Mark};
use crate::runtimes::{Candidate, machine, thread_local};

const MAX_OPTIONS_BYTES: u64 = 4096;
const MAX_OP_NAME_BYTES: u64 = 64;
/// An op's code has nine bits.
const MAX_OPS: u64 = 512;
/// Options of `Configure` that move members of which no layout is known.
const UNKNOWN_OPTIONS: [&str; 4] = [
    "PERL_GLOBAL_STRUCT",
    "PERL_RC_STACK",
    "USE_LONG_DOUBLE",
    "USE_QUADMATH",
];

#[derive(Serialize, Deserialize)]
pub(in crate::runtimes) struct Facts {
    pub(super) version: Version,
    /// A [`ThreadLocal`] and its C library.
    pub(super) current: [u64; 3],
    pub(super) library: [u64; 2],
    pub(super) codes: Codes,
    pub(super) landmarks: Landmarks,
}

impl Facts {
    pub(super) fn read(binary: &Candidate, main_loop: Range<u64>) -> Result<Self, String> {
        let version =
            Version::of(binary).ok_or("it is Perl, of a version that it does not tell")?;
        let row = versions::row(version)?;
        let but = |flaw: &str| format!("it is Perl {version}, but {flaw}");

        let options = options(binary).ok_or_else(|| but("it does not tell how it was built"))?;
        let has = |option: &str| options.split(' ').any(|word| word == option);
        if let Some(option) = UNKNOWN_OPTIONS.into_iter().find(|option| has(option)) {
            return Err(but(&format!("it was built with {option}")));
        }
        if !has("USE_ITHREADS") {
            return Err(but("it was built without threads"));
        }
        // This function grows the current stack of contexts, so it has to load that.
        (binary.export("Perl_cxinc"))
            .and_then(|function| machine::decode(binary, &function))
            .filter(|code| arch::loads_member(code, row.stack.into()))
            .ok_or_else(|| but("its interpreter does not have that version's layout"))?;
        let current = current_interpreter(binary).ok_or_else(|| but("it has no PL_thr_key"))?;

        let unknown_ops = || but("its tables of ops cannot be read");
        let ops = Ops::read(binary).ok_or_else(unknown_ops)?;
        let loops = [Some(main_loop), binary.export("Perl_runops_debug")];
        let loops = loops.iter().flatten().flat_map(|it| loop_marks(binary, it));
        let start = (binary.export("perl_run")).and_then(|run| binary.elf.offsets_of(&run));
        Ok(Self {
            version,
            current: bytemuck::cast(current),
            library: bytemuck::cast(thread_local::library_of(binary)),
            codes: ops.codes().ok_or_else(unknown_ops)?,
            landmarks: Landmarks {
                loops: loops.collect(),
                start: start.ok_or_else(|| but("it does not export perl_run"))?,
                catchers: ops.callees("entertry").ok_or_else(unknown_ops)?,
            },
        })
    }
}

fn text_at(binary: &Candidate, address: u64, limit: u64) -> Option<String> {
    let offset = binary.elf.offset_of(address)?;
    String::from_utf8(binary.file.c_string(offset, limit)?).ok()
}

fn options(binary: &Candidate) -> Option<String> {
    let address = binary.symbol("PL_bincompat_options")?.address;
    text_at(binary, address, MAX_OPTIONS_BYTES)
}

/// A thread-local from 5.36, and a pthread key in every version.
fn current_interpreter(binary: &Candidate) -> Option<ThreadLocal> {
    thread_local::find(binary, "PL_current_context").or_else(|| {
        let key = binary.symbol("PL_thr_key")?.address;
        binary.elf.relative(key).map(ThreadLocal::by_key)
    })
}

/// Where the loop holds its interpreter in a register, the rest of it is only its start and its end.
fn loop_marks(binary: &Candidate, function: &Range<u64>) -> Vec<Mark> {
    let code = machine::decode(binary, function).unwrap_or_default();
    let (parts, mark) = match arch::held_argument(&code) {
        Some((parts, register)) => (parts, mark::HELD + register.0),
        None => (vec![function.clone()], mark::CURRENT),
    };
    let ranges = parts.iter().filter_map(|part| binary.elf.offsets_of(part));
    ranges.map(|range| Mark { range, mark }).collect()
}

struct Ops<'a> {
    binary: &'a Candidate<'a>,
    /// By code.
    names: Vec<Option<String>>,
}

impl<'a> Ops<'a> {
    fn read(binary: &'a Candidate) -> Option<Self> {
        let addresses = pointers(binary, "PL_op_name")?.into_iter();
        let names = addresses.map(|address| text_at(binary, address, MAX_OP_NAME_BYTES));
        Some(Self {
            binary,
            names: names.collect(),
        })
    }

    fn code(&self, name: &str) -> Option<u16> {
        let code = (self.names.iter()).position(|known| known.as_deref() == Some(name))?;
        code.try_into().ok()
    }

    fn codes(&self) -> Option<Codes> {
        let [sub, early, eval] = ["leavesub", "return", "leaveeval"].map(|name| self.code(name));
        Some(Codes {
            next_state: self.code("nextstate")?,
            scope: self.code("scope")?,
            leaving: [sub?, early?, eval?],
        })
    }

    /// The file offsets of the functions that an op's own calls or jumps to.
    fn callees(&self, name: &str) -> Option<Vec<Range<u64>>> {
        let binary = self.binary;
        // A library's table leaves the functions that it exports to the loader.
        let start = match binary.symbol(&format!("Perl_pp_{name}")) {
            Some(symbol) => symbol.address,
            None => *pointers(binary, "PL_ppaddr")?.get(usize::from(self.code(name)?))?,
        };
        let functions = tables::functions(binary.file);
        let at = |address: u64| functions.iter().find(|function| function.start == address);
        let code = machine::decode(binary, at(start)?)?;
        let callees = arch::targets(&code).filter_map(at);
        Some(callees.filter_map(|it| binary.elf.offsets_of(it)).collect())
    }
}

/// An exported array of link-time addresses, each of which is in its place or in a relocation.
fn pointers(binary: &Candidate, name: &str) -> Option<Vec<u64>> {
    let table = binary.export(name)?;
    let count = ((table.end - table.start) / 8).min(MAX_OPS);
    let mut pointers: Vec<u64> =
        read_array(binary.file, binary.elf.offset_of(table.start)?, count)?;
    let relocations = binary.elf.relocations(binary.file);
    for entry in relocations.filter(|entry| entry.kind == arch::OWN_ADDRESS) {
        let index = entry.place.wrapping_sub(table.start) / 8;
        if let Some(pointer) = pointers.get_mut(index as usize) {
            *pointer = entry.addend;
        }
    }
    Some(pointers)
}
