//! A PE image: where its parts are, in a file or as the runtime has loaded it.

use std::ops::Range;

use profiler_unwind::arch;
use profiler_unwind::runtime::dotnet::Function;
use profiler_unwind::runtime::dotnet::arch::Entry;

use super::{Metadata, read};
use crate::binary::source::Source;

const MAX_SECTIONS: u16 = 96;
/// The most that is read in one piece.
const MAX_BYTES: u64 = 64 << 20;
const EXECUTABLE: u32 = 0x2000_0000;

/// The places of data directories in the optional header.
const EXCEPTIONS: usize = 3;
pub(super) const DEBUG: usize = 6;
const CLI_HEADER: usize = 14;

/// A relative address and a size.
pub(super) type Directory = [u32; 2];

#[derive(Clone)]
struct Section {
    address: u32,
    size: u32,
    offset: u32,
    is_code: bool,
}

/// Addresses in it are relative to its start, as if it had been mapped.
#[derive(Clone)]
pub(crate) struct Image {
    /// In its source.
    pub start: u64,
    machine: u16,
    pub(super) directories: [Directory; 16],
    sections: Vec<Section>,
    /// Whether its source has each section at its address, and not at its file offset.
    is_mapped: bool,
}

impl Image {
    pub fn in_file(source: &dyn Source, start: u64) -> Option<Self> {
        (start < 1 << 62 && read::<[u8; 2]>(source, start)? == *b"MZ").then_some(())?;
        let signature = start + u64::from(read::<u32>(source, start + 60)?);
        (read::<[u8; 4]>(source, signature)? == *b"PE\0\0").then_some(())?;
        let [machine, count, .., optional_bytes, _, magic]: [u16; 11] =
            read(source, signature + 4)?;
        let optional = signature + 24;
        // An assembly that is only IL has a 32-bit header.
        let directories = read(source, optional + if magic == 0x10b { 96 } else { 112 })?;
        let section = |index: u16| {
            let at = optional + u64::from(optional_bytes) + 40 * u64::from(index);
            let [_, _, size, address, stored, offset, .., flags]: [u32; 10] = read(source, at)?;
            Some(Section {
                address,
                size: size.min(stored),
                offset,
                is_code: flags & EXECUTABLE != 0,
            })
        };
        Some(Self {
            start,
            machine,
            directories,
            sections: (0..count.min(MAX_SECTIONS))
                .map(section)
                .collect::<Option<_>>()?,
            is_mapped: false,
        })
    }

    /// The runtime maps some images section by section, and others as they are in their files.
    pub fn in_memory(source: &dyn Source, start: u64) -> Option<Self> {
        let mut image = Self::in_file(source, start)?;
        image.is_mapped = true;
        image.is_mapped = image.metadata(source).is_some();
        Some(image)
    }

    /// Whether it has machine code for this system.
    pub fn is_precompiled(&self) -> bool {
        Some(self.machine) == arch::PRECOMPILED_MACHINE
    }

    /// Where an address lies in the source.
    pub fn offset(&self, address: u32) -> Option<u64> {
        let holds = |it: &&Section| address.wrapping_sub(it.address) < it.size;
        let section = self.sections.iter().find(holds)?;
        let within = match self.is_mapped {
            true => address.into(),
            false => u64::from(section.offset) + u64::from(address.wrapping_sub(section.address)),
        };
        Some(self.start + within)
    }

    /// For each executable section of an image in a file: its first address, and its offsets.
    pub fn code(&self) -> impl Iterator<Item = (u32, Range<u64>)> {
        self.sections.iter().filter(|it| it.is_code).map(|it| {
            let start = self.start + u64::from(it.offset);
            (it.address, start..start + u64::from(it.size))
        })
    }

    /// The address of the code at a file offset.
    pub fn address(&self, offset: u64) -> Option<u32> {
        let (address, offsets) = self.code().find(|(_, it)| it.contains(&offset))?;
        address.checked_add((offset - offsets.start) as u32)
    }

    pub(super) fn bytes(&self, source: &dyn Source, [address, size]: Directory) -> Option<Vec<u8>> {
        source.bytes(self.offset(address)?, size.into(), MAX_BYTES)
    }

    /// Its methods' bodies and handlers, in the order of their addresses.
    pub fn functions(&self, source: &dyn Source) -> Option<Vec<Function>> {
        let bytes = self.bytes(source, self.directories[EXCEPTIONS])?;
        let entries = (bytes.chunks_exact(size_of::<Entry>())).map(bytemuck::pod_read_unaligned);
        let first_word = |record| read(source, self.offset(record)?);
        entries.map(|it: Entry| it.function(first_word)).collect()
    }

    fn cli_header(&self, source: &dyn Source) -> Option<[Directory; 9]> {
        read(source, self.offset(self.directories[CLI_HEADER][0])?)
    }

    pub fn metadata(&self, source: &dyn Source) -> Option<Metadata> {
        Metadata::read(source, self.offset(self.cli_header(source)?[1][0])?)
    }

    /// The major version of its precompiled code's format, and its sections by their numbers.
    pub(super) fn ready_to_run(&self, source: &dyn Source) -> Option<(u16, Vec<(u32, Directory)>)> {
        let start = self.offset(self.cli_header(source)?[8][0])?;
        let [magic, version, _, count]: [u32; 4] = read(source, start)?;
        (magic.to_le_bytes() == *b"RTR\0").then_some(())?;
        let section = |index: u32| {
            let [kind, address, size]: [u32; 3] = read(source, start + 16 + 12 * u64::from(index))?;
            Some((kind, [address, size]))
        };
        let sections = (0..count.min(MAX_SECTIONS.into())).map(section);
        Some((version as u16, sections.collect::<Option<_>>()?))
    }

    /// The addresses of the stubs that bind its imports on their first calls.
    pub fn thunks(&self, source: &dyn Source) -> Option<Range<u32>> {
        const THUNKS: u32 = 106;
        let (_, sections) = self.ready_to_run(source)?;
        let (_, [address, size]) = sections.into_iter().find(|(kind, _)| *kind == THUNKS)?;
        Some(address..address.checked_add(size)?)
    }
}
