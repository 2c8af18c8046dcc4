//! Reads the files of other profilers, and tells their formats apart by content.

mod bytes;
mod folded;
mod jfr;
mod json;
mod legacy;
mod names;
mod perf;
mod pprof;

use std::fmt;

pub use self::jfr::Contexts;
use crate::{Ending, Mode, Profile, Room, Signal, Tables};

/// The largest file, before and after decompression.
pub const MAX_FILE_BYTES: usize = 1 << 30;
/// The most memory that the profiles of one file may take.
const MAX_MEMORY_BYTES: usize = 1 << 30;
/// The most frames in a stack, inlined ones included.
const MAX_FRAMES: usize = 16_384;
/// The longest name, path or label.
const MAX_NAME_BYTES: usize = 64 << 10;
/// The most labels on a sample.
const MAX_LABELS: usize = 128;
/// The most events or sample types in a file.
const MAX_MEASURES: usize = 64;

const FORMATS: &str =
    "expected pprof, JFR, a .cpuprofile, speedscope, folded text or the output of `perf script`";

/// Why a file could not be read. It displays as `FILE:LINE: CAUSE`, or `FILE: CAUSE`.
#[derive(Debug, thiserror::Error)]
pub struct ReadError {
    file: String,
    fault: Fault,
}

impl ReadError {
    /// Whether the file is past the limit on its size, once it is decompressed.
    pub fn is_too_large(&self) -> bool {
        self.fault.cause.starts_with(bytes::TOO_LARGE)
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&super::printable(&self.file))?;
        if let Some(line) = self.fault.line {
            write!(f, ":{line}")?;
        }
        write!(f, ": {}", super::printable(&self.fault.cause))
    }
}

#[derive(Debug)]
struct Fault {
    line: Option<usize>,
    cause: String,
}

impl Fault {
    fn at(line: usize) -> impl Fn(String) -> Self {
        move |cause| Self {
            line: Some(line),
            cause,
        }
    }
}

impl From<String> for Fault {
    fn from(cause: String) -> Self {
        Self { line: None, cause }
    }
}

/// Reads a whole file, which may be gzipped. `name` is used only in errors.
///
/// There is one profile for each event or sample type, the main one first. There is at least one,
/// and none is empty. Where the file has no date, the window starts at 0 and times count from there.
pub fn read(bytes: &[u8], name: &str) -> Result<Vec<Profile>, ReadError> {
    read_as(bytes, name, Mode::Cpu)
}

/// Like [`read`], with the mode of folded text, which does not state its own.
pub fn read_as(bytes: &[u8], name: &str, folded_mode: Mode) -> Result<Vec<Profile>, ReadError> {
    read_signal(bytes, name, folded_mode.into())
}

/// Like [`read_as`], for folded text of any signal.
pub fn read_signal(bytes: &[u8], name: &str, folded: Signal) -> Result<Vec<Profile>, ReadError> {
    read_any(bytes, folded).map_err(|fault| ReadError {
        file: name.to_owned(),
        fault,
    })
}

/// Reads pprof alone, which may be gzipped, and may have no samples. Its size after decompression
/// is taken from `room`, and may not exceed it.
pub fn read_pprof(bytes: &[u8], name: &str, room: &mut usize) -> Result<Vec<Profile>, ReadError> {
    read_pprof_within(bytes, name, room, &Room::unlimited())
}

/// Like [`read_pprof`]. All that it allocates is charged to `memory`.
pub fn read_pprof_within(
    bytes: &[u8],
    name: &str,
    room: &mut usize,
    memory: &Room,
) -> Result<Vec<Profile>, ReadError> {
    read_sent(bytes, name, Sent::Pprof, room, memory)
}

/// The format that a sender has named.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Sent<'a> {
    Pprof,
    /// With the period of its samples in nanoseconds, or 0, for a recording that does not say.
    Jfr(u64, &'a dyn Contexts),
    /// Its values are left as counts.
    Folded,
    /// Folded text without values, where a line is one sample.
    Lines,
    /// Its times are CPU time.
    Speedscope,
}

/// Like [`read_pprof_within`], for any format that is `sent`.
pub fn read_sent(
    bytes: &[u8],
    name: &str,
    sent: Sent<'_>,
    room: &mut usize,
    memory: &Room,
) -> Result<Vec<Profile>, ReadError> {
    let mut read = || {
        let bytes = bytes::unpack(bytes, *room, memory)?;
        *room -= bytes.len();
        // A byte that is not UTF-8 takes two, and a line may grow by a value.
        let text = || memory.take(4 * bytes.len()).map(|()| bytes::utf8(&bytes));
        let text = || text().map_err(String::from);
        let folded = |text: &str| folded::read(text, Signal::Cpu, memory).map(|it| vec![it]);
        match sent {
            Sent::Pprof => Ok(pprof::read(&bytes, memory)?),
            Sent::Jfr(period, contexts) => Ok(jfr::read(&bytes, period, contexts, memory)?),
            Sent::Speedscope => Ok(json::read(&text()?, Signal::Cpu, memory)?),
            Sent::Folded => folded(&text()?),
            Sent::Lines => {
                let text = text()?;
                let lines = text.lines().filter(|line| !line.trim().is_empty());
                folded(&String::from_iter(lines.flat_map(|line| [line, " 1\n"])))
            }
        }
    };
    read().map_err(|fault| ReadError {
        file: name.to_owned(),
        fault,
    })
}

fn read_any(bytes: &[u8], folded_mode: Signal) -> Result<Vec<Profile>, Fault> {
    let bytes = bytes::unpack(bytes, MAX_FILE_BYTES, &Room::unlimited())?;
    let mut profiles = match legacy::convert_binary(&bytes)? {
        Some(message) => pprof::read(&message, &Room::unlimited())?,
        None if jfr::recognizes(&bytes) => jfr::read(&bytes, 0, &(), &Room::unlimited())?,
        None => match bytes::text(&bytes)? {
            Some(text) => read_text(&text, folded_mode)?,
            None => pprof::read(&bytes, &Room::unlimited())?,
        },
    };
    profiles.retain(|profile| !profile.samples.is_empty());
    if profiles.is_empty() {
        return Err("the file has no samples".to_owned().into());
    }
    for profile in &mut profiles {
        names::demangle_all(profile)?;
        let mut values = profile.samples.iter().map(|sample| sample.value);
        let total = values.try_fold(0, u64::checked_add);
        if total.is_none_or(|total| profile.measure.weight(total).max(total) > i64::MAX as u64) {
            return Err("the values add up to more than 2^63".to_owned().into());
        }
    }
    Ok(profiles)
}

fn read_text(text: &str, folded_mode: Signal) -> Result<Vec<Profile>, Fault> {
    if text.contains('\0') {
        let line = bytes::lines(text).find(|(_, line)| line.contains('\0'));
        let cause = format!(
            "the text holds a zero byte, so it is damaged, binary, or UTF-16 without a \
             byte-order mark: {FORMATS}"
        );
        let line = line.map(|(number, _)| number);
        Err(Fault { line, cause })
    } else if let text = text.trim_start_matches('\u{feff}')
        && json::recognizes(text)
    {
        Ok(json::read(text, folded_mode, &Room::unlimited())?)
    } else if let Some(message) = legacy::convert_text(text)? {
        Ok(pprof::read(&message, &Room::unlimited())?)
    } else if perf::recognizes(text) {
        perf::read(text)
    } else {
        Ok(vec![folded::read(text, folded_mode, &Room::unlimited())?])
    }
}

fn check_memory<'a>(profiles: impl IntoIterator<Item = &'a Profile>) -> Result<(), String> {
    let size = |it: &Profile| it.tables.heap_bytes() + size_of_val(it.samples.as_slice());
    check_bytes(profiles.into_iter().map(size).sum())
}

fn check_bytes(bytes: usize) -> Result<(), String> {
    if bytes > MAX_MEMORY_BYTES {
        let limit = MAX_MEMORY_BYTES >> 20;
        return Err(format!("the profile needs over {limit} MiB of memory"));
    }
    Ok(())
}

fn check_depth(frames: usize) -> Result<(), String> {
    if frames > MAX_FRAMES {
        return Err(format!("a stack has over {MAX_FRAMES} frames"));
    }
    Ok(())
}

fn checked_name(name: &str) -> Result<&str, String> {
    if name.len() > MAX_NAME_BYTES {
        let start = excerpt(name);
        return Err(format!("the name {start} is over {MAX_NAME_BYTES} bytes"));
    }
    Ok(name)
}

/// The start of `text`, in quotes.
fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The reverse of [`Tables::ending_marker`].
fn marked_ending(tables: &mut Tables, name: &str) -> Option<Ending> {
    if name == "[truncated]" {
        return Some(Ending::Truncated);
    }
    let reason = name.strip_prefix("[incomplete: ")?.strip_suffix(']')?;
    Some(Ending::Incomplete(tables.add_string(reason)))
}

/// Whether a module is the kernel or a part of it.
fn is_kernel(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.starts_with("[kernel")
        || name.starts_with("vmlinux")
        || name.ends_with(".ko")
        || name.contains(".ko.")
}

/// Turns values that are weights into counts of the longest period that keeps every one exact.
/// It divides `period`, unless that is 0.
fn divide_into_periods(profile: &mut Profile, mut period: u64) {
    for sample in &profile.samples {
        let mut rest = sample.value;
        while rest > 0 {
            (period, rest) = (rest, period % rest);
        }
    }
    profile.measure.period = period;
    for sample in &mut profile.samples {
        sample.value /= period.max(1);
    }
}
