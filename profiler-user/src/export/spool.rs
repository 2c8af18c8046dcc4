//! The bounded queue of requests: on disk, or in memory where there is no disk to write to.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};

use super::SpoolOptions;
use super::folder::Folder;
use super::format::{self, Counts};
use super::ledger::{Ledger, Losses};

/// The most that waits in memory, however large the spool may be.
const MAX_MEMORY_BYTES: u64 = 32 << 20;

/// One request. Its bytes, and so its `profile_id`s, are the same on every attempt.
pub(super) struct Entry {
    pub number: u64,
    pub bytes: u64,
    /// `None` if its file is too damaged to tell.
    pub counts: Option<Counts>,
    /// Its content, unless it is on disk.
    held: Option<Vec<u8>>,
}

impl Entry {
    pub fn samples(&self) -> u64 {
        self.counts.map_or(0, |counts| counts.samples)
    }

    pub fn is_on_disk(&self) -> bool {
        self.held.is_none()
    }
}

/// The entries, oldest first. It does no I/O, so that it can be kept under a lock.
#[derive(Default)]
pub(super) struct Queue {
    /// The oldest, while it is being sent. It never makes way, since it may have been stored.
    pub lent: Option<Entry>,
    waiting: VecDeque<Entry>,
    max_bytes: u64,
    pub bytes: u64,
    pub samples: u64,
    held_bytes: u64,
}

impl Queue {
    /// Returns the entries that have to make way.
    pub fn push(&mut self, entry: Entry) -> Vec<Entry> {
        self.bytes += entry.bytes;
        self.samples = self.samples.wrapping_add(entry.samples());
        self.held_bytes += entry.held.as_ref().map_or(0, |_| entry.bytes);
        self.waiting.push_back(entry);
        let mut evicted = Vec::new();
        while self.waiting.len() > 1 {
            let oldest = if self.bytes > self.max_bytes {
                Some(0)
            } else if self.held_bytes > MAX_MEMORY_BYTES {
                self.waiting.iter().position(|entry| !entry.is_on_disk())
            } else {
                None
            };
            let Some(entry) = oldest.and_then(|place| self.waiting.remove(place)) else {
                break;
            };
            evicted.push(self.uncount(entry));
        }
        evicted
    }

    fn uncount(&mut self, entry: Entry) -> Entry {
        self.bytes -= entry.bytes;
        self.samples = self.samples.wrapping_sub(entry.samples());
        self.held_bytes -= entry.held.as_ref().map_or(0, |_| entry.bytes);
        entry
    }

    /// A copy of the oldest entry, which stays until [`Self::take_lent`].
    pub fn lend(&mut self) -> Option<Entry> {
        self.lent = self.lent.take().or_else(|| self.waiting.pop_front());
        self.lent.as_ref().map(|entry| Entry {
            held: entry.held.clone(),
            ..*entry
        })
    }

    pub fn take_lent(&mut self) -> Option<Entry> {
        self.lent.take().map(|entry| self.uncount(entry))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.lent.iter().chain(&self.waiting)
    }
}

/// Turns requests into entries and back.
pub(super) struct Storage {
    folder: Option<Folder>,
    next: AtomicU64,
    is_failing: AtomicBool,
}

pub(super) struct Spool {
    pub storage: Storage,
    pub queue: Queue,
    /// What an earlier run lost, and did not report.
    pub owed: Losses,
}

impl Spool {
    pub fn open(options: &SpoolOptions) -> Result<Self> {
        let opened = options.state_dir.as_ref().map(|state_dir| {
            Folder::open(state_dir.join("spool"))
                .with_context(|| format!("cannot use --state-dir {}", state_dir.display()))
        });
        let (folder, found) = opened.transpose()?.unzip();
        let mut found = found.unwrap_or_default();
        let Ledger {
            mut owed,
            dropped,
            handed,
        } = folder.as_ref().map(Folder::ledger).unwrap_or_default();
        let numbers = found.iter().map(|file| file.number).chain(dropped);
        let last = numbers.chain(handed.as_ref().map(|it| it.0)).max();
        let next = last.map_or(0, |last| last.saturating_add(1));
        if let Some((folder, number)) = folder.as_ref().zip(dropped) {
            found.retain(|file| file.number != number);
            folder.remove(number);
        }
        let was_handing = handed.is_some();
        if let Some((number, losses)) = handed
            && !found.iter().any(|file| file.number == number)
        {
            owed.absorb(losses);
        }
        // What an earlier run left is all sent, even if the limit has been lowered since.
        let mut queue = Queue {
            max_bytes: u64::MAX,
            ..Queue::default()
        };
        for file in found {
            queue.push(Entry {
                number: file.number,
                bytes: on_disk(file.bytes),
                counts: file.counts,
                held: None,
            });
        }
        queue.max_bytes = options.max_bytes;
        if queue.samples > 0 {
            tracing::info!(
                "{} samples wait in the spool from an earlier run",
                queue.samples
            );
        }
        let storage = Storage {
            folder,
            next: next.into(),
            is_failing: false.into(),
        };
        if was_handing {
            storage.save_or_forget(&Ledger {
                owed: owed.clone(),
                ..Ledger::default()
            });
        }
        Ok(Self {
            storage,
            queue,
            owed,
        })
    }
}

/// A file takes whole blocks.
fn on_disk(bytes: u64) -> u64 {
    bytes.next_multiple_of(4096)
}

impl Storage {
    pub fn identity(&self) -> Option<u64> {
        self.folder.as_ref().map(Folder::identity)
    }

    /// Returns whether it is on disk.
    pub fn save(&self, ledger: &Ledger) -> bool {
        self.folder.as_ref().is_some_and(|folder| {
            let saved = folder.save(ledger).inspect_err(|error| {
                let path = folder.path().display();
                tracing::warn!(
                    "cannot record lost samples in {path}, so a restart would forget them: {error}"
                );
            });
            saved.is_ok()
        })
    }

    /// For when the ledger on disk has losses that are about to be reported, and must not be again.
    pub fn save_or_forget(&self, ledger: &Ledger) {
        if !self.save(ledger) {
            self.save(&Ledger::default());
        }
    }

    pub fn next_number(&self) -> u64 {
        self.next.fetch_add(1, Relaxed)
    }

    pub fn put(&self, number: u64, request: &[u8], counts: Counts) -> io::Result<Entry> {
        let content = format::pack(request, counts)?;
        let is_written = self.folder.as_ref().is_some_and(|folder| {
            let (result, path) = (folder.write(number, &content), folder.path().display());
            match (&result, self.is_failing.swap(result.is_err(), Relaxed)) {
                (Err(error), false) => {
                    tracing::warn!("cannot write to {path}, so profiles wait in memory: {error}");
                }
                (Ok(()), true) => tracing::info!("{path} can be written to again"),
                _ => {}
            }
            result.is_ok()
        });
        let bytes = content.len() as u64;
        Ok(Entry {
            number,
            bytes: if is_written { on_disk(bytes) } else { bytes },
            counts: Some(counts),
            held: (!is_written).then_some(content),
        })
    }

    pub fn get(&self, entry: &Entry) -> io::Result<Vec<u8>> {
        let Some(folder) = self.folder.as_ref().filter(|_| entry.is_on_disk()) else {
            return format::unpack(entry.held.as_deref().unwrap_or_default());
        };
        let request = folder
            .read(entry.number)
            .and_then(|file| format::unpack(&file));
        request.inspect_err(|error| {
            let (number, path) = (entry.number, folder.path().display());
            tracing::error!("dropped batch {number} of {path}: {error}");
        })
    }

    pub fn set_aside(&self, entry: &Entry) {
        if let Some(folder) = self.folder.as_ref().filter(|_| entry.is_on_disk()) {
            folder.set_aside(entry.number);
        }
    }

    pub fn remove(&self, entry: &Entry) {
        if let Some(folder) = self.folder.as_ref().filter(|_| entry.is_on_disk()) {
            folder.remove(entry.number);
        }
    }
}
