//! The file that lists a segment's tables: a line of JSON, then a line with that line's checksum.

use std::collections::BTreeMap;
use std::io::{self, Write};

use profiler_model::{Tables, Window};
use serde::{Deserialize, Serialize};

use super::super::part::Extent;

pub(super) const FILE: &str = "manifest.jsonl";
pub(super) const MAX_BYTES: u64 = 1 << 20;
pub(super) const VERSION: u32 = 2;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub version: u32,
    pub logs: [u64; 2],
    pub samples_ns: [u64; 2],
    pub reports_ns: [u64; 2],
    pub received_ns: [u64; 2],
    /// How many compactions lie behind it.
    pub level: u32,
    pub rolled_up: bool,
    pub rows: u64,
    /// The memory that all but its rows take.
    pub memory: u64,
    /// The time of the rows in each table of samples.
    pub blocks_ns: Vec<[u64; 2]>,
    pub tables: BTreeMap<String, Checksum>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checksum {
    pub bytes: u64,
    crc32: u32,
}

impl Checksum {
    pub fn of(bytes: &[u8]) -> Self {
        Self {
            bytes: bytes.len() as u64,
            crc32: crc32fast::hash(bytes),
        }
    }
}

/// Passes bytes on, and keeps their checksum.
pub(super) struct Checked<W>(pub W, pub Checksum);

impl<W: Write> Write for Checked<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.0.write(bytes)?;
        let mut hasher = crc32fast::Hasher::new_with_initial(self.1.crc32);
        hasher.update(&bytes[..written]);
        self.1.crc32 = hasher.finalize();
        self.1.bytes += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub(super) enum Unreadable {
    Damaged,
    Version(u64),
}

pub(super) fn window([start, end]: [u64; 2]) -> Window {
    Window { start, end }
}

pub(super) fn pair(window: Window) -> [u64; 2] {
    [window.start, window.end]
}

impl Manifest {
    pub(super) fn encode(&self) -> serde_json::Result<String> {
        let line = serde_json::to_string(self)?;
        let checksum = serde_json::to_string(&Checksum::of(line.as_bytes()))?;
        Ok(format!("{line}\n{checksum}\n"))
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let intact = || {
            let (line, checksum) = str::from_utf8(bytes).ok()?.split_once('\n')?;
            let holds = Checksum::of(line.as_bytes()) == serde_json::from_str(checksum).ok()?;
            serde_json::from_str::<serde_json::Value>(line)
                .ok()
                .filter(|_| holds)
        };
        let json = intact().ok_or(Unreadable::Damaged)?;
        match json["version"].as_u64() {
            Some(version) if !(1..=VERSION.into()).contains(&version) => {
                Err(Unreadable::Version(version))
            }
            _ => serde_json::from_value(json).map_err(|_| Unreadable::Damaged),
        }
    }

    pub(super) fn extent(&self) -> Extent {
        Extent {
            logs: self.logs,
            samples: window(self.samples_ns),
            reports: window(self.reports_ns),
            received: window(self.received_ns),
        }
    }

    /// The name of the segment's folder.
    pub(super) fn name(&self) -> String {
        let suffix = if self.rolled_up { "-rolled" } else { "" };
        format!("{:010}-{:010}{suffix}", self.logs[0], self.logs[1])
    }

    /// The memory of all but its rows, once they are read.
    pub fn footprint(&self) -> usize {
        Tables::footprint_of(self.memory as usize)
    }

    /// That, and the largest file while it is decoded.
    pub fn reading_bytes(&self) -> usize {
        let files = self.tables.values().map(|table| table.bytes as usize);
        self.footprint().saturating_add(files.max().unwrap_or(0))
    }

    /// The memory of its ids, which take half as much on disk.
    pub fn id_bytes(&self) -> usize {
        self.tables
            .get("ids")
            .map_or(0, |table| 2 * table.bytes as usize)
    }

    pub fn bytes(&self) -> u64 {
        self.tables.values().map(|table| table.bytes).sum()
    }
}
