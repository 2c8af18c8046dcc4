//! Compiles a binary's unwind information to the table that [`profiler_unwind::table`] searches.
//!
//! Each of the [`SOURCES`] gives rows by link-time address, and fills only the gaps that the ones
//! before it left. The file is untrusted and may shrink at any time, so it is read and never mapped.

mod arch;
mod binary;
mod cfi;
mod encode;
mod gaps;
mod go;
#[cfg(target_arch = "x86_64")]
mod precompiled;
mod rows;
mod switches;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::ops::Range;

use profiler_unwind::arch::Rule;
use profiler_unwind::memory::Memory;
use profiler_unwind::table::{Block, Table};
use serde::{Deserialize, Serialize};

use self::binary::{Binary, Watched};
pub(crate) use self::rows::Rows;
use super::source::{self, InMemory};

/// Gives the rows of one kind of unwind information. It is shown the rows known so far.
type Source = fn(&Binary, &Rows) -> Result<Rows, CompileError>;

/// The most trusted comes first.
const SOURCES: &[(&str, Source)] = &[
    (".gopclntab", go::rows),
    ("stack switches", switches::rows),
    (".eh_frame", cfi::eh_frame),
    (".debug_frame", cfi::debug_frame),
    ("PLT stubs", arch::plt_rows),
    #[cfg(target_arch = "x86_64")]
    ("frame pointers", arch::swept_rows),
    ("machine code", arch::inferred_rows),
];

/// One binary's table, ready to load.
pub struct Compiled {
    pub table: Table,
    pub blocks: Vec<Block>,
    pub rows: usize,
    /// The size of the executable sections, padding between functions included.
    pub code_bytes: u64,
    /// The sources that gave rows or failed, most trusted first.
    pub sources: Vec<Contribution>,
}

/// What one kind of unwind information added to a table.
#[derive(Debug)]
pub struct Contribution {
    pub name: &'static str,
    /// The code that it was the first to describe.
    pub bytes: u64,
    /// Why it could not be read.
    pub error: Option<CompileError>,
}

/// Asks that the rules for some code carry a mark: see [`Rule::with_mark`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// File offsets.
    pub range: Range<u64>,
    pub mark: u8,
}

#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error("cannot read the file: {0}")]
    Read(#[from] io::Error),
    #[error("not an ELF file")]
    NotElf,
    #[error("not a 64-bit {} binary", arch::NAME)]
    OtherArchitecture,
    #[error("malformed {0}")]
    Malformed(&'static str),
    #[error("{what} is over the limit of {limit}")]
    TooLarge { what: &'static str, limit: u64 },
}

impl Compiled {
    /// The rule for the instruction at a file offset.
    pub fn find(&self, offset: u64) -> Rule {
        let rule = self.table.find(offset, |n| self.blocks.get(n as usize));
        rule.unwrap_or(Rule::NO_ROW)
    }

    /// The share of the code that has a rule, from 0 to 1. Padding keeps it a little under 1.
    pub fn coverage(&self) -> f64 {
        let covered: u64 = self.sources.iter().map(|source| source.bytes).sum();
        (covered as f64 / self.code_bytes.max(1) as f64).min(1.0)
    }
}

/// Builds the table for an executable, a shared library or a precompiled .NET assembly.
///
/// A source that is malformed or too large costs only its own rows: see [`Compiled::sources`].
pub fn compile(file: &File, marks: &[Mark]) -> Result<Compiled, CompileError> {
    compile_any(file, file.metadata()?.len(), marks)
}

fn compile_any(
    source: &dyn source::Source,
    size: u64,
    marks: &[Mark],
) -> Result<Compiled, CompileError> {
    match Binary::parse(source, size) {
        Err(CompileError::NotElf) => {
            let compiled = finish(&Watched::new(source, size), Rows::new(0), 0, Vec::new())?;
            (Some(compiled).filter(|it| !it.sources.is_empty())).ok_or(CompileError::NotElf)
        }
        binary => compile_from(&binary?, SOURCES, marks),
    }
}

fn open(file: &File) -> Result<Binary<'_>, CompileError> {
    Binary::parse(file, file.metadata()?.len())
}

/// [`compile`] for a file in memory, for fuzzers.
#[doc(hidden)]
pub fn compile_bytes(bytes: &[u8], marks: &[Mark]) -> Result<Compiled, CompileError> {
    compile_any(&bytes, bytes.len() as u64, marks)
}

/// Reads any bytes as if they were part of some code that is too large to trace, for fuzzers.
#[cfg(target_arch = "x86_64")]
#[doc(hidden)]
pub fn sweep_bytes(code: &[u8]) -> Result<(), CompileError> {
    arch::sweep(code, 0, &mut Rows::new(0))
}

/// The link-time addresses of each function that has an unwind entry, in ascending order.
pub(crate) fn functions(file: &File) -> Vec<Range<u64>> {
    open(file).map_or_else(|_| Vec::new(), |binary| cfi::functions(&binary))
}

/// The addresses of each function that an `.eh_frame` in memory describes, in ascending order.
pub(crate) fn functions_in_memory(memory: &impl Memory, eh_frame: Range<u64>) -> Vec<Range<u64>> {
    let source = InMemory::at(memory, 0);
    cfi::functions(&Binary::in_memory(&source, 0..0, eh_frame, Vec::new()))
}

/// The rule for each stretch of some code in memory. Functions start at `entries`.
pub(crate) fn compile_in_memory(
    memory: &impl Memory,
    code: Range<u64>,
    eh_frame: Range<u64>,
    entries: Vec<u64>,
) -> Result<Vec<(Range<u64>, Rule)>, CompileError> {
    let source = InMemory::at(memory, 0);
    let binary = Binary::in_memory(&source, code.clone(), eh_frame, entries);
    let sources: [(_, Source); 2] = [
        (".eh_frame", cfi::eh_frame),
        ("machine code", arch::inferred_rows),
    ];
    Ok(gather(&binary, &sources)?.0.within(code).collect())
}

fn gather(
    binary: &Binary,
    sources: &[(&'static str, Source)],
) -> Result<(Rows, Vec<Contribution>), CompileError> {
    let mut known = binary.no_rows();
    let mut contributions = Vec::new();
    for &(name, source) in sources {
        let filled = source(binary, &known).and_then(|rows| known.fill(rows));
        binary.source.check()?;
        let (bytes, error) = match filled {
            Ok(0) => continue,
            Ok(bytes) => (bytes, None),
            Err(error) => (0, Some(error)),
        };
        contributions.push(Contribution { name, bytes, error });
    }
    Ok((known, contributions))
}

fn compile_from(
    binary: &Binary,
    sources: &[(&'static str, Source)],
    marks: &[Mark],
) -> Result<Compiled, CompileError> {
    let (known, contributions) = gather(binary, sources)?;
    let placed = by_file_offset(binary, known, marks)?;
    let code_bytes = binary.code().iter().map(|code| code.end - code.start).sum();
    finish(&binary.source, placed, code_bytes, contributions)
}

/// Adds the rows of the file's .NET assemblies, which follow any ELF code, and encodes all.
fn finish(
    source: &Watched,
    mut placed: Rows,
    mut code_bytes: u64,
    mut contributions: Vec<Contribution>,
) -> Result<Compiled, CompileError> {
    if let Some(added) = arch::add_precompiled(source, &mut placed) {
        code_bytes += added.bytes;
        contributions.push(added);
    }
    source.check()?;
    let (table, blocks, rows) = encode::encode(&placed);
    Ok(Compiled {
        table,
        blocks,
        rows,
        code_bytes,
        sources: contributions,
    })
}

/// Moves rows from addresses to file offsets, and marks them. Where marks overlap, the lower wins.
fn by_file_offset(binary: &Binary, known: Rows, marks: &[Mark]) -> Result<Rows, CompileError> {
    let mut segments: Vec<_> = binary.executable_segments().collect();
    segments.sort_by_key(|segment| segment.offset);
    let mut marks: Vec<_> = marks.iter().filter(|m| !m.range.is_empty()).collect();
    marks.sort_by_key(|mark| mark.range.start);
    let mut marks = marks.into_iter().peekable();

    let mut placed = Rows::new(0);
    let mut done = 0u64;
    for segment in segments {
        let offset = |address| address - segment.addresses.start + segment.offset;
        // Segments that overlap in the file must not multiply the work.
        let first = segment.addresses.start + done.saturating_sub(segment.offset);
        done = done.max(offset(segment.addresses.end));
        for (range, rule) in known.within(first..segment.addresses.end) {
            let (mut start, end) = (offset(range.start), offset(range.end));
            while start < end {
                while marks.next_if(|mark| mark.range.end <= start).is_some() {}
                let (stop, rule) = match marks.peek() {
                    Some(m) if m.range.start <= start => (m.range.end, rule.with_mark(m.mark)),
                    Some(m) => (m.range.start, rule),
                    None => (end, rule),
                };
                placed.push(start..stop.min(end), rule)?;
                start = stop;
            }
        }
    }
    Ok(placed)
}
