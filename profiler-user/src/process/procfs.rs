//! Reads processes from `/proc`: those that ran before the agent, and those whose events were lost.
//!
//! Paths in `maps` are bytes and need not be UTF-8, which is why no crate parses it for us.

use std::ffi::OsStr;
use std::io::Read;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;
use std::{fs, io};

use super::{AddressSpace, Backing, Inode, Mapping, Process};
use crate::host;

const MAX_COMMAND_BYTES: u64 = 16 << 10;

pub(crate) fn pids() -> impl Iterator<Item = u32> {
    numbers_in("/proc")
}

fn numbers_in(folder: impl AsRef<Path>) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// What `/proc/PID/status` says.
pub(crate) struct Status {
    /// The process that the task is a thread of.
    pub pid: u32,
    pub parent: u32,
    /// False for a zombie with no other threads.
    pub running: bool,
    /// Of the task itself, whatever its process does.
    pub has_ended: bool,
    peak_memory: Option<u64>,
}

pub(crate) fn status(task: u32) -> Option<Status> {
    let bytes = fs::read(format!("/proc/{task}/status")).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let field = |name| {
        text.lines()
            .find_map(|line| line.strip_prefix(name))
            .map(str::trim)
    };
    let has_ended = field("State:")?.starts_with(['Z', 'X']);
    Some(Status {
        pid: field("Tgid:")?.parse().ok()?,
        parent: field("PPid:")?.parse().ok()?,
        running: !has_ended || field("Threads:")? != "1",
        has_ended,
        peak_memory: field("VmHWM:").and_then(|kib| kib.strip_suffix(" kB")?.parse().ok()),
    })
}

/// A number in `/proc/PID/stat`. Fields count from 1, as in proc(5), and the name is the second.
pub(crate) fn stat_field(pid: u32, number: usize) -> Option<u64> {
    stat_fields(pid, [number]).map(|[value]| value)
}

/// Several, from one reading.
pub(crate) fn stat_fields<const N: usize>(pid: u32, numbers: [usize; N]) -> Option<[u64; N]> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    let fields = Vec::from_iter(str::from_utf8(after_name).ok()?.split_whitespace());
    let mut values = [0; N];
    for (value, number) in values.iter_mut().zip(numbers) {
        *value = fields.get(number - 3)?.parse().ok()?;
    }
    Some(values)
}

/// The most resident memory that a process has had, in bytes.
pub(crate) fn peak_memory(pid: u32) -> u64 {
    status(pid)
        .and_then(|status| status.peak_memory)
        .unwrap_or(0)
        << 10
}

pub(crate) fn is_running(pid: u32) -> bool {
    status(pid).is_some_and(|status| status.running)
}

/// The task that shows a process's memory and files. That is `pid`, unless the main thread has
/// ended while others run on.
pub(crate) fn living_thread(pid: u32) -> u32 {
    let lives = |task: &u32| {
        let link = fs::read_link(format!("/proc/{task}/exe"));
        !link.is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    };
    let threads = std::iter::once_with(|| numbers_in(format!("/proc/{pid}/task"))).flatten();
    let mut tasks = std::iter::once(pid).chain(threads);
    tasks.find(lives).unwrap_or(pid)
}

/// The start of a process's arguments, each of which ends with a NUL.
pub(crate) fn command_line(pid: u32) -> Option<String> {
    let file = fs::File::open(format!("/proc/{}/cmdline", living_thread(pid))).ok()?;
    let mut bytes = Vec::new();
    file.take(MAX_COMMAND_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

pub(crate) fn read(pid: u32) -> io::Result<Process> {
    let folder = format!("/proc/{pid}/task/{}", living_thread(pid));
    let maps = fs::read(format!("{folder}/maps"))?;
    let executable = fs::read_link(format!("{folder}/exe")).unwrap_or_default();
    let now = host::time::unix();
    let mut process = Process {
        pid,
        ..Process::default()
    };
    let mut space = AddressSpace::default();
    let lines = maps.split(|&byte| byte == b'\n');
    let entries: Vec<_> = lines.filter_map(|line| parse(line, now)).collect();
    for (index, entry) in entries
        .iter()
        .enumerate()
        .filter(|(_, entry)| entry.is_code)
    {
        let source = origin(&entries, index).unwrap_or(entry);
        let mapping = source.mapping.part(entry.mapping.addresses.clone());
        if process.entry.is_none() && !source.name.is_empty() && source.name == executable {
            process.set_executable(&mapping);
        }
        space.insert(mapping);
    }
    process.space = Rc::new(space);
    Ok(process)
}

/// A line of `maps`.
struct Entry<'a> {
    mapping: Mapping,
    name: &'a OsStr,
    is_code: bool,
}

/// For code that has been copied onto huge pages, a mapping of the file that it came from.
fn origin<'a>(entries: &'a [Entry<'a>], index: usize) -> Option<&'a Entry<'a>> {
    let own = &entries[index].mapping;
    own.may_be_moved().then_some(())?;
    let Range { start, end } = own.addresses;
    let offset = |entry: &Entry| i64::try_from(entry.mapping.file_offset(start).0).ok();
    let of_file = |entry: &&Entry| entry.mapping.file().is_some() && offset(entry).is_some();
    let before = entries[..index].last().filter(of_file);
    let after = entries.get(index + 1).filter(of_file);
    let is_inside =
        (before.zip(after)).is_some_and(|(a, b)| a.name == b.name && offset(a) == offset(b));
    (before.filter(|entry| is_inside || (entry.is_code && entry.mapping.addresses.end == start)))
        .or(after.filter(|entry| entry.is_code && entry.mapping.addresses.start == end))
}

/// Reads `start-end rwxp offset major:minor inode   name`.
fn parse(line: &[u8], now: u64) -> Option<Entry<'_>> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = text()?.split_once('-')?;
    let &[_, _, execute, sharing] = text()?.as_bytes() else {
        return None;
    };
    let offset = hex(text()?)?;
    let (major, minor) = text()?.split_once(':')?;
    let device = rustix::fs::makedev(hex(major)? as u32, hex(minor)? as u32);
    let inode = Inode {
        device,
        number: text()?.parse().ok()?,
        generation: 0,
    };
    let name = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start());
    let backing = Backing::new(name, inode, sharing == b's', now);
    Some(Entry {
        mapping: Mapping {
            addresses: hex(start)?..hex(end)?,
            offset,
            backing,
        },
        name,
        is_code: execute == b'x',
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn this_process_has_its_own_code() {
        let pid = std::process::id();
        let process = read(pid).unwrap();
        let file = process
            .space
            .find(read as *const () as u64)
            .unwrap()
            .file()
            .unwrap();
        assert_eq!(file.path, std::env::current_exe().unwrap());
        assert_eq!(
            process.executable.as_deref(),
            file.path.file_name().unwrap().to_str()
        );
        assert!(is_running(pid));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_path_survives(name in prop::collection::vec(11..=255u8, 0..40), start in 1..1u64 << 47) {
            let path = [b"/", &name[..]].concat();
            let head = format!("{start:x}-{:x} r-xp 00002000 fe:01 77      ", start + 1);
            let mapping = parse(&[head.as_bytes(), &path, b" (deleted)"].concat(), 0).unwrap().mapping;
            prop_assert_eq!(mapping.file().unwrap().path.as_os_str().as_bytes(), path);
            prop_assert_eq!(mapping.file_offset(start).0, 0x2000);
        }
    }
}
