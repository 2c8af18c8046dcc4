//! Opens the very file that a process has mapped, even after the process or the path is gone.
//!
//! There are several ways in, and any of them may lead to another file by now. Each result is
//! checked against what the kernel said of the mapping.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use profiler_unwind::kernel::FileKey;
use rustix::fs::{AtFlags, CWD, FileType, MemfdFlags, Mode, OFlags, ResolveFlags, StatxFlags};

use crate::kernel::bpf::Prober;
use crate::process::{MappedFile, Mapping, Process, procfs};

const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub(crate) struct Opened {
    pub file: File,
    pub key: FileKey,
    /// As the process sees it.
    pub path: PathBuf,
    /// The process's root folder, unless that is ours too.
    pub root: Option<OwnedFd>,
}

/// `expected` is the file's key, if the kernel has given it.
pub(crate) fn open(
    process: &Process,
    mapping: &Mapping,
    mapped: &MappedFile,
    expected: Option<FileKey>,
    prober: &Prober,
) -> Option<Opened> {
    if mapped.is_vdso() {
        let file = own_vdso().ok()?;
        return Some(Opened {
            file,
            key: FileKey::VDSO,
            path: mapped.path.clone(),
            root: None,
        });
    }
    let check = |handle: rustix::io::Result<OwnedFd>, by_path: bool| {
        let file = reopen(&handle.ok()?)?;
        let (found, stat) = (prober.identify(&file).ok()?, file.metadata().ok()?);
        let same_number = [found.inode, stat.ino()].contains(&mapped.inode.number);
        // Btrfs and overlayfs give `stat` another device than the mapping has.
        let same_life = match mapped.inode.generation {
            0 => !by_path || stat.dev() == mapped.inode.device,
            generation => generation == found.generation,
        };
        let changed_at = stat.ctime() as i128 * 1_000_000_000 + stat.ctime_nsec() as i128;
        let untouched = !by_path || changed_at <= mapped.mapped_at.into();
        (Some(found.file) == expected || (same_number && same_life && untouched))
            .then_some((file, found.file))
    };

    let pid = procfs::living_thread(process.pid);
    let (start, end) = (mapping.addresses.start, mapping.addresses.end);
    let direct = [
        format!("/proc/{pid}/map_files/{start:x}-{end:x}"),
        format!("/proc/{pid}/exe"),
    ];
    let direct = direct
        .iter()
        .find_map(|link| check(rustix::fs::open(link, PATH_ONLY, Mode::empty()), false));
    let family = [pid]
        .into_iter()
        .chain(process.ancestors)
        .filter(|&pid| pid != 0);
    let mut roots = family.chain([std::process::id()]).filter_map(Root::of);
    let ((file, key), root) = match direct {
        Some(found) => (found, roots.next()?),
        None => roots.find_map(|root| Some((check(root.open(&mapped.path), true)?, root)))?,
    };
    let path = root.inside(&mapped.path);
    Some(Opened {
        file,
        key,
        path,
        root: (!root.is_ours()).then_some(root.folder),
    })
}

/// Opens what is likely to be a mapping's file, for a reader that checks all that it finds there.
pub(crate) fn unchecked(process: &Process, mapping: &Mapping) -> Option<File> {
    let (pid, mapped) = (procfs::living_thread(process.pid), mapping.file()?);
    let (start, end) = (mapping.addresses.start, mapping.addresses.end);
    let link = format!("/proc/{pid}/map_files/{start:x}-{end:x}");
    let direct = rustix::fs::open(link, PATH_ONLY, Mode::empty()).ok();
    reopen(&direct.or_else(|| Root::of(pid)?.open(&mapped.path).ok())?)
}

/// Opens a file of our own root.
pub(super) fn by_path(path: &Path, prober: &Prober) -> Option<Opened> {
    let path = fs::canonicalize(path).ok()?;
    let file = reopen(&rustix::fs::open(&path, PATH_ONLY, Mode::empty()).ok()?)?;
    Some(Opened {
        key: prober.identify(&file).ok()?.file,
        file,
        path,
        root: None,
    })
}

/// Opening anything but a regular file for reading could block, or have effects.
fn reopen(handle: &OwnedFd) -> Option<File> {
    let kind = FileType::from_raw_mode(rustix::fs::fstat(handle).ok()?.st_mode);
    kind.is_file()
        .then(|| File::open(format!("/proc/self/fd/{}", handle.as_raw_fd())).ok())?
}

struct Root {
    folder: OwnedFd,
    /// Where we see it: `/`, unless the process is in a chroot.
    seen_at: PathBuf,
}

impl Root {
    fn of(pid: u32) -> Option<Self> {
        let link = format!("/proc/{pid}/root");
        let folder = rustix::fs::open(&link, PATH_ONLY, Mode::empty()).ok()?;
        Some(Self {
            folder,
            seen_at: fs::read_link(link).ok()?,
        })
    }

    /// Events give paths from the process's root, but `/proc` gives them from ours.
    fn inside(&self, path: &Path) -> PathBuf {
        Path::new("/").join(path.strip_prefix(&self.seen_at).unwrap_or(path))
    }

    fn open(&self, path: &Path) -> rustix::io::Result<OwnedFd> {
        let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        rustix::fs::openat2(
            &self.folder,
            self.inside(path),
            PATH_ONLY,
            Mode::empty(),
            confined,
        )
    }

    fn is_ours(&self) -> bool {
        let identity = |folder, path| {
            let wanted = StatxFlags::INO | StatxFlags::MNT_ID;
            let stat = rustix::fs::statx(folder, path, AtFlags::EMPTY_PATH, wanted);
            stat.map(|stat| (stat.stx_mnt_id, stat.stx_ino))
        };
        identity(self.folder.as_fd(), "") == identity(CWD, "/")
    }
}

/// Every 64-bit process has the same vDSO, so ours stands for all.
fn own_vdso() -> io::Result<File> {
    let pid = std::process::id();
    let own = procfs::read(pid)?;
    let vdso = own
        .space
        .iter()
        .find(|mapping| mapping.file().is_some_and(|file| file.is_vdso()));
    let addresses = &vdso.ok_or(io::ErrorKind::NotFound)?.addresses;
    let length = (addresses.end - addresses.start) as usize;
    // SAFETY: the vDSO is readable, and stays mapped and unchanged for the life of the process.
    let image = unsafe { std::slice::from_raw_parts(addresses.start as *const u8, length) };
    let mut file = File::from(rustix::fs::memfd_create("vdso", MemfdFlags::CLOEXEC)?);
    file.write_all(image)?;
    Ok(file)
}
