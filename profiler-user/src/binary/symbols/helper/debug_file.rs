//! Finds a binary's separate debug files. Paths that a binary supplies are resolved strictly inside
//! the target's root, and a file is used only if its build ID or checksum matches.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use object::elf::SHT_SYMTAB;
use rustix::fs::{self, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::binary::elf::Elf;
use crate::binary::source::Source;
use crate::binary::symbols::hex;

const DEBUG_FOLDER: &str = "/usr/lib/debug";
const MAX_LINK_BYTES: u64 = 8192;
/// A checksum reads the whole file.
const MAX_CHECKSUM_BYTES: u64 = 1 << 30;

#[derive(Clone)]
pub struct ElfFile {
    pub file: Rc<File>,
    pub elf: Rc<Elf>,
    pub path: PathBuf,
}

impl ElfFile {
    pub fn new(file: File, path: PathBuf) -> Option<Self> {
        let mut elf = Elf::parse(&file)?;
        elf.restore_offsets();
        Some(Self {
            elf: Rc::new(elf),
            file: Rc::new(file),
            path,
        })
    }

    pub fn has_dwarf(&self) -> bool {
        self.elf.section(".debug_info").is_some()
    }

    /// A section that holds a path, a NUL, and something to check the file at that path by.
    fn link(&self, section: &str) -> Option<(PathBuf, Vec<u8>)> {
        let bytes = (self.elf.section(section)?).bytes(&self.file, MAX_LINK_BYTES)?;
        let end = bytes.iter().position(|&byte| byte == 0)?;
        let path = OsStr::from_bytes(&bytes[..end]).into();
        Some((path, bytes[end + 1..].to_vec()))
    }
}

pub struct Finder {
    /// `None` is our own root.
    pub root: Option<OwnedFd>,
}

impl Finder {
    /// The debug file of a binary. One with DWARF wins over one with only a symbol table.
    pub fn debug_file(&self, binary: &ElfFile, downloaded: Option<&Path>) -> Option<ElfFile> {
        let build_id = binary.elf.build_id.as_deref();
        let by_id = build_id.into_iter().flat_map(|id| self.by_build_id(id));
        let downloaded = (downloaded.into_iter())
            .filter_map(|path| open(None, path))
            .filter(|found| build_id.is_some() && found.elf.build_id.as_deref() == build_id);
        let mut without_dwarf = None;
        for found in by_id.chain(self.by_link(binary)).chain(downloaded) {
            if found.has_dwarf() {
                return Some(found);
            }
            if found.elf.sections.iter().any(|s| s.kind == SHT_SYMTAB) {
                without_dwarf.get_or_insert(found);
            }
        }
        without_dwarf
    }

    /// The file into which `dwz` moved what several debug files share.
    pub fn supplement(&self, debug: &ElfFile) -> Option<ElfFile> {
        let (path, build_id) = debug.link(".gnu_debugaltlink")?;
        let by_path = open(self.root.as_ref(), &debug.path.parent()?.join(path));
        (by_path.filter(|found| found.elf.build_id.as_ref() == Some(&build_id)))
            .or_else(|| self.by_build_id(&build_id).next())
    }

    /// Looks in the target's root and then in ours, where the ID makes a mix-up impossible.
    fn by_build_id(&self, id: &[u8]) -> impl Iterator<Item = ElfFile> {
        let (first, rest) = id.split_at(id.len().min(1));
        let path = format!("{DEBUG_FOLDER}/.build-id/{}/{}", hex(first), hex(rest));
        let path = PathBuf::from(path + ".debug");
        (self.root.iter().map(Some).chain([None]))
            .filter_map(move |root| open(root, &path))
            .filter(move |found| found.elf.build_id.as_deref() == Some(id))
    }

    fn by_link(&self, binary: &ElfFile) -> impl Iterator<Item = ElfFile> {
        let link = binary.link(".gnu_debuglink");
        link.into_iter().flat_map(move |(name, rest)| {
            let checksum = rest.last_chunk().map(|bytes| u32::from_le_bytes(*bytes));
            let folder = binary.path.parent().unwrap_or(Path::new("/"));
            let below_root = folder.strip_prefix("/").unwrap_or(folder);
            let places = [
                folder.join(&name),
                folder.join(".debug").join(&name),
                Path::new(DEBUG_FOLDER).join(below_root).join(&name),
                Path::new(DEBUG_FOLDER).join(&name),
            ];
            (places.into_iter())
                .filter_map(|path| open(self.root.as_ref(), &path))
                .filter(
                    move |found| match (&binary.elf.build_id, &found.elf.build_id) {
                        (Some(ours), Some(theirs)) => ours == theirs,
                        _ => checksum.is_some() && crc32(&found.file) == checksum,
                    },
                )
        })
    }
}

fn open(root: Option<&OwnedFd>, path: &Path) -> Option<ElfFile> {
    ElfFile::new(open_regular(root, path)?, path.to_owned())
}

/// Opens a regular file. `O_PATH` comes first, because opening a FIFO or a device has effects.
pub(crate) fn open_regular(root: Option<&OwnedFd>, path: &Path) -> Option<File> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let handle = match root {
        None => fs::open(path, flags, Mode::empty()),
        Some(root) => {
            let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
            // A rename anywhere on the host during the walk makes the kernel ask for another try.
            (0..8)
                .map(|_| fs::openat2(root, path, flags, Mode::empty(), resolve))
                .find(|result| !matches!(result, Err(Errno::AGAIN)))?
        }
    };
    let handle = handle.ok()?;
    let status = fs::fstat(&handle).ok()?;
    // Files of /proc claim to be regular and empty, and reading some of them blocks or consumes.
    if FileType::from_raw_mode(status.st_mode) != FileType::RegularFile || status.st_size == 0 {
        return None;
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = fs::open(descriptor_path(&handle), flags, Mode::empty()).ok()?;
    Some(file.into())
}

pub fn descriptor_path(fd: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", fd.as_raw_fd())
}

fn crc32(file: &File) -> Option<u32> {
    let size = (file.metadata().ok()?.len()).min(MAX_CHECKSUM_BYTES);
    let mut hasher = crc32fast::Hasher::new();
    let mut block = vec![0; 64 << 10];
    for offset in (0..size).step_by(block.len()) {
        let count = file.read_some(offset, &mut block);
        hasher.update(&block[..count]);
    }
    Some(hasher.finalize())
}
