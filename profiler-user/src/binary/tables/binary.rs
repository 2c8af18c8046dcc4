//! An ELF file as the compiler of tables sees it: addresses that cannot overflow, and reads whose
//! failures have a reason.

use std::cell::Cell;
use std::io::{self, Read};
use std::ops::Range;

use object::elf::{self, CompressionHeader64};
use object::{LittleEndian as LE, pod};

use super::{CompileError, Rows, arch};
use crate::binary::elf::{Elf, Flaw, Section, Segment, WASMTIME_OS_ABI, unpacked};
use crate::binary::source::Source;

/// The most that is read, or decompressed, in one piece.
const MAX_READ_BYTES: u64 = 64 << 20;
const MAX_SEGMENTS: u64 = 256;
const MAX_SYMBOLS: usize = 1 << 20;
/// No process has an address this high, and sums of lower ones cannot overflow.
const ADDRESS_LIMIT: u64 = 1 << 57;

/// Remembers a read that failed short of the end, which other readers take for the end.
pub(crate) struct Watched<'a> {
    source: &'a dyn Source,
    size: u64,
    has_failed: Cell<bool>,
}

impl Source for Watched<'_> {
    fn read_some(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let due = self.size.saturating_sub(offset).min(buffer.len() as u64) as usize;
        let count = self.source.read_some(offset, &mut buffer[..due]);
        self.has_failed.set(self.has_failed.get() || count < due);
        count
    }
}

impl<'a> Watched<'a> {
    pub fn new(source: &'a dyn Source, size: u64) -> Self {
        Self {
            source,
            size,
            has_failed: Cell::new(false),
        }
    }

    /// Another try may succeed, so half a table must not pass for this binary's.
    pub fn check(&self) -> Result<(), CompileError> {
        match self.has_failed.get() {
            true => Err(io::Error::other("it has shrunk, or its device has failed").into()),
            false => Ok(()),
        }
    }
}

/// The part of a segment or a section that comes from the file.
#[derive(Clone)]
pub(crate) struct Part {
    pub offset: u64,
    pub addresses: Range<u64>,
}

pub(crate) struct Binary<'a> {
    pub source: Watched<'a>,
    pub elf: Elf,
    /// Where functions start, if there is no symbol table to say so.
    entries: Vec<u64>,
}

fn span(start: u64, size: u64) -> Option<Range<u64>> {
    (start < ADDRESS_LIMIT && size < ADDRESS_LIMIT).then(|| start..start + size)
}

fn at_most(limit: u64, what: &'static str, amount: u64) -> Result<u64, CompileError> {
    if amount > limit {
        return Err(CompileError::TooLarge { what, limit });
    }
    Ok(amount)
}

fn decompress(format: u32, data: &[u8], size: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; size as usize];
    let mut content = unpacked(format, data, size).ok()??;
    content.read_exact(&mut bytes).ok().map(|()| bytes)
}

fn part(section: &Section) -> Option<Part> {
    let addresses = span(section.address, section.size)?;
    (section.kind != elf::SHT_NOBITS).then_some(Part {
        offset: section.offset,
        addresses,
    })
}

impl<'a> Binary<'a> {
    pub fn parse(source: &'a dyn Source, size: u64) -> Result<Self, CompileError> {
        let source = Watched::new(source, size);
        let elf = Elf::read(&source);
        source.check()?;
        let elf = elf.map_err(|flaw| match flaw {
            Flaw::NotElf => CompileError::NotElf,
            Flaw::OtherClass => CompileError::OtherArchitecture,
            Flaw::ProgramHeaders => CompileError::Malformed("program headers"),
        })?;
        // A precompiled Wasmtime module is walked and named like one that was compiled in memory.
        if elf.os_abi == WASMTIME_OS_ABI {
            return Err(CompileError::NotElf);
        } else if elf.machine != arch::ELF_MACHINE {
            return Err(CompileError::OtherArchitecture);
        }
        at_most(
            MAX_SEGMENTS,
            "the number of segments",
            elf.segments.len() as u64,
        )?;
        Ok(Self {
            source,
            elf,
            entries: Vec::new(),
        })
    }

    /// Code in a process, whose memory is `source`: offsets are addresses.
    pub fn in_memory(
        source: &'a dyn Source,
        code: Range<u64>,
        eh_frame: Range<u64>,
        entries: Vec<u64>,
    ) -> Self {
        Self {
            source: Watched::new(source, ADDRESS_LIMIT),
            elf: Elf::of_code(code, eh_frame),
            entries,
        }
    }

    /// An empty set of rows, for this binary's addresses.
    pub fn no_rows(&self) -> Rows {
        let starts = self.executable_segments().map(|s| s.addresses.start);
        Rows::new(starts.min().unwrap_or(0))
    }

    fn in_file(&self, segment: &Segment) -> Option<Part> {
        let size = segment
            .size
            .min(self.source.size.checked_sub(segment.offset)?);
        Some(Part {
            offset: segment.offset,
            addresses: span(segment.address, size)?,
        })
    }

    /// The first of a kind that is not loaded.
    pub fn segment(&self, kind: u32) -> Option<Part> {
        self.in_file(self.elf.segment(kind)?)
    }

    pub fn executable_segments(&self) -> impl Iterator<Item = Part> {
        let code = self.elf.segments.iter().filter(|segment| segment.is_code());
        code.filter_map(|segment| self.in_file(segment))
    }

    /// The addresses of instructions, ascending and disjoint. Sections tell code from the constants
    /// that some linkers put in the same segment.
    pub fn code(&self) -> Vec<Range<u64>> {
        let loaded = |range: &Range<u64>| {
            self.executable_segments()
                .any(|s| s.addresses.start <= range.start && range.end <= s.addresses.end)
        };
        let sections = self.elf.sections.iter().filter(|section| section.is_code());
        let mut code: Vec<_> = (sections.filter_map(part))
            .map(|section| section.addresses)
            .filter(loaded)
            .collect();
        if code.is_empty() {
            code.extend(self.executable_segments().map(|s| s.addresses));
        }
        code.sort_by_key(|range| range.start);
        let mut end = 0;
        code.retain_mut(|range| {
            range.start = range.start.max(end);
            end = end.max(range.end);
            !range.is_empty()
        });
        code
    }

    pub fn section(&self, name: &str) -> Option<Part> {
        part(self.elf.section(name)?)
    }

    /// The functions that are known to start somewhere, without a symbol table.
    pub fn entries(&self) -> &[u64] {
        &self.entries
    }

    /// Calls `visit` with the address of each function symbol, and whether it is global.
    pub fn functions(&self, mut visit: impl FnMut(u64, bool)) {
        let table = self.elf.fullest_symbols().into_iter();
        (table
            .flat_map(|table| table.entries(&self.source))
            .take(MAX_SYMBOLS))
        .filter(|symbol| matches!(symbol.kind, elf::STT_FUNC | elf::STT_GNU_IFUNC))
        .for_each(|symbol| visit(symbol.address, !symbol.is_local));
    }

    /// The names and addresses of the defined symbols that have one of `parts` in their names.
    /// Nothing is found if the names take more than `limit` bytes.
    pub fn symbols_with(&self, parts: &[&str], limit: u64) -> Vec<(String, Range<u64>)> {
        const MAX_FOUND: usize = 64;
        let table = (self.elf.fullest_symbols()).filter(|table| table.strings.size <= limit);
        let found = table
            .into_iter()
            .flat_map(|table| table.search(&self.source, parts));
        (found.take(MAX_FOUND))
            .filter_map(|(name, symbol)| Some((name, span(symbol.address, symbol.size)?)))
            .collect()
    }

    /// A section's contents, decompressed if need be.
    pub fn section_bytes(&self, name: &'static str) -> Result<Option<Vec<u8>>, CompileError> {
        let Some(section) = self.elf.section(name).filter(|it| part(it).is_some()) else {
            return Ok(None);
        };
        let bytes = self.bytes(section.offset, section.size, name)?;
        let malformed = || CompileError::Malformed(name);
        let (format, size, data) = if section.flags & u64::from(elf::SHF_COMPRESSED) != 0 {
            let (header, data) =
                pod::from_bytes::<CompressionHeader64<LE>>(&bytes).map_err(|()| malformed())?;
            (header.ch_type.get(LE), header.ch_size.get(LE), data)
        } else if name.starts_with(".zdebug") {
            let rest = bytes
                .strip_prefix(b"ZLIB")
                .and_then(<[u8]>::split_first_chunk);
            let (size, data) = rest.ok_or_else(malformed)?;
            (elf::ELFCOMPRESS_ZLIB, u64::from_be_bytes(*size), data)
        } else {
            return Ok(Some(bytes));
        };
        let size = at_most(MAX_READ_BYTES, name, size)?;
        decompress(format, data, size)
            .map(Some)
            .ok_or_else(malformed)
    }

    /// The bytes that are loaded at a range of addresses, as far as the segment goes.
    pub fn loaded(&self, range: Range<u64>, what: &'static str) -> Result<Vec<u8>, CompileError> {
        let mut segments = self.elf.segments.iter().filter_map(|it| self.in_file(it));
        let Some(segment) = segments.find(|s| s.addresses.contains(&range.start)) else {
            return Ok(Vec::new());
        };
        let offset = range.start - segment.addresses.start + segment.offset;
        let end = range.end.min(segment.addresses.end);
        self.bytes(offset, end.saturating_sub(range.start), what)
    }

    fn bytes(&self, offset: u64, size: u64, what: &'static str) -> Result<Vec<u8>, CompileError> {
        if offset
            .checked_add(size)
            .is_none_or(|end| end > self.source.size)
        {
            return Err(CompileError::Malformed(what));
        }
        let mut bytes = vec![0; at_most(MAX_READ_BYTES, what, size)? as usize];
        self.source.read_some(offset, &mut bytes);
        self.source.check().map(|()| bytes)
    }
}
