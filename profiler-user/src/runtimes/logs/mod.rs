//! Follows a perf map or a jitdump as its writer adds to it, or writes it anew.

pub(super) mod index;
mod target;

use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use rustix::fs::{MemfdFlags, memfd_create};
pub(super) use xxhash_rust::xxh3::xxh3_64 as hash;

use self::index::{Entry, Index, When};
pub(super) use self::target::{Found, Target};
use super::writer::Writer;
use super::{Changes, Functions, NamedFrame, Status};
use crate::host;
use crate::host::time::{MILLISECOND, SECOND};

/// Longer names are cut.
pub(super) const MAX_NAME: usize = 4096;
/// A file is read in bursts of up to this many bytes, and at this many a second after that, so
/// that no process can take the thread for itself.
const BURST: u64 = 512 << 20;
const RATE: u64 = 8 << 20;
const MAX_CACHE_BYTES: usize = 2 << 20;
/// A file's times come from a clock that lags by up to a tick.
const TICK: u64 = 10 * MILLISECOND;
/// `write` sets a file's time before its size. By this time it has set both.
const SETTLED: u64 = 200 * MILLISECOND;

/// A kind of file that lists pieces of code.
pub(super) trait Format {
    fn name(&self) -> &'static str;

    /// Adds the whole entries from `*position`, where `input` stands, up to `end`, and moves past them.
    /// At the position 0, the file is a new one.
    fn read(
        &mut self,
        input: BufReader<&File>,
        position: &mut u64,
        end: u64,
        written: When,
        index: &mut Index,
    ) -> io::Result<()>;

    /// The name at the start of these bytes.
    fn until_end<'a>(&self, bytes: &'a [u8]) -> &'a [u8];

    /// The file and line at `offset` into the code whose line table lies at `at`.
    fn line(&self, _file: &File, _at: u64, _offset: u64) -> Option<(String, u32)> {
        None
    }
}

pub(super) struct Log {
    format: Box<dyn Format>,
    writer: Writer,
    file: Option<File>,
    index: Index,
    /// Where the first line or record starts that has not been read.
    position: u64,
    /// The file's size and modification time when it was last read, and a hash of some of it.
    seen: (u64, u64, u64),
    /// All that was written before this time has been read.
    checked_at: u64,
    changed_at: u64,
    /// When the file was last started afresh.
    restarted: When,
    /// How many bytes could be read at some time.
    allowance: (u64, u64),
    is_behind: bool,
    /// Why the file is not used, or not all of it.
    trouble: Option<String>,
    /// By the name's hash and, if the code has lines, by its table and the offset into the code.
    cache: FxHashMap<(u64, u64, u64), Functions>,
    cache_bytes: usize,
}

impl Log {
    pub fn new(format: Box<dyn Format>, writer: Writer) -> Self {
        Self {
            format,
            writer,
            file: None,
            index: Index::default(),
            position: 0,
            seen: (0, 0, 0),
            checked_at: 0,
            changed_at: 0,
            restarted: When::default(),
            allowance: (BURST, 0),
            is_behind: false,
            trouble: None,
            cache: FxHashMap::default(),
            cache_bytes: 0,
        }
    }

    /// Goes on with this file, or starts on it if it is another than before.
    pub fn follow(&mut self, found: Found) {
        let file = match found {
            Ok(Some(file)) => file,
            Ok(None) => return,
            Err(why) => return self.trouble = Some(format!("is ignored, since {why}")),
        };
        let identity = |file: &File| file.metadata().ok().map(|stat| (stat.dev(), stat.ino()));
        if self.file.as_ref().and_then(identity) != identity(&file) {
            self.restart(host::time::monotonic());
            self.file = Some(file);
        }
    }

    fn restart(&mut self, by: u64) {
        if self.position > 0 {
            let after = self.checked_at;
            self.restarted = When { after, by };
        }
        (self.position, self.seen, self.trouble) = (0, (0, 0, 0), None);
    }

    /// Reads what is new.
    pub fn refresh(&mut self) {
        if let Some(file) = self.file.take() {
            let changed_at = self.changed_at;
            if let Err(error) = self.read(&file) {
                self.trouble = Some(format!("was not read to its end: {error}"));
            }
            self.file = Some(file);
            if self.changed_at != changed_at && self.changed_at < self.restarted.by + SECOND {
                // The file may be written anew once more before this code's samples arrive.
                for address in self.index.sampled() {
                    self.name(address, u64::MAX);
                }
            }
        }
    }

    fn read(&mut self, mut file: &File) -> io::Result<()> {
        let before = host::time::monotonic();
        let stat = file.metadata()?;
        let now = host::time::monotonic();
        let modified = (stat.mtime() as u64)
            .wrapping_mul(SECOND)
            .wrapping_add(stat.mtime_nsec() as u64);
        let (size, (old_size, old_modified, old_print)) = (stat.len(), self.seen);
        if (size, modified) == (old_size, old_modified) {
            self.checked_at = before;
            return Ok(());
        }
        let age = host::time::unix().saturating_sub(modified);
        let by = (now.saturating_sub(age) + TICK).clamp(self.checked_at.min(now), now);
        let is_intact = size >= old_size && fingerprint(file, old_size) == old_print;
        if is_intact && size == old_size && age < SETTLED {
            return Ok(());
        }
        if !is_intact || size == old_size {
            self.restart(by);
        }

        let (left, at) = self.allowance;
        let earned = now.saturating_sub(at) / MILLISECOND * (RATE / 1000);
        let allowed = BURST.min(left + earned);
        let end = size.min(self.position + allowed);
        self.allowance = (allowed - end.saturating_sub(self.position), now);
        self.is_behind = end < size;
        self.seen = (end, modified, fingerprint(file, end));
        let after = self.checked_at;
        let written = When { after, by };
        self.changed_at = now;
        if !self.is_behind {
            self.checked_at = before;
        }

        file.seek(SeekFrom::Start(self.position))?;
        let input = BufReader::with_capacity(64 << 10, file);
        (self.format).read(input, &mut self.position, end, written, &mut self.index)
    }

    /// Keeps the entries of the code that has been sampled.
    pub fn mark_sampled(&mut self, changes: &Changes) {
        let addresses = changes.samples.iter().flat_map(|sample| &sample.addresses);
        addresses.for_each(|&address| self.index.mark_sampled(address));
    }

    /// The name of the code at `address` at `time`, which is before the last [`Self::refresh`].
    pub fn name(&mut self, address: u64, time: u64) -> Option<Functions> {
        // What has not been read may replace anything that has.
        if self.is_behind {
            return None;
        }
        let entry = self.index.find(address, time)?;
        let is_withdrawn = |newest: &Entry| newest.written.after < self.restarted.after;
        if time > self.restarted.after && self.index.newest(address).is_some_and(is_withdrawn) {
            return None;
        }
        let offset = address - entry.start;
        let key = match entry.lines_at {
            0 => (entry.hash, 0, 0),
            table => (entry.hash, table, offset),
        };
        if let Some(name) = self.cache.get(&key) {
            return Some(name.clone());
        }
        let name: Functions = Arc::new([self.read_name(&entry, offset)?]);
        if self.cache_bytes > MAX_CACHE_BYTES {
            (self.cache, self.cache_bytes) = Default::default();
        }
        self.cache_bytes += name[0].bytes();
        self.cache.insert(key, name.clone());
        Some(name)
    }

    fn read_name(&self, entry: &Entry, offset: u64) -> Option<NamedFrame> {
        let file = self.file.as_ref()?;
        let mut bytes = [0; MAX_NAME];
        let length = file.read_at(&mut bytes, entry.name_at).ok()?;
        let written = self.format.until_end(&bytes[..length]);
        if written.is_empty() || hash(written) != entry.hash {
            return None;
        }
        let mut name = self.writer.frame(written);
        if entry.lines_at != 0 {
            let offset = offset + self.writer.line_table_shift(written);
            let (file, line) = (self.format.line(file, entry.lines_at, offset)).unwrap_or_default();
            (name.file, name.line) = (file.into(), line);
        }
        Some(name)
    }

    pub fn is_open(&self) -> bool {
        self.file.is_some()
    }

    pub fn changed_at(&self) -> u64 {
        self.changed_at
    }

    pub fn status(&self) -> Status {
        let what = self.format.name();
        let behind = self.is_behind.then_some("grows faster than it is read");
        let entries = self.index.len();
        Status {
            source: (self.is_open()).then(|| format!("its {what} ({entries} entries)")),
            is_log: true,
            trouble: (self.trouble.as_deref().or(behind)).map(|why| format!("its {what} {why}")),
        }
    }

    pub fn bytes(&self) -> usize {
        self.index.bytes() + self.cache_bytes
    }
}

/// A hash of both ends of the first `length` bytes, which stay as they are in a file that only grows.
fn fingerprint(file: &File, length: u64) -> u64 {
    const END: usize = 256;
    if length == 0 {
        return 0;
    }
    let mut ends = [[0; END]; 2];
    let size = length.min(END as u64);
    for (end, at) in ends.iter_mut().zip([0, length - size]) {
        // A failed read leaves zeros, which count as a change.
        let _ = file.read_exact_at(&mut end[..size as usize], at);
    }
    hash(ends.as_flattened())
}

pub(super) fn fuzz(format: Box<dyn Format>, bytes: &[u8]) {
    let mut file = File::from(memfd_create("log", MemfdFlags::CLOEXEC).expect("a descriptor"));
    file.write_all(bytes).expect("memory");
    let mut log = Log::new(format, Writer::V8);
    log.follow(Ok(Some(file)));
    log.refresh();
    let words = bytes.windows(8).filter_map(<[u8]>::first_chunk);
    for address in (words.map(|word| u64::from_le_bytes(*word)).take(512)).chain(0..64) {
        log.name(address, u64::MAX);
        log.name(address, 1);
    }
}
