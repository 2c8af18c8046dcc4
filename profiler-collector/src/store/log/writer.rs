//! The log's files: recovery at start-up, and appending.

use std::collections::{HashSet, VecDeque};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use profiler_model::Window;

use super::record::{self, Entry};

/// How many of the newest `profile_id`s are remembered, to tell a retry from new data.
const REMEMBERED_IDS: usize = 400_000;

/// One file of the log.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    number: u64,
    /// The bytes that are known to be on disk.
    length: u64,
    /// Covers every record whose time is known.
    pub window: Window,
}

impl Segment {
    pub fn path(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{:010}.log", self.number))
    }

    pub fn read(&self, folder: &Path) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(self.path(folder))?
            .take(self.length)
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Adds the file's name to an error.
    pub fn blame(&self, folder: &Path, error: io::Error) -> io::Error {
        io::Error::new(
            error.kind(),
            format!("{}: {error}", self.path(folder).display()),
        )
    }
}

#[derive(Default)]
pub(super) struct RecentIds {
    set: HashSet<u128>,
    order: VecDeque<u128>,
}

impl RecentIds {
    pub fn contains(&self, id: u128) -> bool {
        self.set.contains(&id)
    }

    pub fn extend(&mut self, ids: impl Iterator<Item = u128>) {
        for id in ids {
            if self.set.insert(id) {
                self.order.push_back(id);
            }
            if self.order.len() > REMEMBERED_IDS
                && let Some(oldest) = self.order.pop_front()
            {
                self.set.remove(&oldest);
            }
        }
    }
}

pub(super) struct Writer {
    folder: PathBuf,
    segment_bytes: u64,
    /// Oldest first, and never empty once open. Only the last one grows.
    pub segments: Vec<Segment>,
    pub recent: RecentIds,
}

impl Writer {
    /// Checks every file, cuts off a torn tail, and learns the ids that were stored.
    pub fn open(folder: &Path, segment_bytes: u64) -> io::Result<Self> {
        let mut writer = Self {
            folder: folder.into(),
            segment_bytes,
            segments: Vec::new(),
            recent: RecentIds::default(),
        };
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let number = path
                .file_stem()
                .and_then(|stem| stem.to_str()?.parse().ok());
            let segment = number.map(|number| Segment {
                number,
                length: u64::MAX,
                window: Window::default(),
            });
            writer
                .segments
                .extend(segment.filter(|segment| segment.path(folder) == path));
        }
        writer
            .segments
            .sort_unstable_by_key(|segment| segment.number);
        for index in 0..writer.segments.len() {
            writer
                .recover(index)
                .map_err(|error| writer.segments[index].blame(folder, error))?;
        }
        if writer.segments.last().is_none_or(|last| last.length == 0) {
            writer.start_segment()?;
        }
        Ok(writer)
    }

    fn recover(&mut self, index: usize) -> io::Result<()> {
        let is_last = index + 1 == self.segments.len();
        let segment = &mut self.segments[index];
        let path = segment.path(&self.folder);
        let name = path.display();
        let bytes = segment.read(&self.folder)?;
        segment.length = bytes.len() as u64;
        for entry in record::entries(&bytes)? {
            match entry {
                Entry::Record(record) => {
                    segment.window = segment.window.union(record.window);
                    self.recent.extend(record.ids());
                }
                Entry::Damaged(range, window) => {
                    tracing::error!(
                        "bytes {range:?} of {name} are damaged and are skipped; the rest is kept"
                    );
                    segment.window = segment.window.union(window.unwrap_or_default());
                }
                Entry::Torn(start) if is_last => {
                    tracing::warn!(
                        "cut an unfinished write of {} bytes off {name}",
                        bytes.len() - start
                    );
                    segment.length = start as u64;
                }
                Entry::Torn(start) => {
                    tracing::error!("{name} is cut short after byte {start}; the rest is kept")
                }
            }
        }
        if is_last {
            // A record that a killed collector never synced is about to be acknowledged to its retry.
            let file = OpenOptions::new().write(true).open(&path)?;
            file.set_len(segment.length)?;
            file.sync_all()?;
        }
        Ok(())
    }

    /// The new file gets its name only once its header is on disk.
    fn start_segment(&mut self) -> io::Result<()> {
        let header = record::file_header();
        let number = self.segments.last().map_or(1, |last| last.number + 1);
        let segment = Segment {
            number,
            length: header.len() as u64,
            window: Window::default(),
        };
        let draft = self.folder.join("new.tmp");
        let mut file = File::create(&draft)?;
        file.write_all(&header)?;
        file.sync_all()?;
        fs::rename(draft, segment.path(&self.folder))?;
        File::open(&self.folder)?.sync_all()?;
        self.segments.push(segment);
        Ok(())
    }

    /// Returns once `record` is on disk. After a failure the log is as it was.
    pub fn append(&mut self, record: &[u8], window: Window) -> io::Result<()> {
        if self
            .segments
            .last()
            .is_some_and(|last| last.length >= self.segment_bytes)
        {
            self.start_segment()?;
        }
        let segment = self.segments.last_mut().expect("an open log has a segment");
        let end = segment.length + record.len() as u64;
        let write = || {
            // Opened by name each time: a write to a file that someone deleted must not be acknowledged.
            let file = OpenOptions::new()
                .write(true)
                .open(segment.path(&self.folder))?;
            let written = file
                .write_all_at(record, segment.length)
                .and_then(|()| file.set_len(end))
                .and_then(|()| file.sync_data());
            if written.is_err() {
                // If this fails too, the next write covers the remains and sets the length.
                let _ = file.set_len(segment.length);
            }
            written
        };
        write().map_err(|error| segment.blame(&self.folder, error))?;
        segment.length = end;
        segment.window = segment.window.union(window);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_newest_ids_are_remembered() {
        let mut recent = RecentIds::default();
        recent.extend(0..=REMEMBERED_IDS as u128);
        assert!(!recent.contains(0) && recent.contains(1));
        assert_eq!(
            (recent.set.len(), recent.order.len()),
            (REMEMBERED_IDS, REMEMBERED_IDS)
        );
    }
}
