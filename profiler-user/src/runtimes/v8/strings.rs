//! Reads V8's strings, in all of their shapes.

use std::ops::Range;

use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::v8::heap::{STRING_LENGTH, Tagged};

use super::intact;

/// Bits of a string's instance type.
const NOT_A_STRING: u16 = !0x7f;
const SHAPE: u16 = 7;
const ONE_BYTE: u16 = 8;
/// An external string that does not keep the address of its characters.
const UNCACHED: u16 = 0x10;

const SEQUENTIAL: u16 = 0;
const CONCATENATED: u16 = 1;
const EXTERNAL: u16 = 2;
const SLICED: u16 = 3;
const THIN: u16 = 5;

/// The two fields after the length.
const FIRST: u16 = 16;
const SECOND: u16 = 24;

const MAX_PARTS: usize = 1024;
const CHUNK_UNITS: u32 = 64 << 10;
/// Longer names and paths are cut.
const MAX_TEXT_UNITS: u32 = 1024;
const MAX_SOURCE_UNITS: u32 = 128 << 20;
const MAX_LINES: usize = 4 << 20;

enum Chunk<'a> {
    Latin1(&'a [u8]),
    Utf16(&'a [u16]),
}

/// Passes on a range of the units of a string. They are to be dropped if this gives `None`.
fn read(
    string: Tagged,
    range: Range<u32>,
    memory: &impl Memory,
    mut take: impl FnMut(Chunk) -> Option<()>,
) -> Option<()> {
    // Each part, the range that is wanted of it, and the length that its parent says it has.
    let mut parts = vec![(string, range.start, range.end, None)];
    let mut buffer = vec![0u16; range.len().min(CHUNK_UNITS as usize)];
    // A collection can move a part and leave the whole in place, so each link is looked at again.
    let mut links = Vec::new();
    for _ in 0..MAX_PARTS {
        let Some((part, start, end, expected)) = parts.pop() else {
            let holds =
                |&(from, field, to): &(Tagged, u16, Tagged)| from.field(field, memory) == Some(to);
            return links.iter().all(holds).then_some(());
        };
        if start >= end {
            continue;
        }
        let whole = length_of(part, memory)?;
        (end <= whole && expected.is_none_or(|expected| expected == whole)).then_some(())?;
        let kind = part.kind(memory)?;
        let characters: u64 = match kind & SHAPE {
            SEQUENTIAL => part.address(FIRST.into()),
            EXTERNAL if kind & UNCACHED == 0 => {
                // V8 clears this when it has the owner free the characters.
                let owner: Tagged = part.field(FIRST, memory)?;
                (owner != Tagged::NONE).then_some(())?;
                links.push((part, FIRST, owner));
                part.field(SECOND, memory)?
            }
            shape => {
                let first: Tagged = part.field(FIRST, memory)?;
                links.push((part, FIRST, first));
                match shape {
                    THIN => parts.push((first, start, end, Some(whole))),
                    SLICED => {
                        let shift = part.field::<Tagged>(SECOND, memory)?.integer()? as u32;
                        parts.push((
                            first,
                            start.checked_add(shift)?,
                            end.checked_add(shift)?,
                            None,
                        ));
                    }
                    CONCATENATED => {
                        let split = length_of(first, memory)?;
                        let [from, to] = [start, end].map(|at| at.saturating_sub(split));
                        let rest = whole.checked_sub(split)?;
                        let second = part.field(SECOND, memory)?;
                        links.push((part, SECOND, second));
                        (length_of(second, memory)? == rest).then_some(())?;
                        parts.push((second, from, to, Some(rest)));
                        parts.push((first, start, end.min(split), Some(split)));
                    }
                    _ => return None,
                }
                continue;
            }
        };
        let width = if kind & ONE_BYTE == 0 { 2 } else { 1 };
        for at in (start..end).step_by(CHUNK_UNITS as usize) {
            let units = (end - at).min(CHUNK_UNITS) as usize;
            let bytes = &mut bytemuck::cast_slice_mut(&mut buffer)[..units * width];
            let address = characters.checked_add(u64::from(at) * width as u64)?;
            match kind & SHAPE {
                SEQUENTIAL => intact::read_body(address, bytes, memory)?,
                _ => memory.read_bytes(address, bytes).then_some(())?,
            }
            take(match width {
                1 => Chunk::Latin1(bytes),
                _ => Chunk::Utf16(&buffer[..units]),
            })?;
        }
        (length_of(part, memory)? == whole && part.kind(memory)? == kind).then_some(())?;
    }
    None
}

/// `None` for anything but a string. What a dead object points to may have been overwritten.
pub(super) fn length_of(string: Tagged, memory: &impl Memory) -> Option<u32> {
    (string.is_object() && string.kind(memory)? & NOT_A_STRING == 0).then_some(())?;
    intact::has_map(string, memory).then_some(())?;
    string.field(STRING_LENGTH, memory)
}

/// A name. Anything but a string, such as `undefined`, is empty.
pub(super) fn text(string: Tagged, memory: &impl Memory) -> Option<String> {
    if !string.is_object() || string.kind(memory)? & NOT_A_STRING != 0 {
        return Some(String::new());
    }
    slice(string, 0..MAX_TEXT_UNITS, memory)
}

/// As much of a range as the string has.
pub(super) fn slice(string: Tagged, range: Range<u32>, memory: &impl Memory) -> Option<String> {
    let mut units = Vec::new();
    let end = length_of(string, memory)?.min(range.end);
    read(string, range.start..end, memory, |chunk| {
        match chunk {
            Chunk::Latin1(bytes) => units.extend(bytes.iter().map(|&byte| u16::from(byte))),
            Chunk::Utf16(wide) => units.extend(wide),
        }
        Some(())
    })?;
    Some(String::from_utf16_lossy(&units))
}

/// A URL, which may hold a whole source map. Anything but a string is empty, and the inner `None`
/// is one of more than `limit` units.
pub(super) fn url(string: Tagged, limit: usize, memory: &impl Memory) -> Option<Option<String>> {
    if !string.is_object() || string.kind(memory)? & NOT_A_STRING != 0 {
        return Some(Some(String::new()));
    }
    let length = length_of(string, memory)?;
    if length as usize > limit {
        return Some(None);
    }
    let mut url = String::with_capacity(length as usize);
    read(string, 0..length, memory, |chunk| {
        match chunk {
            Chunk::Latin1(bytes) if bytes.is_ascii() => url.push_str(str::from_utf8(bytes).ok()?),
            Chunk::Latin1(bytes) => url.extend(bytes.iter().map(|&byte| char::from(byte))),
            Chunk::Utf16(wide) => url.push_str(&String::from_utf16_lossy(wide)),
        }
        Some(())
    })?;
    Some(Some(url))
}

/// What holds the characters of a string that V8 has flattened, as it has any source. `None` while
/// that, or anything on the way to it, has its new address in place of its map.
fn holder(mut string: Tagged, memory: &impl Memory) -> Option<Tagged> {
    for _ in 0..MAX_PARTS {
        if !string.is_object() {
            break;
        }
        intact::has_map(string, memory).then_some(())?;
        match string.kind(memory)? & (NOT_A_STRING | SHAPE) {
            CONCATENATED | SLICED | THIN => string = string.field(FIRST, memory)?,
            _ => break,
        }
    }
    Some(string)
}

/// A source's [`line_starts`] and its length. The inner `None` is for one that cannot be read. The
/// outer is for one that a collection was moving, which can be read later.
pub(super) fn lines(source: Tagged, memory: &impl Memory) -> Option<Option<(Vec<u32>, u32)>> {
    let before = holder(source, memory)?;
    let lines = line_starts(source, memory).zip(length_of(source, memory));
    (holder(source, memory)? == before).then_some(lines)
}

/// Where each line but the first starts, by the line terminators of ECMAScript.
pub(super) fn line_starts(source: Tagged, memory: &impl Memory) -> Option<Vec<u32>> {
    const CR: u16 = b'\r' as u16;
    const LF: u16 = b'\n' as u16;
    let length = length_of(source, memory).filter(|&length| length <= MAX_SOURCE_UNITS)?;
    let (mut starts, mut done, mut after_cr) = (Vec::new(), 0, None);
    read(source, 0..length, memory, |chunk| {
        let mut end_line = |index: usize, unit: u16| {
            let at = done + index as u32;
            if unit == LF && after_cr == Some(at) {
                starts.pop();
            }
            after_cr = (unit == CR).then_some(at + 1);
            starts.push(at + 1);
        };
        let units = match chunk {
            Chunk::Latin1(bytes) => {
                memchr::memchr2_iter(b'\r', b'\n', bytes)
                    .for_each(|index| end_line(index, bytes[index].into()));
                bytes.len()
            }
            Chunk::Utf16(wide) => {
                for (index, &unit) in wide.iter().enumerate() {
                    if matches!(unit, CR | LF | 0x2028 | 0x2029) {
                        end_line(index, unit);
                    }
                }
                wide.len()
            }
        };
        done += units as u32;
        (starts.len() <= MAX_LINES).then_some(())
    })?;
    starts.shrink_to_fit();
    Some(starts)
}
