//! The spool's files: one for each request, named by its number, and whole or absent.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::format::{self, Counts, HEADER_BYTES, VERSION};
use super::ledger::Ledger;

/// No file of ours is larger.
const MAX_FILE_BYTES: u64 = profiler_proto::MAX_RECEIVE_BYTES as u64;
const LEDGER: &str = "losses";
const LEDGER_DRAFT: &str = "losses.draft";
const SUFFIX: &str = ".batch";
const DRAFT: &str = "draft";
/// The last file that could not be read, kept for inspection.
const DAMAGED: &str = "damaged";

/// The start of a file.
fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A file that was there at start-up.
pub(super) struct Found {
    pub number: u64,
    pub bytes: u64,
    /// `None` if the file is too damaged to tell.
    pub counts: Option<Counts>,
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
        match File::create(folder.path.join(DRAFT)) {
            // What waits can be sent all the same, which makes room.
            Err(error) if error.kind() == ErrorKind::StorageFull => {}
            created => drop(created?),
        }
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

    fn look_at(&self, number: u64) -> Result<Found> {
        let path = self.file(number);
        let start = match read(&path, HEADER_BYTES as u64) {
            // That is the operator's to mend. Any other failure is damage.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(error.into()),
            start => start.unwrap_or_default(),
        };
        let counts = match format::header(&start) {
            Some((version, counts)) => {
                ensure!(
                    version <= VERSION,
                    "it has format version {version}, from a later Pilotlight: run that one, or move the file away"
                );
                Some(counts)
            }
            None => format::recount(&self.read(number).unwrap_or_default()),
        };
        let bytes = fs::metadata(&path).map_or(0, |file| file.len());
        Ok(Found {
            number,
            bytes: bytes.clamp(1, MAX_FILE_BYTES),
            counts,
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
        self.replace(DRAFT, &self.file(number), content)
    }

    fn replace(&self, draft: &str, path: &Path, content: &[u8]) -> io::Result<()> {
        let draft = self.path.join(draft);
        let written = File::create(&draft).and_then(|mut file| {
            file.write_all(content)?;
            file.sync_data()?;
            fs::rename(&draft, path)
        });
        written.inspect_err(|_| drop(fs::remove_file(&draft)))?;
        // Not every filesystem can sync a folder.
        let _ = self.handle.sync_all();
        Ok(())
    }

    pub fn read(&self, number: u64) -> io::Result<Vec<u8>> {
        read(&self.file(number), MAX_FILE_BYTES)
    }

    pub fn ledger(&self) -> Ledger {
        match read(&self.path.join(LEDGER), MAX_FILE_BYTES) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ledger::default(),
            file => Ledger::decode(&file.unwrap_or_default()),
        }
    }

    /// An empty one needs no file, and so no space.
    pub fn save(&self, ledger: &Ledger) -> io::Result<()> {
        let path = self.path.join(LEDGER);
        if *ledger != Ledger::default() {
            return self.replace(LEDGER_DRAFT, &path, &ledger.encode()?);
        }
        match fs::remove_file(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.map(|()| drop(self.handle.sync_all())),
        }
    }

    /// A file that stays is sent again after a restart, and the collector knows its ids.
    pub fn remove(&self, number: u64) {
        let _ = fs::remove_file(self.file(number));
    }

    pub fn set_aside(&self, number: u64) {
        if fs::rename(self.file(number), self.path.join(DAMAGED)).is_err() {
            self.remove(number);
        }
    }
}
