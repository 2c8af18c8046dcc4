//! The records of a jitdump, as `tools/perf/Documentation/jitdump-specification.txt` in Linux has them.
//!
//! Only their heads are read, and where the rest lies is noted: most of a jitdump is machine code
//! and line tables that no sample will need.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::runtimes::logs::index::{Entry, Index, When};
use crate::runtimes::logs::{Format, MAX_NAME, hash};

const MAGIC: u32 = 0x4a69_5444;
const HEADER_BYTES: usize = 40;
/// A flag: timestamps count the CPU's ticks.
const ARCH_TIMESTAMP: u64 = 1;
/// Each record starts with its kind, its size and its timestamp.
const PREFIX_BYTES: usize = 16;
const LOAD: u32 = 0;
const MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;
/// Where a load's name starts, after `pid`, `tid`, `vma`, `code_addr`, `code_size` and `code_index`.
const NAME_AT: usize = 56;
const MAX_LINE_TABLE: u32 = 1 << 20;
/// Threads that compile at once may put other records between a line table and its load.
const MAX_UNCLAIMED: usize = 64;

pub(super) fn is_named_so(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str());
    name.is_some_and(|name| name.starts_with("jit-") && name.ends_with(".dump"))
}

/// `jit-PID.dump`, or JavaScriptCore's `jit-TID-PID.dump`. Either may have more before `.dump`.
pub(in crate::runtimes) fn is_named_for(path: &Path, pid: u32) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut numbers = name.split(['-', '.', '_']).skip(1).take(2);
    let is_pid = |part: &str| {
        let rest = part.strip_prefix(&pid.to_string());
        rest.is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    is_named_so(path) && numbers.any(is_pid)
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// The string at the start of these bytes.
fn until_end(bytes: &[u8]) -> &[u8] {
    let bytes = &bytes[..bytes.len().min(MAX_NAME)];
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

fn damaged(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

#[derive(Default)]
pub(in crate::runtimes) struct Records {
    has_monotonic_times: bool,
    /// What the writer's time namespace adds to those.
    time_offset: u64,
    /// Line tables that wait for their load: the code's address, and the table's file offset.
    unclaimed: VecDeque<(u64, u64)>,
}

impl Records {
    pub fn new(time_offset: u64) -> Self {
        Self {
            time_offset,
            ..Self::default()
        }
    }
}

impl Format for Records {
    fn name(&self) -> &'static str {
        "jitdump"
    }

    fn until_end<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        until_end(bytes)
    }

    fn line(&self, file: &File, at: u64, offset: u64) -> Option<(String, u32)> {
        line(file, at, offset)
    }

    fn read(
        &mut self,
        mut input: BufReader<&File>,
        position: &mut u64,
        end: u64,
        written: When,
        index: &mut Index,
    ) -> io::Result<()> {
        if *position == 0 {
            self.unclaimed.clear();
            let mut header = [0; HEADER_BYTES];
            if end < HEADER_BYTES as u64 {
                return Ok(());
            }
            input.read_exact(&mut header)?;
            let size = u32_at(&header, 8)
                .filter(|&size| u32_at(&header, 0) == Some(MAGIC) && size >= HEADER_BYTES as u32)
                .ok_or_else(|| damaged("it has no jitdump header"))?;
            self.has_monotonic_times = u64_at(&header, 32).unwrap_or(0) & ARCH_TIMESTAMP == 0;
            input.seek_relative(i64::from(size) - HEADER_BYTES as i64)?;
            *position = size.into();
        }
        let mut head = vec![0; NAME_AT + MAX_NAME];
        while *position + PREFIX_BYTES as u64 <= end {
            input.read_exact(&mut head[..PREFIX_BYTES])?;
            let size = u32_at(&head, 4).unwrap_or(0) as usize;
            if size < PREFIX_BYTES {
                return Err(damaged("a record is shorter than its own header"));
            }
            if *position + size as u64 > end {
                break;
            }
            let head = &mut head[..size.min(NAME_AT + MAX_NAME)];
            input.read_exact(&mut head[PREFIX_BYTES..])?;
            input.seek_relative((size - head.len()) as i64)?;
            self.add(head, *position, written, index);
            *position += size as u64;
        }
        Ok(())
    }
}

impl Records {
    fn add(&mut self, head: &[u8], at: u64, mut written: When, index: &mut Index) -> Option<()> {
        // A time after the file's last change is on some other clock.
        let time = u64_at(head, 8)?.wrapping_sub(self.time_offset);
        if self.has_monotonic_times && (1..=written.by).contains(&time) {
            (written.after, written.by) = (time, time);
        }
        match u32_at(head, 0)? {
            LOAD => {
                let start = u64_at(head, 32)?;
                let table = self.unclaimed.iter().rposition(|(code, _)| *code == start);
                let table = table.and_then(|table| self.unclaimed.remove(table));
                index.insert(Entry {
                    start,
                    end: start.checked_add(u64_at(head, 40)?)?,
                    name_at: at + NAME_AT as u64,
                    hash: hash(until_end(head.get(NAME_AT..)?)),
                    lines_at: table.map_or(0, |(_, at)| at),
                    written,
                });
            }
            MOVE => {
                let (from, start) = (u64_at(head, 32)?, u64_at(head, 40)?);
                let old = *index.newest(from).filter(|old| old.start == from)?;
                index.insert(Entry {
                    start,
                    end: start.checked_add(u64_at(head, 48)?)?,
                    written,
                    ..old
                });
            }
            DEBUG_INFO => {
                if self.unclaimed.len() >= MAX_UNCLAIMED {
                    self.unclaimed.pop_front();
                }
                self.unclaimed.push_back((u64_at(head, 16)?, at));
            }
            _ => {}
        }
        Some(())
    }
}

fn line(file: &File, at: u64, offset: u64) -> Option<(String, u32)> {
    let mut prefix = [0; PREFIX_BYTES];
    file.read_exact_at(&mut prefix, at).ok()?;
    let size = u32_at(&prefix, 4).filter(|&size| size <= MAX_LINE_TABLE)?;
    let mut record = vec![0; size as usize];
    file.read_exact_at(&mut record, at).ok()?;
    let address = u64_at(&record, 16)?.checked_add(offset)?;

    // Each row has an address, a line, a discriminator and a file name.
    let (mut rows, mut source) = (record.get(32..)?, &[][..]);
    let mut best: Option<(u64, _, _)> = None;
    for _ in 0..u64_at(&record, 24)? {
        let (start, line) = (u64_at(rows, 0)?, u32_at(rows, 8)?);
        let length = rows.get(16..)?.iter().position(|&byte| byte == 0)?;
        match &rows[16..16 + length] {
            [0xff] => {}
            // Up to Node.js 24 this may be freed memory, zeros included, which puts rows out of step.
            name if name.iter().any(u8::is_ascii_control) => return None,
            name => source = until_end(name),
        }
        rows = &rows[16 + length + 1..];
        if start <= address && best.is_none_or(|(known, ..)| known <= start) {
            best = Some((start, source, line));
        }
    }
    best.map(|(_, source, line)| (String::from_utf8_lossy(source).into_owned(), line))
}
