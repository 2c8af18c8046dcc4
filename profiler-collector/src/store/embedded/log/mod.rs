//! The write-ahead log: numbered files of checksummed requests. Each file becomes one segment.

mod marks;
mod record;

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use profiler_model::{NoRoom, Room, Window};

pub(super) use self::marks::{Mark, Marks};
use self::record::Entry;
pub(super) use self::record::encode;
use super::folder::{self, ALL_TIME, Folder, blame, sync};
use crate::store::Batch;

/// What a probe writes at least and at most.
const PROBE_BYTES: [usize; 2] = [4 << 10, 1 << 20];

/// The file that takes new records.
pub(super) struct Log {
    pub number: u64,
    /// The bytes that are known to be on disk. With 0, the file has yet to be created.
    pub length: u64,
}

impl Log {
    /// The new file gets its name only once its header is on disk.
    pub fn create(folder: &Folder, number: u64) -> io::Result<Self> {
        let header = record::file_header();
        let draft = folder.logs().join("new.tmp");
        let create = || {
            folder.restore()?;
            let mut file = File::create(&draft)?;
            file.write_all(&header)?;
            file.sync_all()?;
            fs::rename(&draft, folder.log(number))?;
            sync(&folder.logs())
        };
        let created = create().inspect_err(|_| drop(fs::remove_file(&draft)));
        created.map_err(blame(&folder.log(number)))?;
        Ok(Self {
            number,
            length: header.len() as u64,
        })
    }

    /// One that is created by its first write, so that a full disk holds up nothing else.
    pub fn pending(number: u64) -> Self {
        Self { number, length: 0 }
    }

    pub fn ensure_created(&mut self, folder: &Folder) -> io::Result<()> {
        if self.length == 0 {
            *self = Self::create(folder, self.number)?;
        }
        Ok(())
    }

    /// Whether someone has deleted the file, or cut it short.
    pub fn is_lost(&self, folder: &Folder) -> bool {
        let is_lost = match fs::metadata(folder.log(self.number)) {
            Ok(file) => file.len() < self.length,
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        is_lost && self.length > 0
    }

    /// Fails unless the log's folder can take about `bytes` more.
    pub fn probe(folder: &Folder, bytes: usize) -> io::Result<()> {
        let path = folder.logs().join("probe.tmp");
        let written = fs::write(&path, vec![0; bytes.clamp(PROBE_BYTES[0], PROBE_BYTES[1])]);
        written.and(fs::remove_file(&path)).map_err(blame(&path))
    }

    /// Passes on every intact record of a file. Only the last file can have a write that was
    /// never finished, which is cut off. Returns the file if more can be appended to it.
    ///
    /// It keeps within `room`, from which `visit` takes what it keeps.
    pub fn replay(
        folder: &Folder,
        number: u64,
        (is_last, mark): (bool, Option<Mark>),
        room: &Room,
        mut visit: impl FnMut(Batch) -> Result<(), NoRoom>,
    ) -> io::Result<Option<Self>> {
        let path = folder.log(number);
        let name = path.display();
        let too_large = |_: NoRoom| {
            let advice =
                "it needs more memory than --max-memory leaves for it; start once with more";
            blame(&path)(io::Error::new(io::ErrorKind::OutOfMemory, advice))
        };
        let acknowledged = mark.map_or(0, |mark| mark.length as usize);
        // A file that has grown out of all measure is read only as far as its mark.
        let size = fs::metadata(&path).map_err(blame(&path))?.len();
        let is_swollen = size > room.left() as u64 && (1..room.left() / 2).contains(&acknowledged);
        let limit = if is_swollen {
            acknowledged - 1
        } else {
            room.left()
        };
        let bytes = folder::read(&path, limit as u64).map_err(blame(&path))?;
        room.take(bytes.len()).map_err(too_large)?;
        let (mut length, mut damage) = (bytes.len(), None);
        let mut report = |fault: String, window: Window| {
            tracing::error!("{name} is damaged: {fault}; the other records are kept");
            damage = Some(window.union(damage.unwrap_or(Window::default())));
        };
        // A mark's window holds only for the bytes that it covers.
        let window_of = |end: usize| {
            mark.filter(|_| end <= acknowledged)
                .map_or(ALL_TIME, |it| it.window)
        };
        for entry in record::entries(&bytes).map_err(blame(&path))? {
            match entry {
                Entry::Record(record) => {
                    let rest = Room::new(room.left());
                    match decode(&record, &rest) {
                        Ok(batch) => {
                            let decoded = room.left() - rest.left();
                            room.take(decoded)
                                .and_then(|()| visit(batch))
                                .map_err(too_large)?;
                            room.give_back(decoded);
                        }
                        Err(_) if rest.was_exceeded() => return Err(too_large(NoRoom)),
                        Err(error) => {
                            report(format!("a record is unreadable ({error})"), record.window)
                        }
                    }
                }
                Entry::Torn(start) if is_last || start < acknowledged => length = start,
                Entry::Torn(start) => {
                    report(format!("it is cut short after byte {start}"), ALL_TIME)
                }
                Entry::Damaged(range, window) => {
                    let window = window.unwrap_or(window_of(range.end));
                    report(format!("bytes {range:?} fail their checksum"), window);
                }
            }
        }
        room.give_back(bytes.len());
        if length < acknowledged {
            let fault = format!(
                "it is cut short after byte {length} of the {acknowledged} that were acknowledged"
            );
            report(fault, window_of(0));
        } else if is_swollen {
            report(
                format!("it has {size} bytes, of which {acknowledged} were acknowledged"),
                ALL_TIME,
            );
        } else if is_last {
            if length < bytes.len() {
                tracing::warn!(
                    "cut an unfinished write of {} bytes off {name}",
                    bytes.len() - length
                );
            }
            // A record that a killed collector never synced is about to be acknowledged to its retry.
            let file = OpenOptions::new().write(true).open(&path);
            file.and_then(|file| file.set_len(length as u64).and_then(|()| file.sync_all()))
                .map_err(blame(&path))?;
        }
        if let Some(window) = damage {
            // A link takes no space, and this file is never written to again.
            folder.keep_damaged(&path, window, |from, to| fs::hard_link(from, to));
        }
        let usable = is_last && length > 0 && damage.is_none();
        Ok(usable.then_some(Self {
            number,
            length: length as u64,
        }))
    }

    /// Returns once `record` is on disk. After a failure the log is as it was.
    pub fn append(&mut self, folder: &Folder, record: &[u8]) -> io::Result<()> {
        self.ensure_created(folder)?;
        let path = folder.log(self.number);
        if self.is_lost(folder) {
            return Err(blame(&path)(io::Error::other(
                "it was deleted or cut short",
            )));
        }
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
fn decode(record: &record::Record<'_>, room: &Room) -> io::Result<Batch> {
    let request = record.request(room)?;
    let profiles =
        profiler_proto::decode_trusted_within(&request, room).map_err(io::Error::other)?;
    Ok(Batch::of(request, profiles))
}
