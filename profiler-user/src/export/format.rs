//! The bytes of a spooled request. `docs/sending.md` has both versions as tables.
//!
//! Version 2 checks its header and its request apart. So a file with a damaged request still says
//! how many samples were lost, and one with a damaged header loses none.

use std::io::{self, ErrorKind, Read};

use profiler_model::Profile;
use profiler_proto::MAX_RECEIVE_BYTES;

const MAGIC: &[u8; 7] = b"PLSPOOL";
pub(super) const VERSION: u8 = 2;
/// Later versions keep these bytes as they are, which is how they are told from damage.
pub(super) const HEADER_BYTES: usize = 32;
/// Version 1 has one checksum, of all from here on.
const V1_CHECKED_FROM: usize = 12;
const V1_HEADER_BYTES: usize = 20;

/// What is lost with a request.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Counts {
    pub samples: u64,
    /// Samples that were lost earlier, which it was to report.
    pub carried: u64,
}

impl Counts {
    pub fn of(profile: &Profile) -> Self {
        let samples = profile.samples.iter().map(|sample| sample.count);
        Self {
            samples: samples.fold(0, u64::saturating_add),
            carried: profile.lost.values().copied().fold(0, u64::saturating_add),
        }
    }
}

fn header_checksum(header: &[u8]) -> [u8; 4] {
    crc32fast::hash(&[&header[..8], &header[12..28]].concat()).to_le_bytes()
}

pub(super) fn pack(request: &[u8], counts: Counts) -> io::Result<Vec<u8>> {
    let packed = zstd::bulk::compress(request, 1)?;
    let mut file = [
        &MAGIC[..],
        &[VERSION],
        &crc32fast::hash(&packed).to_le_bytes(),
        &counts.samples.to_le_bytes(),
        &counts.carried.to_le_bytes(),
    ]
    .concat();
    file.extend(header_checksum(&file));
    file.extend(packed);
    Ok(file)
}

fn number(file: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*file.get(at..)?.first_chunk()?))
}

/// The version and the counts, if the file starts with an intact header of version 2 or later.
pub(super) fn header(file: &[u8]) -> Option<(u8, Counts)> {
    let header = file.get(..HEADER_BYTES)?;
    let counts = Counts {
        samples: number(header, 12)?,
        carried: number(header, 20)?,
    };
    let is_intact = header.starts_with(MAGIC) && header.ends_with(&header_checksum(header));
    is_intact.then_some((header[MAGIC.len()], counts))
}

fn is_intact_from(file: &[u8], start: usize) -> bool {
    file.len() > start && file[8..12] == crc32fast::hash(&file[start..]).to_le_bytes()
}

/// The checksum that holds tells the version, since nothing else may vouch for that byte.
pub(super) fn unpack(file: &[u8]) -> io::Result<Vec<u8>> {
    let frame = match file.get(V1_HEADER_BYTES..) {
        _ if is_intact_from(file, HEADER_BYTES) => &file[HEADER_BYTES..],
        Some(frame) if is_intact_from(file, V1_CHECKED_FROM) => frame,
        _ => return Err(io::Error::new(ErrorKind::InvalidData, "it is damaged")),
    };
    let mut request = Vec::new();
    zstd::Decoder::with_buffer(frame)?
        .take(MAX_RECEIVE_BYTES as u64)
        .read_to_end(&mut request)?;
    Ok(request)
}

/// The profile in a request of ours.
pub(super) fn profile(request: &[u8]) -> Option<Profile> {
    let request = profiler_proto::parse(request).ok()?;
    profiler_proto::decode(&request).ok()?.pop()
}

/// For a whole file that has no intact [`header`]. `None` if nothing in it can be believed.
pub(super) fn recount(file: &[u8]) -> Option<Counts> {
    if is_intact_from(file, V1_CHECKED_FROM) {
        let samples = number(file, V1_CHECKED_FROM)?;
        return Some(Counts {
            samples,
            carried: 0,
        });
    }
    Some(Counts::of(&profile(&unpack(file).ok()?)?))
}
