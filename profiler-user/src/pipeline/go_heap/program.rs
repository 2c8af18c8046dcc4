//! Which Go program a process runs, and where that lies in its memory.

use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use lru::LruCache;

use crate::binary::elf::Elf;
use crate::binary::golang::{HeapProfile, Internals};
use crate::binary::symbols::hex;
use crate::process::procfs;

const REMEMBERED_FILES: NonZeroUsize = NonZeroUsize::new(512).unwrap();
/// Fields of `/proc/PID/stat`.
const FLAGS: usize = 9;
const START_TIME: usize = 22;
/// `PF_FORKNOEXEC`. A Go program's child shares its memory until it calls `exec`.
const HAS_NOT_EXECUTED: u64 = 0x40;

/// A device, an inode, and the time of its last change.
pub(super) type FileId = (u64, u64, i64, i64);

pub(crate) struct Program {
    pub(super) id: FileId,
    pub path: String,
    pub build_id: String,
    entry: u64,
    /// `None` for a release or a build that is not known.
    pub(super) places: Option<HeapProfile>,
}

impl Program {
    pub(super) fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// No descriptor is kept: the file is needed only while the process shows new stacks.
    pub(super) fn open(&self, pid: u32) -> Option<File> {
        let file = File::open(executable(pid)).ok()?;
        (file_id(&file.metadata().ok()?) == self.id).then_some(file)
    }
}

/// Tells one run of a program from the next under the same PID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Run {
    /// In clock ticks since boot.
    pub started: u64,
    pub is_fork: bool,
    /// It has addresses that each `exec` chooses anew.
    auxiliary_vector: Vec<u8>,
}

impl Run {
    /// `None` in the middle of `exec`, and once the process has given up its memory.
    pub fn of(pid: u32) -> Option<Self> {
        let [flags, started] = procfs::stat_fields(pid, [FLAGS, START_TIME])?;
        let run = Self {
            started,
            is_fork: flags & HAS_NOT_EXECUTED != 0,
            auxiliary_vector: fs::read(format!("/proc/{pid}/auxv")).ok()?,
        };
        run.entry().is_some().then_some(run)
    }

    fn entry(&self) -> Option<u64> {
        let pairs = self.auxiliary_vector.chunks_exact(16);
        let mut pairs = pairs.map(bytemuck::pod_read_unaligned::<[u64; 2]>);
        pairs.find_map(|[key, value]| (key == libc::AT_ENTRY).then_some(value))
    }

    /// How far above its link-time addresses the program lies.
    pub fn bias(&self, program: &Program) -> Option<u64> {
        Some(self.entry()?.wrapping_sub(program.entry))
    }
}

pub(super) struct Programs(LruCache<FileId, Option<Arc<Program>>>);

impl Programs {
    pub fn new() -> Self {
        let mut files = LruCache::unbounded();
        files.resize(REMEMBERED_FILES);
        Self(files)
    }

    /// `None` unless the process runs a Go program.
    pub fn of(&mut self, pid: u32) -> Option<Arc<Program>> {
        let file = File::open(executable(pid)).ok()?;
        let id = file_id(&file.metadata().ok()?);
        let path = fs::read_link(executable(pid)).ok()?;
        let read = || {
            let elf = Elf::parse(&file).filter(|elf| elf.section(".go.buildinfo").is_some())?;
            let path = path.to_string_lossy();
            Some(Arc::new(Program {
                id,
                path: path.trim_end_matches(" (deleted)").into(),
                build_id: hex(elf.build_id.as_deref().unwrap_or_default()),
                entry: elf.entry,
                places: Internals::find(&file, &elf).and_then(|go| go.heap_profile()),
            }))
        };
        self.0.get_or_insert(id, read).clone()
    }
}

fn executable(pid: u32) -> String {
    format!("/proc/{pid}/exe")
}

fn file_id(stat: &fs::Metadata) -> FileId {
    (stat.dev(), stat.ino(), stat.ctime(), stat.ctime_nsec())
}
