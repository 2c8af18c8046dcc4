//! The spool's files: one for each request, named by its number, and whole or absent.
//!
//! Version 1 is the 7 bytes `PLSPOOL`, the version as a byte, the CRC-32 of all that follows it as a
//! `u32`, the count of samples as a `u64`, and the request as one zstd frame. Numbers are
//! little-endian.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

const MAGIC: &[u8; 7] = b"PLSPOOL";
const VERSION: u8 = 1;
const HEADER_BYTES: usize = 20;
const CHECKED_FROM: usize = 12;
const SUFFIX: &str = ".batch";
const DRAFT: &str = "draft";
/// The last file that could not be read, kept for inspection.
const DAMAGED: &str = "damaged";

/// A request as it is kept.
pub(super) fn pack(request: &[u8], samples: u64) -> io::Result<Vec<u8>> {
    let packed = zstd::bulk::compress(request, 1)?;
    let checked = [&samples.to_le_bytes()[..], &packed].concat();
    let checksum = crc32fast::hash(&checked).to_le_bytes();
    Ok([&MAGIC[..], &[VERSION], &checksum, &checked].concat())
}

pub(super) fn unpack(file: &[u8]) -> io::Result<Vec<u8>> {
    let is_whole = file.len() >= HEADER_BYTES
        && file.starts_with(MAGIC)
        && file[MAGIC.len()] == VERSION
        && file[8..CHECKED_FROM] == crc32fast::hash(&file[CHECKED_FROM..]).to_le_bytes();
    if !is_whole {
        return Err(io::Error::new(ErrorKind::InvalidData, "it is damaged"));
    }
    let mut request = Vec::new();
    zstd::Decoder::with_buffer(&file[HEADER_BYTES..])?
        .take(profiler_proto::MAX_RECEIVE_BYTES as u64)
        .read_to_end(&mut request)?;
    Ok(request)
}

/// A file that was there at start-up.
pub(super) struct Found {
    pub number: u64,
    pub bytes: u64,
    pub samples: u64,
}

/// The folder, which no other agent has while this lives.
pub(super) struct Folder {
    path: PathBuf,
    handle: File,
}

impl Folder {
    /// The files come oldest first.
    pub fn open(path: PathBuf) -> Result<(Self, Vec<Found>)> {
        // Profiles name a host's programs and source files.
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&path)?;
        let handle = File::open(&path)?;
        match handle.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another agent is using it"),
            locked => locked?,
        }
        let folder = Self { path, handle };
        File::create(folder.path.join(DRAFT))?;
        let mut found = Vec::new();
        for entry in fs::read_dir(&folder.path)? {
            let name = entry?.file_name();
            let number = name
                .to_str()
                .and_then(|name| name.strip_suffix(SUFFIX)?.parse().ok());
            if let Some(number) = number.filter(|&it| folder.file(it).ends_with(&name)) {
                let file = folder.look_at(number);
                found.push(file.with_context(|| format!("cannot read {}", name.display()))?);
            }
        }
        found.sort_by_key(|file| file.number);
        Ok((folder, found))
    }

    /// A damaged file counts as empty until its turn comes.
    fn look_at(&self, number: u64) -> Result<Found> {
        let (mut file, mut header) = (File::open(self.file(number))?, [0; HEADER_BYTES]);
        let is_ours = file.read_exact(&mut header).is_ok() && header.starts_with(MAGIC);
        let version = header[MAGIC.len()];
        ensure!(
            !is_ours || version <= VERSION,
            "it has format version {version}, from a later Pilotlight: run that one, or move the file away"
        );
        let samples = header.last_chunk().filter(|_| is_ours);
        Ok(Found {
            number,
            bytes: file.metadata()?.len(),
            samples: samples.map_or(0, |bytes| u64::from_le_bytes(*bytes)),
        })
    }

    fn file(&self, number: u64) -> PathBuf {
        self.path.join(format!("{number:020}{SUFFIX}"))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A number that lasts as long as the folder does.
    pub fn identity(&self) -> u64 {
        let stat = self.handle.metadata();
        stat.map_or(0, |stat| stat.ino())
    }

    /// Returns once the file would survive a power cut.
    pub fn write(&self, number: u64, content: &[u8]) -> io::Result<()> {
        let draft = self.path.join(DRAFT);
        let written = File::create(&draft).and_then(|mut file| {
            file.write_all(content)?;
            file.sync_data()?;
            fs::rename(&draft, self.file(number))
        });
        written.inspect_err(|_| drop(fs::remove_file(&draft)))?;
        // Not every filesystem can sync a folder.
        let _ = self.handle.sync_all();
        Ok(())
    }

    pub fn read(&self, number: u64) -> io::Result<Vec<u8>> {
        fs::read(self.file(number))
    }

    /// A file that stays is sent again after a restart, and the collector knows its ids.
    pub fn remove(&self, number: u64) {
        let _ = fs::remove_file(self.file(number));
    }

    pub fn set_aside(&self, number: u64) {
        let _ = fs::rename(self.file(number), self.path.join(DAMAGED));
    }
}
