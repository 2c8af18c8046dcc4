//! Follows a map's URL: to its own data, or to a file as the script's process would see it.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::loader::MAX_MAP_BYTES;
use crate::processes::procfs;

const SAME_BUILD_SECONDS: i64 = 5;
const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// The content of a `data:` URL. `None` for any other.
pub(super) fn inline(url: &str) -> Option<Result<Vec<u8>, String>> {
    let (kind, data) = url.strip_prefix("data:")?.split_once(',')?;
    Some(match kind.ends_with(";base64") {
        true => BASE64
            .decode(data)
            .map_err(|_| "its base64 is damaged".into()),
        false => Ok(percent_decode_str(data).collect()),
    })
}

/// The path that a URL has from `folder`, without `.` and `..`. `None` if it names no file.
pub(super) fn path_of(url: &str, folder: &Path) -> Option<PathBuf> {
    let url = url.strip_prefix("file://").unwrap_or(url);
    (!url.contains("://")).then_some(())?;
    let mut path = PathBuf::new();
    for part in folder
        .join(&*percent_decode_str(url).decode_utf8_lossy())
        .components()
    {
        match part {
            Component::ParentDir if path.file_name().is_some() => drop(path.pop()),
            Component::ParentDir if path.has_root() => {}
            Component::CurDir => {}
            part => path.push(part),
        }
    }
    Some(path)
}

/// The URL of `SCRIPT.map`, for a script that names no map: bundlers leave the comment out on request.
pub(in crate::runtimes) fn beside(pid: u32, script: &str) -> Option<String> {
    script.starts_with('/').then_some(())?;
    let root = open_root(procfs::living_thread(pid))?;
    let changed = |path: &str| Some(open_in(&root, path.as_ref())?.metadata().ok()?.mtime());
    let map = format!("{script}.map");
    // A compiler that is told to make no more maps leaves the old ones behind.
    (changed(&map)?.saturating_add(SAME_BUILD_SECONDS) >= changed(script)?)
        .then(|| utf8_percent_encode(&map, NON_ALPHANUMERIC).to_string())
}

fn open_root(task: u32) -> Option<OwnedFd> {
    rustix::fs::open(format!("/proc/{task}/root"), PATH_ONLY, Mode::empty()).ok()
}

/// A handle that can be examined, and not read.
fn open_in(root: &OwnedFd, path: &Path) -> Option<File> {
    let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    let handle = rustix::fs::openat2(root, path, PATH_ONLY, Mode::empty(), confined);
    handle.ok().map(File::from)
}

/// A process's root folder, and who it is there.
pub(super) struct Root {
    folder: OwnedFd,
    user: u32,
    groups: Vec<u32>,
}

impl Root {
    pub fn of(pid: u32) -> Option<Self> {
        let task = procfs::living_thread(pid);
        let status = fs::read(format!("/proc/{task}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let numbers = |name| -> Option<Vec<u32>> {
            let line = status.lines().find_map(|line| line.strip_prefix(name))?;
            line.split_whitespace().map(|n| n.parse().ok()).collect()
        };
        // The last ID of each kind is the one for files.
        let mut groups = numbers("Groups:")?;
        groups.extend(numbers("Gid:")?.pop());
        Some(Self {
            folder: open_root(task)?,
            user: numbers("Uid:")?.pop()?,
            groups,
        })
    }

    /// `Ok(None)` if there is no such file.
    pub fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, String> {
        let Some(handle) = open_in(&self.folder, path) else {
            return Ok(None);
        };
        let failed = |error| format!("it cannot be read: {error}");
        let stat = handle.metadata().map_err(failed)?;
        // A script chooses this path, and must not get the agent to read for it.
        let permission = match () {
            () if self.user == 0 || self.user == stat.uid() => 0o444,
            () if self.groups.contains(&stat.gid()) => 0o040,
            () => 0o004,
        };
        if !stat.is_file() {
            return Err("it is not a regular file".into());
        } else if stat.mode() & permission == 0 {
            return Err("the process itself may not read it".into());
        } else if stat.len() > MAX_MAP_BYTES as u64 {
            return Err(too_large());
        }
        let mut bytes = Vec::with_capacity(stat.len() as usize);
        let file = File::open(format!("/proc/self/fd/{}", handle.as_raw_fd())).map_err(failed)?;
        file.take(stat.len())
            .read_to_end(&mut bytes)
            .map_err(failed)?;
        Ok(Some(bytes))
    }
}

pub(super) fn too_large() -> String {
    format!("it is larger than {} MiB", MAX_MAP_BYTES >> 20)
}
