//! The write-ahead log: numbered files of checksummed requests. Each file becomes one segment.

mod record;

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use profiler_model::Window;

use self::record::Entry;
pub(super) use self::record::encode;
use super::folder::{ALL_TIME, Folder, blame, sync};
use crate::store::Batch;

/// The file that takes new records.
pub(super) struct Log {
    pub number: u64,
    /// The bytes that are known to be on disk.
    pub length: u64,
}

impl Log {
    /// The new file gets its name only once its header is on disk.
    pub fn create(folder: &Folder, number: u64) -> io::Result<Self> {
        let header = record::file_header();
        let draft = folder.logs().join("new.tmp");
        let create = || {
            let mut file = File::create(&draft)?;
            file.write_all(&header)?;
            file.sync_all()?;
            fs::rename(&draft, folder.log(number))?;
            sync(&folder.logs())
        };
        create().map_err(blame(&folder.log(number)))?;
        Ok(Self {
            number,
            length: header.len() as u64,
        })
    }

    /// Passes on every intact record of a file. Only the last file can have a write that was
    /// never finished, which is cut off. Returns the file if more can be appended to it.
    pub fn replay(
        folder: &Folder,
        number: u64,
        is_last: bool,
        mut visit: impl FnMut(Batch),
    ) -> io::Result<Option<Self>> {
        let path = folder.log(number);
        let name = path.display();
        let bytes = fs::read(&path).map_err(blame(&path))?;
        let mut length = bytes.len();
        let mut damage = None;
        for entry in record::entries(&bytes).map_err(blame(&path))? {
            let (fault, window) = match entry {
                Entry::Record(record) => match decode(&record) {
                    Ok(batch) => {
                        visit(batch);
                        continue;
                    }
                    Err(error) => (format!("a record is unreadable ({error})"), record.window),
                },
                Entry::Torn(start) if is_last => {
                    tracing::warn!(
                        "cut an unfinished write of {} bytes off {name}",
                        length - start
                    );
                    length = start;
                    continue;
                }
                Entry::Torn(start) => (format!("it is cut short after byte {start}"), ALL_TIME),
                Entry::Damaged(range, window) => (
                    format!("bytes {range:?} fail their checksum"),
                    window.unwrap_or(ALL_TIME),
                ),
            };
            tracing::error!("{name} is damaged: {fault}; the other records are kept");
            damage = Some(window.union(damage.unwrap_or(Window::default())));
        }
        if is_last {
            // A record that a killed collector never synced is about to be acknowledged to its retry.
            let file = OpenOptions::new().write(true).open(&path);
            file.and_then(|file| file.set_len(length as u64).and_then(|()| file.sync_all()))
                .map_err(blame(&path))?;
        }
        if let Some(window) = damage {
            folder.keep_damaged(&path, window, |from, to| fs::copy(from, to).map(drop));
        }
        let usable = is_last && length > 0 && damage.is_none();
        Ok(usable.then_some(Self {
            number,
            length: length as u64,
        }))
    }

    /// Returns once `record` is on disk. After a failure the log is as it was.
    pub fn append(&mut self, folder: &Folder, record: &[u8]) -> io::Result<()> {
        let path = folder.log(self.number);
        let end = self.length + record.len() as u64;
        // Opened by name each time: a write to a file that someone deleted must not be acknowledged.
        let file = OpenOptions::new()
            .write(true)
            .open(&path)
            .map_err(blame(&path))?;
        let written = file
            .write_all_at(record, self.length)
            .and_then(|()| file.set_len(end))
            .and_then(|()| file.sync_data());
        if written.is_err() {
            // If this fails too, the next write covers the remains and sets the length.
            let _ = file.set_len(self.length);
        }
        written.map_err(blame(&path))?;
        self.length = end;
        Ok(())
    }
}

/// What was once acknowledged is read back even if the limit on its expanded size has since shrunk.
fn decode(record: &record::Record<'_>) -> io::Result<Batch> {
    let request = record.request()?;
    let profiles = profiler_proto::decode_trusted(&request).map_err(io::Error::other)?;
    Ok(Batch { request, profiles })
}
