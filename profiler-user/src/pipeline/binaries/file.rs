//! An executable file that is held open, and its identity by content.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;

use profiler_unwind::kernel::FileKey;
use xxhash_rust::xxh3::Xxh3;

use super::open::Opened;
use crate::binary::elf::Elf;
use crate::binary::golang::BuildInfo;
use crate::binary::symbols::ObjectRef;
use crate::runtimes::{Caveat, Runtime};

const PIECE_BYTES: u64 = 64 << 10;
/// A file of up to this many pieces is hashed whole, and a larger one in as many places.
const PIECES: u64 = 64;

/// Counts the descriptors that are open for binaries, on whichever thread they now are.
#[derive(Clone, Default)]
pub(crate) struct Lease(Arc<()>);

impl Lease {
    pub fn outstanding(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

pub(crate) struct BinaryFile {
    /// As the first process that mapped it saw it.
    pub path: PathBuf,
    pub build_id: Option<Vec<u8>>,
    /// `None` if the file could not be opened.
    pub held: Option<Held>,
    pub runtime: Option<Arc<dyn Runtime>>,
    pub caveat: Option<Arc<Caveat>>,
    pub build: Option<Arc<BuildInfo>>,
    pub is_go: bool,
}

pub(crate) struct Held {
    pub file: File,
    pub content: u128,
    root: Option<(OwnedFd, Lease)>,
    stamp: Stamp,
    _lease: Lease,
}

/// A size and a modification time.
type Stamp = (u64, i64, i64);

fn stamp(file: &File) -> io::Result<Stamp> {
    file.metadata()
        .map(|stat| (stat.len(), stat.mtime(), stat.mtime_nsec()))
}

impl BinaryFile {
    pub fn unopened(path: PathBuf) -> Self {
        Self {
            path,
            build_id: None,
            held: None,
            runtime: None,
            caveat: None,
            build: None,
            is_go: false,
        }
    }

    pub fn read(opened: Opened, lease: Lease) -> Self {
        let Opened {
            file,
            key,
            path,
            root,
        } = opened;
        let elf = Elf::parse(&file);
        let build = elf.as_ref().and_then(|elf| BuildInfo::read(&file, elf));
        let is_go = (elf.as_ref()).is_some_and(|elf| elf.section(".go.buildinfo").is_some());
        let build_id = elf.and_then(|elf| elf.build_id);
        let identity = stamp(&file)
            .and_then(|stamp| Ok((stamp, content(&file, stamp.0, build_id.as_deref(), key)?)));
        let held = identity.ok().map(|(stamp, content)| {
            let root = root.map(|root| (root, lease.clone()));
            Held {
                file,
                content,
                root,
                stamp,
                _lease: lease,
            }
        });
        Self {
            path,
            build_id,
            held,
            runtime: None,
            caveat: None,
            build: build.map(Arc::new),
            is_go,
        }
    }

    /// What the symbolizer needs, unless the file has been written to since it was identified.
    pub fn object(&self) -> Option<ObjectRef<'_>> {
        let held = self
            .held
            .as_ref()
            .filter(|held| stamp(&held.file).ok() == Some(held.stamp))?;
        Some(ObjectRef {
            id: held.content,
            file: &held.file,
            path: &self.path,
            root: held.root.as_ref().map(|(root, _)| root.as_fd()),
            build_id: self.build_id.as_deref(),
        })
    }

    pub fn content(&self) -> Option<u128> {
        self.held.as_ref().map(|held| held.content)
    }

    pub fn descriptors(&self) -> usize {
        self.held
            .as_ref()
            .map_or(0, |held| 1 + usize::from(held.root.is_some()))
    }
}

/// A build id alone will not do: stripping and patching keep it.
fn content(file: &File, size: u64, build_id: Option<&[u8]>, key: FileKey) -> io::Result<u128> {
    let mut hash = Xxh3::with_seed(size);
    let whole = size <= PIECES * PIECE_BYTES;
    if !whole {
        // Without a build id, nothing vouches for the bytes left out, so copies count as different.
        hash.update(build_id.unwrap_or(bytemuck::bytes_of(&key)));
    }
    let mut piece = vec![0; PIECE_BYTES as usize];
    for index in 0..size.div_ceil(PIECE_BYTES).min(PIECES) {
        let at = if whole {
            index * PIECE_BYTES
        } else {
            (size - PIECE_BYTES) / (PIECES - 1) * index
        };
        let piece = &mut piece[..PIECE_BYTES.min(size - at) as usize];
        file.read_exact_at(piece, at)?;
        hash.update(piece);
    }
    Ok(hash.digest128())
}
