//! Reads processes from `/proc`: those that ran before the agent, and those whose events were lost.
//!
//! Paths in `maps` are bytes and need not be UTF-8, which is why no crate parses it for us.

use std::ffi::OsStr;
use std::io::Read;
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
    for (mapping, name) in maps
        .split(|&byte| byte == b'\n')
        .filter_map(|line| parse(line, now))
    {
        if process.entry.is_none() && !name.is_empty() && name == executable {
            process.set_executable(&mapping);
        }
        space.insert(mapping);
    }
    process.space = Rc::new(space);
    Ok(process)
}

/// An executable mapping and its name, from `start-end rwxp offset major:minor inode   name`.
fn parse(line: &[u8], now: u64) -> Option<(Mapping, &OsStr)> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = text()?.split_once('-')?;
    let &[_, _, b'x', sharing] = text()?.as_bytes() else {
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
    Some((
        Mapping {
            addresses: hex(start)?..hex(end)?,
            offset,
            backing,
        },
        name,
    ))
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
            let (mapping, _) = parse(&[head.as_bytes(), &path, b" (deleted)"].concat(), 0)
                .map(|(mapping, _)| (mapping, ())).unwrap();
            prop_assert_eq!(mapping.file().unwrap().path.as_os_str().as_bytes(), path);
            prop_assert_eq!(mapping.file_offset(start).0, 0x2000);
        }
    }
}
