//! How much of each log has been acknowledged, kept outside the logs.
//!
//! A log that was cut short looks like one whose last write never finished. Only a mark tells them
//! apart. Marks are written after their records are on disk and are not synced, so one may be
//! behind its log, and is never ahead.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Mutex;

use profiler_model::Window;

use super::super::{folder, lock};
use super::record::{sealed, unsealed};

/// With the version.
const MARKER: &[u8; 8] = b"PILOTAK1";
/// The size is fixed, so that the file is overwritten in place, also on a full disk.
const SLOTS: usize = 8;
const SLOT_BYTES: usize = 32;
const FILE_BYTES: usize = MARKER.len() + SLOTS * SLOT_BYTES + 4;

#[derive(Clone, Copy)]
pub(crate) struct Mark {
    pub log: u64,
    pub length: u64,
    /// Covers the samples in those bytes.
    pub window: Window,
}

/// Of the logs that are not in a segment yet, oldest first.
pub(crate) struct Marks {
    path: PathBuf,
    marks: Mutex<Vec<Mark>>,
}

impl Marks {
    /// A file that is missing or damaged has no marks.
    pub fn open(path: PathBuf) -> Self {
        let bytes = folder::read(&path, FILE_BYTES as u64).unwrap_or_default();
        let slots = unsealed(&bytes, MARKER, FILE_BYTES).unwrap_or_default();
        let slots = slots.as_chunks().0.as_chunks().0.iter();
        let marks = slots.map(|slot: &[[u8; 8]; 4]| {
            let [log, length, start, end] = slot.map(u64::from_le_bytes);
            let window = Window { start, end };
            Mark {
                log,
                length,
                window,
            }
        });
        let marks = Vec::from_iter(
            marks.filter(|mark| mark.length > 0 && mark.log <= folder::MAX_LOG_NUMBER),
        )
        .into();
        Self { path, marks }
    }

    pub fn all(&self) -> Vec<Mark> {
        lock(&self.marks).clone()
    }

    /// Says that the log is on disk up to `length`, with more samples in `window`.
    pub fn advance(&self, log: u64, length: u64, window: Window) {
        let mut marks = lock(&self.marks);
        let old = marks.pop_if(|mark| mark.log == log);
        let window = old.map_or(window, |old| old.window.union(window));
        marks.push(Mark {
            log,
            length,
            window,
        });
        if let Err(error) = self.write(&marks) {
            tracing::warn!("cannot write {}: {error}", self.path.display());
        }
    }

    /// Returns once a restart would no longer miss the log.
    pub fn forget(&self, log: u64) -> io::Result<()> {
        let mut marks = lock(&self.marks);
        marks.retain(|mark| mark.log != log);
        let file = self.write(&marks);
        drop(marks);
        match file.and_then(|file| file.sync_data()) {
            Err(_) if self.path.is_file() => std::fs::remove_file(&self.path),
            _ => Ok(()),
        }
    }

    fn write(&self, marks: &[Mark]) -> io::Result<File> {
        let mut bytes = MARKER.to_vec();
        for mark in &marks[marks.len().saturating_sub(SLOTS)..] {
            let fields = [mark.log, mark.length, mark.window.start, mark.window.end];
            bytes.extend(fields.map(u64::to_le_bytes).as_flattened());
        }
        bytes.resize(FILE_BYTES - 4, 0);
        let file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .open(&self.path)?;
        file.write_all_at(&sealed(bytes), 0).map(|()| file)
    }
}
