//! Undoes the ways in which a file is saved: compression, encodings and line ends.

use std::borrow::Cow;
use std::io::Read;

use encoding_rs::{Encoding, UTF_8};
use flate2::bufread::MultiGzDecoder;

use super::FORMATS;
use crate::Room;

pub(super) const TOO_LARGE: &str = "the content is over";
const GZIP: &[u8] = b"\x1f\x8b";
/// pprof is gzipped already, and people gzip it again.
const GZIP_LAYERS: usize = 3;

/// Files that are offered by mistake, by their first bytes.
const MISTAKES: &[(&[u8], &str)] = &[
    (
        b"PERFILE2",
        "perf's own data: give the output of `perf script -i` on it",
    ),
    (b"PK\x03\x04", "a zip archive: unpack it first"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd: unpack it first"),
    (b"\xfd7zXZ", "compressed with xz: unpack it first"),
    (b"BZh91AY", "compressed with bzip2: unpack it first"),
    (b"\x7fELF", "a program, not a profile"),
    (b"\xff\xfe\0\0", "UTF-32: save it as UTF-8"),
    (b"\0\0\xfe\xff", "UTF-32: save it as UTF-8"),
    (GZIP, "gzipped too many times"),
];

/// The content, of at most `limit` bytes.
pub(super) fn unpack<'a>(
    bytes: &'a [u8],
    limit: usize,
    room: &Room,
) -> Result<Cow<'a, [u8]>, String> {
    let mut bytes = Cow::Borrowed(bytes);
    for _ in 0..GZIP_LAYERS {
        if bytes.starts_with(GZIP) && bytes.len() <= limit {
            let mut plain = Vec::new();
            MultiGzDecoder::new(&*bytes)
                .take(limit.min(room.left()) as u64 + 1)
                .read_to_end(&mut plain)
                .map_err(|error| format!("the gzip data is damaged or cut short ({error})"))?;
            room.take(plain.len())?;
            bytes = plain.into();
        }
    }
    if bytes.len() > limit {
        return Err(format!("{TOO_LARGE} {} MiB", limit >> 20));
    }
    if bytes.get(257..262) == Some(b"ustar") && bytes.contains(&0) {
        return Err("the file is a tar archive: unpack it first".into());
    }
    match MISTAKES.iter().find(|(start, _)| bytes.starts_with(start)) {
        Some((_, what)) => Err(format!("the file is {what}")),
        None => Ok(bytes),
    }
}

/// The content as text, or `None` if it is binary.
pub(super) fn text(bytes: &[u8]) -> Result<Option<Cow<'_, str>>, String> {
    let start = &bytes[..bytes.len().min(4096)];
    let is_control = |byte: &&u8| matches!(byte, 1..=8 | 14..=25);
    let controls = start.iter().filter(is_control).count();
    let text = if Encoding::for_bom(bytes).is_some() {
        UTF_8.decode(bytes).0
    } else if controls > 0 && start.contains(&0) || controls * 16 > start.len() {
        return Ok(None);
    } else {
        utf8(bytes)
    };
    let first = text.trim_start_matches(['\u{feff}', ' ', '\r', '\n']);
    let others = [
        ("<?xml", "XML"),
        ("<svg", "an image"),
        ("<!", "a web page"),
        ("<html", "a web page"),
    ];
    match others.iter().find(|(start, _)| first.starts_with(start)) {
        Some((_, what)) => Err(format!("the file is {what}: {FORMATS}")),
        None => Ok(Some(without_styling(text))),
    }
}

/// Text that was copied from a terminal or a web page has colour codes or no-break spaces.
fn without_styling(text: Cow<'_, str>) -> Cow<'_, str> {
    if !text.contains('\x1b') && !text.contains('\u{a0}') {
        return text;
    }
    let mut parts = text.split("\x1b[");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
        plain.push_str(rest.strip_prefix(['m', 'K']).unwrap_or(part));
    }
    plain.replace('\u{a0}', " ").into()
}

/// A byte that is not UTF-8 is read as Latin-1, which keeps different names apart.
pub(super) fn utf8(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return text.into();
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().copied().map(char::from));
    }
    text.into()
}

/// The lines and their numbers, without line ends, byte-order marks or DOS's end-of-file mark.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> + Clone {
    let lines = text.trim_end_matches('\x1a').split('\n');
    let lines = lines.flat_map(|line| line.trim_end_matches('\r').split('\r'));
    // Files that were joined have a mark at the start of each.
    (1..).zip(lines.map(|line| line.trim_start_matches('\u{feff}')))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn the_limit_applies_after_decompression() {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(&vec![b'a'; (1 << 20) + 1]).unwrap();
        let packed = gzip.finish().unwrap();
        assert_eq!(
            unpack(&packed, 1 << 20, &Room::unlimited()).unwrap_err(),
            "the content is over 1 MiB"
        );
        assert_eq!(
            unpack(&packed, 2 << 20, &Room::unlimited()).unwrap().len(),
            (1 << 20) + 1
        );
    }
}
