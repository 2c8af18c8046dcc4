//! Deno: its V8 is stripped, so all that Node.js has symbols for is sought among the constants.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod builtins;

use memchr::memmem::Finder;

pub(super) use self::builtins::Builtins;
use super::versions::Stripped;
use crate::binary::elf::Elf;
use crate::binary::source::Source;
use crate::runtimes::Candidate;

/// Deno exports the interface for Node.js's add-ons, and nothing else.
const EXPORTED: &str = "napi_create_function";
/// As in `14.9.207.2-rusty`.
const VERSION_END: &[u8] = b"-rusty\0";
const MAX_VERSION_BYTES: usize = 24;
/// The sizes of the first bytecodes, which are the prefixes and the breakpoints.
const FIRST_SIZES: &[u8] = &[1, 1, 1, 1, 1, 2, 3, 4, 5, 5, 6];

const MAX_CONSTANTS_BYTES: u64 = 256 << 20;
const CHUNK_BYTES: usize = 1 << 20;
/// How many likely places are looked at.
const MAX_TRIES: usize = 256;

/// A binary, as far as it is searched.
#[derive(Clone, Copy)]
pub(super) struct Image<'a> {
    pub file: &'a dyn Source,
    pub elf: &'a Elf,
}

impl<'a> Image<'a> {
    /// `None` unless it may be Deno.
    pub fn of(binary: &'a Candidate) -> Option<Self> {
        binary.symbol(EXPORTED)?;
        let (file, elf) = (binary.file, &binary.elf);
        Some(Self { file, elf })
    }

    /// That of V8.
    pub fn version(self) -> Option<(u32, u32)> {
        self.places_of(VERSION_END).find_map(|end| {
            let mut text = [0; MAX_VERSION_BYTES];
            (self.file).fill(end.checked_sub(text.len() as u64)?, &mut text)?;
            let last = text
                .rsplit(|byte| !matches!(byte, b'0'..=b'9' | b'.'))
                .next()?;
            let mut numbers = str::from_utf8(last).ok()?.split('.').map(str::parse);
            let (major, minor) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
            numbers.next()?.ok().and(Some((major, minor)))
        })
    }

    /// `Bytecodes::kBytecodeSizes`. Each of its three rows starts with the prefixes.
    pub fn bytecode_sizes(self, row: &Stripped) -> Option<Vec<u8>> {
        let size = 3 * row.bytecodes as u64;
        self.places_of(FIRST_SIZES).find_map(|start| {
            let sizes = self.file.bytes(start, size, size)?;
            let is_row = |sizes: &[u8]| sizes.starts_with(&FIRST_SIZES[..5]) && sizes[5] > 1;
            sizes.chunks(row.bytecodes).all(is_row).then_some(sizes)
        })
    }

    /// The file offsets at which some bytes lie among the constants.
    fn places_of(self, bytes: &[u8]) -> impl Iterator<Item = u64> {
        let constants = self.elf.section(".rodata").copied().unwrap_or_default();
        let (finder, mut chunk) = (Finder::new(bytes), vec![0; CHUNK_BYTES + bytes.len() - 1]);
        let starts = (0..constants.size.min(MAX_CONSTANTS_BYTES)).step_by(CHUNK_BYTES);
        let in_chunk = move |start: u64| {
            let start = constants.offset.saturating_add(start);
            let count = self.file.read_some(start, &mut chunk);
            let found = finder.find_iter(&chunk[..count]).take(MAX_TRIES);
            Vec::from_iter(found.map(|at| start + at as u64))
        };
        starts.flat_map(in_chunk).take(MAX_TRIES)
    }
}
