//! Portable PDBs: which one an assembly has, and the line of each IL offset.

use std::io::Read;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::image::DEBUG;
use super::schema::{DOCUMENT, METHOD_LINES};
use super::{Image, Metadata, compressed, compressed_bits, read};
use crate::binary::source::Source;

/// Of an embedded one, both packed and not.
const MAX_EMBEDDED_BYTES: u64 = 16 << 20;
const MAX_ENTRIES: usize = 16;
const MAX_PATH_BYTES: usize = 4096;
const MAX_DOCUMENTS: usize = 64;

/// Kinds of entry in the debug directory.
const CODE_VIEW: u32 = 2;
const EMBEDDED: u32 = 17;

/// What an assembly says about its PDB.
#[derive(Clone)]
pub(crate) struct PdbLink {
    pub id: [u8; 20],
    /// Without its folder.
    pub name: String,
    /// The offset and size of one that is in the assembly.
    embedded: Option<(u64, u32)>,
}

impl PdbLink {
    pub fn read(source: &dyn Source, image: &Image) -> Option<Self> {
        let directory = image.bytes(source, image.directories[DEBUG])?;
        let entries = directory.chunks_exact(28).take(MAX_ENTRIES);
        let mut entries = entries.map(bytemuck::pod_read_unaligned::<[u32; 7]>);
        let embedded = entries.clone().find(|entry| entry[3] == EMBEDDED);
        // Precompiled code has a second entry, for a PDB of another kind.
        let [_, time, _, _, size, address, _] = entries.find(|entry| {
            entry[3] == CODE_VIEW && (entry[2] >> 16).to_be_bytes().ends_with(b"PM")
        })?;
        let entry = image.bytes(source, [address, size.min(MAX_PATH_BYTES as u32)])?;
        let path = String::from_utf8_lossy(entry.get(24..)?.split(|&byte| byte == 0).next()?);
        Some(Self {
            id: [&entry[4..20], &time.to_le_bytes()]
                .concat()
                .try_into()
                .ok()?,
            name: path.rsplit(['/', '\\']).next()?.into(),
            embedded: embedded.and_then(|entry| Some((image.offset(entry[5])?, entry[4]))),
        })
    }

    /// The PDB that is in the assembly, to [inflate].
    pub fn packed(&self, source: &dyn Source) -> Option<Vec<u8>> {
        let (offset, size) = self.embedded?;
        source.bytes(offset, size.into(), MAX_EMBEDDED_BYTES)
    }

    /// Those of the method in this row of the assembly. `None` if the PDB is of another build.
    pub fn lines(&self, pdb: &dyn Source, row: u32) -> Option<Lines> {
        let metadata = Metadata::read(pdb, 0)?;
        (read::<[u8; 20]>(pdb, metadata.pdb_id?)? == self.id).then_some(())?;
        Lines::read(pdb, &metadata, row)
    }
}

pub(crate) fn inflate(packed: &[u8]) -> Option<Vec<u8>> {
    let (size, data) = packed.strip_prefix(b"MPDB")?.split_first_chunk()?;
    let size = Some(u32::from_le_bytes(*size).into()).filter(|&size| size <= MAX_EMBEDDED_BYTES)?;
    let (mut pdb, inflated) = (Vec::new(), flate2::bufread::DeflateDecoder::new(data));
    inflated.take(size).read_to_end(&mut pdb).ok()?;
    pdb.shrink_to_fit();
    Some(pdb)
}

/// One method's statements: IL offsets that ascend, each with its file and line.
#[derive(Debug, Default)]
pub(crate) struct Lines(Vec<(u32, Arc<str>, u32)>);

/// The sign is the lowest bit.
fn signed(bytes: &mut &[u8]) -> Option<i32> {
    let (value, bits) = compressed_bits(bytes)?;
    Some((value >> 1) as i32 - ((value & 1) << (bits - 1)) as i32)
}

impl Lines {
    pub(super) fn read(pdb: &dyn Source, metadata: &Metadata, row: u32) -> Option<Self> {
        let [mut document, points, ..] = metadata.row(pdb, METHOD_LINES, row)?;
        let points = metadata.blob(pdb, points)?;
        let bytes = &mut &points[..];
        let _locals = compressed(bytes)?;
        if document == 0 {
            document = compressed(bytes)?;
        }
        let (mut lines, mut files) = (Vec::new(), FxHashMap::default());
        let (mut offset, mut line) = (None::<u32>, None::<u32>);
        while !bytes.is_empty() {
            let step = compressed(bytes)?;
            if step == 0 && offset.is_some() {
                document = compressed(bytes)?;
                continue;
            }
            let offset = *offset.insert(offset.unwrap_or(0).checked_add(step)?);
            // A statement of no height and no width is hidden, and the one before it goes on.
            if [compressed(bytes)?, compressed(bytes)?] == [0, 0] {
                continue;
            }
            let line = *line.insert(match line {
                None => compressed(bytes)?,
                Some(line) => line.checked_add_signed(signed(bytes)?)?,
            });
            let _column = compressed(bytes)?;
            if !files.contains_key(&document) && files.len() < MAX_DOCUMENTS {
                files.insert(document, path(pdb, metadata, document)?);
            }
            lines.push((offset, files.get(&document)?.clone(), line));
        }
        Some(Self(lines))
    }

    pub(super) fn at(&self, offset: u32) -> Option<(&Arc<str>, u32)> {
        let before = &self.0[..self.0.partition_point(|point| point.0 <= offset)];
        before.last().map(|(_, file, line)| (file, *line))
    }

    /// The file, and the line or 0. Without an offset the file is still known.
    pub fn place(&self, offset: Option<u32>) -> Option<(&Arc<str>, u32)> {
        let first = self.0.first().map(|(_, file, _)| (file, 0));
        offset.and_then(|offset| self.at(offset)).or(first)
    }
}

/// A path is stored as a separator and a list of parts.
fn path(pdb: &dyn Source, metadata: &Metadata, document: u32) -> Option<Arc<str>> {
    let list = metadata.blob(pdb, metadata.row(pdb, DOCUMENT, document)?[0])?;
    let (&separator, mut parts) = list
        .split_first()
        .filter(|_| list.len() <= MAX_PATH_BYTES)?;
    let mut path = Vec::new();
    while !parts.is_empty() {
        path.extend(metadata.blob(pdb, compressed(&mut parts)?)?);
        path.extend((separator != 0 && !parts.is_empty()).then_some(separator));
        (path.len() <= MAX_PATH_BYTES).then_some(())?;
    }
    Some(String::from_utf8_lossy(&path).into())
}
