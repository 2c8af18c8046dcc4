//! The bytes of a log file, version 1. `docs/storage.md` has the layout as a table.
//!
//! A record's header has a marker and a checksum of its own, so a reader that meets damage can
//! find the next record.

use std::io::{self, Read};
use std::ops::Range;

use profiler_model::{Room, Window};
use profiler_proto::ExportRequest;

const VERSION: u32 = 1;
const FILE_MARKER: &[u8; 8] = b"PILOTLOG";
const FILE_HEADER_BYTES: usize = 16;
const RECORD_MARKER: &[u8; 4] = b"\xf1REC";
const RECORD_HEADER_BYTES: usize = 32;

/// Appends the checksum of `bytes` to them.
pub(super) fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// The fields of a header, if `bytes` start with an intact one.
pub(super) fn unsealed<'a>(bytes: &'a [u8], marker: &[u8], length: usize) -> Option<&'a [u8]> {
    let (header, checksum) = bytes.get(..length)?.split_last_chunk()?;
    header
        .strip_prefix(marker)
        .filter(|_| crc32fast::hash(header) == u32::from_le_bytes(*checksum))
}

fn take<const N: usize>(fields: &mut &[u8]) -> Option<[u8; N]> {
    let (field, rest) = fields.split_first_chunk()?;
    *fields = rest;
    Some(*field)
}

pub(super) fn file_header() -> Vec<u8> {
    sealed([&FILE_MARKER[..], &VERSION.to_le_bytes()].concat())
}

/// One record, holding an encoded request whose samples lie in `window`.
pub(crate) fn encode(request: &[u8], window: Window) -> io::Result<Vec<u8>> {
    let mut body = zstd::bulk::compress(request, 1)?;
    let header = [
        &RECORD_MARKER[..],
        &u32::try_from(body.len())
            .map_err(io::Error::other)?
            .to_le_bytes(),
        &window.start.to_le_bytes(),
        &window.end.to_le_bytes(),
        &crc32fast::hash(&body).to_le_bytes(),
    ];
    let header = sealed(header.concat());
    body.splice(..0, header);
    Ok(body)
}

/// A record whose checksums hold.
#[derive(Debug)]
pub(super) struct Record<'a> {
    pub window: Window,
    payload: &'a [u8],
}

impl Record<'_> {
    pub fn request(&self, room: &Room) -> io::Result<ExportRequest> {
        let mut bytes = Vec::new();
        // The decoder's window fills as the output does.
        let most = room.left() / 2;
        let decoder = zstd::Decoder::with_buffer(self.payload)?;
        decoder.take(most as u64 + 1).read_to_end(&mut bytes)?;
        room.take(2 * bytes.len()).map_err(io::Error::other)?;
        let request = profiler_proto::parse_trusted_within(&bytes, room);
        room.give_back(2 * bytes.len());
        request.map_err(io::Error::other)
    }
}

/// What a stretch of a log file turned out to be.
#[derive(Debug)]
pub(super) enum Entry<'a> {
    Record(Record<'a>),
    /// These bytes fail their checksum. The window is known if a record's header survived.
    Damaged(Range<usize>, Option<Window>),
    /// The file ends in the middle of a record that starts here.
    Torn(usize),
}

struct Header {
    length: usize,
    window: Window,
    checksum: u32,
}

impl Header {
    fn read(bytes: &[u8]) -> Option<Self> {
        let fields = &mut unsealed(bytes, RECORD_MARKER, RECORD_HEADER_BYTES)?;
        Some(Self {
            length: u32::from_le_bytes(take(fields)?) as usize,
            window: Window {
                start: u64::from_le_bytes(take(fields)?),
                end: u64::from_le_bytes(take(fields)?),
            },
            checksum: u32::from_le_bytes(take(fields)?),
        })
    }
}

/// Reads a whole file, in order. It fails only for a file of another version.
pub(super) fn entries(file: &[u8]) -> io::Result<impl Iterator<Item = Entry<'_>>> {
    let version =
        unsealed(file, FILE_MARKER, FILE_HEADER_BYTES).and_then(|mut fields| take(&mut fields));
    let mut position = match version.map(u32::from_le_bytes) {
        Some(VERSION) => FILE_HEADER_BYTES,
        Some(other) => {
            return Err(io::Error::other(format!(
                "it is in log format {other}, and this Pilotlight reads only {VERSION}"
            )));
        }
        None => 0,
    };
    Ok(std::iter::from_fn(move || {
        let (entry, end) = (position < file.len()).then(|| entry_at(file, position))?;
        position = end;
        Some(entry)
    }))
}

/// The entry that starts at `start`, and where it ends.
fn entry_at(file: &[u8], start: usize) -> (Entry<'_>, usize) {
    let rest = &file[start..];
    let Some(header) = Header::read(rest) else {
        // A crash can leave part of a header, or a longer file whose new bytes were never written.
        if rest.len() < RECORD_HEADER_BYTES || rest.iter().all(|&byte| byte == 0) {
            return (Entry::Torn(start), file.len());
        }
        let end = (start + 1..file.len())
            .find(|&at| Header::read(&file[at..]).is_some())
            .unwrap_or(file.len());
        return (Entry::Damaged(start..end, None), end);
    };
    let Some(body) = rest[RECORD_HEADER_BYTES..].get(..header.length) else {
        return (Entry::Torn(start), file.len());
    };
    let end = start + RECORD_HEADER_BYTES + body.len();
    let entry = if crc32fast::hash(body) == header.checksum {
        Entry::Record(Record {
            window: header.window,
            payload: body,
        })
    } else {
        Entry::Damaged(start..end, Some(header.window))
    };
    (entry, end)
}
