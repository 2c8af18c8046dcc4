//! Finds the precompiled images in a file: an assembly, or a single-file program.
//!
//! Such a program is an ELF file with its assemblies appended, and a manifest that lists them.

use object::elf::SHT_NOBITS;

use super::{Image, read};
use crate::binary::elf::Elf;
use crate::binary::source::Source;

/// In the host's data, it follows the manifest's offset. It is the start of a SHA-256 hash.
const MARKER: &[u8] = b"\x8b\x12\x02\xb9\x6a\x61\x20\x38\x72\x7b\x93\x02\x14\xd7\xa0\x32";
/// No host has a larger segment of data.
const MAX_DATA_BYTES: u64 = 1 << 20;
const MAX_FILES: u32 = 16384;
const SECTION_HEADER_BYTES: u64 = 64;

/// In the order of their offsets.
pub(crate) fn precompiled_images(file: &dyn Source) -> Vec<Image> {
    let mut starts = manifest(file)
        .and_then(|at| files(file, at))
        .unwrap_or(vec![0]);
    starts.sort_unstable();
    starts.dedup();
    let images = starts.into_iter().filter_map(|at| Image::in_file(file, at));
    images.filter(Image::is_precompiled).collect()
}

fn manifest(file: &dyn Source) -> Option<u64> {
    // Nearly all ELF files end with their section headers, and cost no more than this.
    let (headers, count) = (read::<u64>(file, 40)?, read::<u16>(file, 60)?);
    read::<u8>(
        file,
        headers.checked_add(SECTION_HEADER_BYTES * u64::from(count))?,
    )?;
    let elf = Elf::parse(file)?;
    let stored = elf.sections.iter().filter(|it| it.kind != SHT_NOBITS);
    let end = stored.map(|it| it.offset.saturating_add(it.size)).max();
    read::<u8>(file, end.unwrap_or(0))?;
    elf.segments.iter().rev().take(4).find_map(|segment| {
        let data = file.bytes(segment.offset, segment.size, MAX_DATA_BYTES)?;
        let before = &data[..memchr::memmem::find(&data, MARKER)?];
        before.last_chunk().map(|bytes| u64::from_le_bytes(*bytes))
    })
}

/// The offsets of the files that are not compressed.
fn files(file: &dyn Source, manifest: u64) -> Option<Vec<u64>> {
    let past_text = |at: u64| match read::<[u8; 2]>(file, at)? {
        [length @ ..0x80u8, _] => Some(at + 1 + u64::from(length)),
        [low, high] => Some(at + 2 + u64::from(low & 0x7f) + (u64::from(high) << 7)),
    };
    let [version, _, count]: [u32; 3] = read(file, manifest)?;
    (version == 6).then_some(())?;
    // An ID, the places of two JSON files, and flags.
    let mut at = past_text(manifest + 12)? + 40;
    let mut found = Vec::new();
    for _ in 0..count.min(MAX_FILES) {
        let [offset, _, compressed]: [u64; 3] = read(file, at)?;
        found.extend((compressed == 0).then_some(offset));
        // Its kind, and its path.
        at = past_text(at + 25)?;
    }
    Some(found)
}
