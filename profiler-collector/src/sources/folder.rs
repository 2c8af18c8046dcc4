//! Opens files under a folder, and never outside it.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::miss::{Lookup, Miss, admit};
use super::name::Name;
use super::text;
use crate::store::Query;

const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A regular file that is open for reading.
pub(super) struct Opened {
    pub file: File,
    pub metadata: Metadata,
}

pub(super) fn open_root(path: &Path) -> io::Result<OwnedFd> {
    let flags = PATH_ONLY | OFlags::DIRECTORY;
    Ok(rustix::fs::open(path, flags, Mode::empty())?)
}

/// `confined` is `BENEATH`, or `IN_ROOT` where absolute links start at `root`.
pub(super) fn open(root: &OwnedFd, path: &str, confined: ResolveFlags) -> Lookup<Opened> {
    let resolve = confined | ResolveFlags::NO_MAGICLINKS;
    // Merely opening a device or a pipe can block or have effects, so the type is checked first.
    let handle = match rustix::fs::openat2(root, path, PATH_ONLY, Mode::empty(), resolve) {
        Ok(handle) => File::from(handle),
        Err(Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG) => return Ok(None),
        Err(Errno::XDEV) => return Err(Miss::because("a link leads out of the folder")),
        Err(error) => return Err(io::Error::from(error).into()),
    };
    let metadata = handle.metadata()?;
    if !metadata.is_file() {
        return Err(Miss::because("it is not a regular file"));
    }
    let file = File::open(format!("/proc/self/fd/{}", handle.as_raw_fd()))?;
    Ok(Some(Opened { file, metadata }))
}

impl Opened {
    /// In Unix nanoseconds.
    pub fn modified(&self) -> u64 {
        self.metadata.modified().map_or(0, crate::unix_nanos)
    }

    pub fn text(&self, limit: u64, query: &Query) -> Result<String, Miss> {
        let size = self.metadata.size();
        admit(size, limit, text::COPIES, query)?;
        let mut bytes = Vec::with_capacity(size as usize);
        (&self.file).take(size).read_to_end(&mut bytes)?;
        text::decode(&bytes)
    }
}

/// A folder that the operator has named. It is opened for each use, since a deploy may replace it.
#[derive(Clone, Debug)]
pub(super) struct Folder {
    pub path: PathBuf,
    prefix: Option<Name>,
}

impl Folder {
    pub fn new(prefix: Option<&str>, path: &Path) -> Result<Self, String> {
        let checked = open_root(path).and_then(|_| std::path::absolute(path));
        let prefix = prefix.map(|text| Name::new(text).ok_or(format!("{text:?} is not a path")));
        Ok(Self {
            path: checked.map_err(|error| format!("cannot open {}: {error}", path.display()))?,
            prefix: prefix.transpose()?,
        })
    }

    /// Where `name` lies in the folder, if that is certain.
    pub fn exact(&self, name: &Name) -> Option<String> {
        let own = |path: &Path| name.below(&Name::new(path.to_str()?)?);
        match &self.prefix {
            Some(prefix) => name.below(prefix),
            None if name.is_absolute => {
                own(&self.path).or_else(|| own(&self.path.canonicalize().ok()?))
            }
            None => Some(name.relative()),
        }
    }

    /// Where else it may lie. A path that is in the folder already is not looked for anywhere else.
    pub fn guesses(&self, name: &Name, is_library: bool) -> Vec<String> {
        let is_settled = self.prefix.is_some() || name.is_absolute && self.exact(name).is_some();
        let ends = name.ends(is_library).skip(usize::from(!name.is_absolute));
        Vec::from_iter(ends.filter(|_| !is_settled))
    }

    pub fn open(&self, path: &str) -> Lookup<Opened> {
        open(&open_root(&self.path)?, path, ResolveFlags::BENEATH)
    }
}
