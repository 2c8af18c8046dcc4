//! Bounded reads of an untrusted ELF file: its headers, and parts by name or address.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::elf::{
    self, CompressionHeader64, FileHeader64, ProgramHeader64, SectionHeader64, Sym64,
};
use object::{LittleEndian as LE, Pod, pod};

use super::{CompileError, Rows, arch};

/// The most that is read, or decompressed, in one piece.
const MAX_READ_BYTES: u64 = 64 << 20;
const MAX_SEGMENTS: u64 = 256;
const MAX_SYMBOLS: u64 = 1 << 20;
const MAX_NAME_TABLE_BYTES: u64 = 1 << 20;
/// No process has an address this high, and sums of lower ones cannot overflow.
const ADDRESS_LIMIT: u64 = 1 << 57;

/// A file, or bytes that stand in for one.
pub(crate) trait Input {
    fn size(&self) -> io::Result<u64>;
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

impl Input for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }
}

impl Input for &[u8] {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len() as u64)
    }

    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.get(offset as usize..)
            .unwrap_or(&[])
            .read_exact(buffer)
    }
}

/// The part of a segment that comes from the file.
pub(crate) struct Segment {
    pub kind: u32,
    pub executable: bool,
    pub offset: u64,
    pub addresses: Range<u64>,
}

/// A section that has bytes in the file.
pub(crate) struct Section {
    name: u32,
    pub flags: u64,
    pub offset: u64,
    pub addresses: Range<u64>,
}

pub(crate) struct Binary<'a> {
    input: &'a dyn Input,
    size: u64,
    pub entry: u64,
    /// Whether the file is plainly a program. Loaders and static PIEs look like libraries.
    pub is_program: bool,
    segments: Vec<Segment>,
    sections: Vec<Section>,
    names: Vec<u8>,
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

/// Stops at `size` bytes, however many the stream holds.
fn decompress(format: u32, data: &[u8], size: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; size as usize];
    let read = match format {
        elf::ELFCOMPRESS_ZLIB => flate2::bufread::ZlibDecoder::new(data).read_exact(&mut bytes),
        elf::ELFCOMPRESS_ZSTD => {
            zstd::bulk::decompress_to_buffer(data, &mut bytes).map(|size| bytes.truncate(size))
        }
        _ => return None,
    };
    read.is_ok().then_some(bytes)
}

impl<'a> Binary<'a> {
    pub fn parse(input: &'a dyn Input) -> Result<Self, CompileError> {
        let mut binary = Self {
            input,
            size: input.size()?,
            entry: 0,
            is_program: false,
            segments: Vec::new(),
            sections: Vec::new(),
            names: Vec::new(),
            entries: Vec::new(),
        };
        let header: FileHeader64<LE> = match binary.records(0, 1, "ELF header") {
            Ok(headers) => headers[0],
            Err(CompileError::Malformed(_)) => return Err(CompileError::NotElf),
            Err(error) => return Err(error),
        };
        let ident = header.e_ident;
        // A precompiled Wasmtime module is walked and named like one that was compiled in memory.
        if ident.magic != elf::ELFMAG || ident.os_abi == crate::binary::elf::WASMTIME_OS_ABI {
            return Err(CompileError::NotElf);
        }
        let machine = (ident.class, ident.data, header.e_machine.get(LE));
        if machine != (elf::ELFCLASS64, elf::ELFDATA2LSB, arch::ELF_MACHINE) {
            return Err(CompileError::OtherArchitecture);
        }
        binary.read_segments(&header)?;
        binary.entry = header.e_entry.get(LE);
        binary.is_program = header.e_type.get(LE) == elf::ET_EXEC
            || binary.segments(elf::PT_INTERP).next().is_some();
        // The loader ignores sections, so a program runs however damaged their headers are.
        match binary.read_sections(&header) {
            Err(error @ CompileError::Read(_)) => Err(error),
            _ => Ok(binary),
        }
    }

    /// Code in a process, whose memory is `input`: offsets are addresses.
    pub fn in_memory(
        input: &'a dyn Input,
        code: Range<u64>,
        eh_frame: Range<u64>,
        entries: Vec<u64>,
    ) -> Self {
        let bounded = |range: Range<u64>| span(range.start, range.end.wrapping_sub(range.start));
        let segment = bounded(code).map(|addresses| Segment {
            kind: elf::PT_LOAD,
            executable: true,
            offset: addresses.start,
            addresses,
        });
        let section = bounded(eh_frame).map(|addresses| Section {
            name: 0,
            flags: 0,
            offset: addresses.start,
            addresses,
        });
        Self {
            input,
            size: ADDRESS_LIMIT,
            entry: 0,
            is_program: false,
            segments: segment.into_iter().collect(),
            sections: section.into_iter().collect(),
            names: b".eh_frame\0".into(),
            entries,
        }
    }

    fn read_segments(&mut self, header: &FileHeader64<LE>) -> Result<(), CompileError> {
        let count = header.e_phnum.get(LE).into();
        let count = at_most(MAX_SEGMENTS, "the number of segments", count)?;
        let headers: Vec<ProgramHeader64<LE>> =
            self.records(header.e_phoff.get(LE), count, "program headers")?;
        let segments = headers.iter().filter_map(|header| {
            let offset = header.p_offset.get(LE);
            let size = header.p_filesz.get(LE).min(self.size.checked_sub(offset)?);
            Some(Segment {
                kind: header.p_type.get(LE),
                executable: header.p_flags.get(LE) & elf::PF_X != 0,
                offset,
                addresses: span(header.p_vaddr.get(LE), size)?,
            })
        });
        self.segments = segments.collect();
        Ok(())
    }

    fn read_sections(&mut self, header: &FileHeader64<LE>) -> Result<(), CompileError> {
        let (offset, count) = (header.e_shoff.get(LE), header.e_shnum.get(LE));
        let headers: Vec<SectionHeader64<LE>> =
            self.records(offset, count.into(), "section headers")?;
        let Some(names) = headers.get(usize::from(header.e_shstrndx.get(LE))) else {
            return Ok(());
        };
        let size = names.sh_size.get(LE).min(MAX_NAME_TABLE_BYTES);
        self.names = self.bytes(names.sh_offset.get(LE), size, "section names")?;
        let in_file = |header: &&SectionHeader64<LE>| header.sh_type.get(LE) != elf::SHT_NOBITS;
        let sections = headers.iter().filter(in_file).filter_map(|header| {
            Some(Section {
                name: header.sh_name.get(LE),
                flags: header.sh_flags.get(LE),
                offset: header.sh_offset.get(LE),
                addresses: span(header.sh_addr.get(LE), header.sh_size.get(LE))?,
            })
        });
        self.sections = sections.collect();
        Ok(())
    }

    pub fn input(&self) -> &'a dyn Input {
        self.input
    }

    /// An empty set of rows, for this binary's addresses.
    pub fn no_rows(&self) -> Rows {
        let starts = self.executable_segments().map(|s| s.addresses.start);
        Rows::new(starts.min().unwrap_or(0))
    }

    pub fn segments(&self, kind: u32) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(move |s| s.kind == kind)
    }

    pub fn executable_segments(&self) -> impl Iterator<Item = &Segment> {
        self.segments(elf::PT_LOAD).filter(|s| s.executable)
    }

    /// The addresses of instructions, ascending and disjoint. Sections tell code from the constants
    /// that some linkers put in the same segment.
    pub fn code(&self) -> Vec<Range<u64>> {
        let loaded = |range: &Range<u64>| {
            self.executable_segments()
                .any(|s| s.addresses.start <= range.start && range.end <= s.addresses.end)
        };
        let sections = self.sections.iter();
        let sections = sections.filter(|s| s.flags & u64::from(elf::SHF_EXECINSTR) != 0);
        let mut code: Vec<_> = sections
            .map(|s| s.addresses.clone())
            .filter(loaded)
            .collect();
        if code.is_empty() {
            code.extend(self.executable_segments().map(|s| s.addresses.clone()));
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

    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| {
            let rest = self.names.get(section.name as usize..);
            let rest = rest.and_then(|rest| rest.strip_prefix(name.as_bytes()));
            rest.is_some_and(|rest| rest.first() == Some(&0))
        })
    }

    /// The functions that are known to start somewhere, without a symbol table.
    pub fn entries(&self) -> &[u64] {
        &self.entries
    }

    /// Calls `visit` with the address of each function symbol, and whether it is global.
    pub fn functions(&self, mut visit: impl FnMut(u64, bool)) -> Result<(), CompileError> {
        self.symbols(|symbol| {
            if matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC) {
                visit(symbol.st_value.get(LE), symbol.st_bind() != elf::STB_LOCAL);
            }
        })
    }

    /// The names and addresses of the defined symbols that have one of `parts` in their names.
    /// Nothing is found if the names take more than `limit` bytes.
    pub fn symbols_with(
        &self,
        parts: &[&str],
        limit: u64,
    ) -> Result<Vec<(String, Range<u64>)>, CompileError> {
        const MAX_MATCHES: usize = 64;
        let table = if self.section(".symtab").is_some() {
            ".strtab"
        } else {
            ".dynstr"
        };
        let is_small = |table: &Section| table.addresses.end - table.addresses.start <= limit;
        let mut found = Vec::new();
        if !self.section(table).is_some_and(is_small) {
            return Ok(found);
        }
        let names = self.section_bytes(table)?.unwrap_or_default();
        // A name may be the end of another, so each match stands for a range of places.
        let matches: Vec<_> = (parts.iter())
            .flat_map(|part| memchr::memmem::find_iter(&names, part).take(MAX_MATCHES))
            .map(|at| memchr::memrchr(0, &names[..at]).map_or(0, |end| end + 1)..=at)
            .collect();
        if !matches.is_empty() {
            self.symbols(|symbol| {
                let at = symbol.st_name.get(LE) as usize;
                if found.len() < MAX_MATCHES
                    && symbol.st_shndx.get(LE) != elf::SHN_UNDEF
                    && matches.iter().any(|places| places.contains(&at))
                    && let Ok(name) = CStr::from_bytes_until_nul(&names[at..])
                    && let Some(addresses) = span(symbol.st_value.get(LE), symbol.st_size.get(LE))
                {
                    found.push((name.to_string_lossy().into_owned(), addresses));
                }
            })?;
        }
        Ok(found)
    }

    fn symbols(&self, mut visit: impl FnMut(&Sym64<LE>)) -> Result<(), CompileError> {
        const SYMBOL_BYTES: u64 = size_of::<Sym64<LE>>() as u64;
        const BATCH: u64 = 4096;
        let Some(table) = self.section(".symtab").or_else(|| self.section(".dynsym")) else {
            return Ok(());
        };
        let in_file = self.size.saturating_sub(table.offset);
        let size = (table.addresses.end - table.addresses.start).min(in_file);
        let count = (size / SYMBOL_BYTES).min(MAX_SYMBOLS);
        for first in (0..count).step_by(BATCH as usize) {
            let offset = table.offset + first * SYMBOL_BYTES;
            let symbols = self.records::<Sym64<LE>>(offset, BATCH.min(count - first), "symbols")?;
            symbols.iter().for_each(&mut visit);
        }
        Ok(())
    }

    /// A section's contents, decompressed if need be.
    pub fn section_bytes(&self, name: &'static str) -> Result<Option<Vec<u8>>, CompileError> {
        let Some(section) = self.section(name) else {
            return Ok(None);
        };
        let size = section.addresses.end - section.addresses.start;
        let bytes = self.bytes(section.offset, size, name)?;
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
        let mut segments = self.segments(elf::PT_LOAD);
        let Some(segment) = segments.find(|s| s.addresses.contains(&range.start)) else {
            return Ok(Vec::new());
        };
        let offset = range.start - segment.addresses.start + segment.offset;
        let end = range.end.min(segment.addresses.end);
        self.bytes(offset, end.saturating_sub(range.start), what)
    }

    pub fn bytes(
        &self,
        offset: u64,
        size: u64,
        what: &'static str,
    ) -> Result<Vec<u8>, CompileError> {
        if offset.checked_add(size).is_none_or(|end| end > self.size) {
            return Err(CompileError::Malformed(what));
        }
        let mut bytes = vec![0; at_most(MAX_READ_BYTES, what, size)? as usize];
        self.input.fill(&mut bytes, offset)?;
        Ok(bytes)
    }

    pub fn records<T: Pod>(
        &self,
        offset: u64,
        count: u64,
        what: &'static str,
    ) -> Result<Vec<T>, CompileError> {
        let bytes = self.bytes(offset, count.saturating_mul(size_of::<T>() as u64), what)?;
        let records = pod::slice_from_all_bytes(&bytes);
        Ok(records
            .map_err(|()| CompileError::Malformed(what))?
            .to_vec())
    }
}
