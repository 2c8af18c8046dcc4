//! Files and lines for the JIT's code.
//!
//! The sampler knows a frame's method and IL offset, and must not wait for a disk. So the naming
//! thread reads the PDB, for one method at a time.

use std::hash::{Hash, Hasher};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::{fmt, fs};

use rustix::fs::{Mode, OFlags};

use crate::binary::dotnet::{Lines, PdbLink, inflate};
use crate::binary::symbols::open_regular;
use crate::process::procfs;
use crate::runtimes::NamedFrame;

/// The PDB of one assembly, if there is one.
pub(super) struct Pdb {
    link: PdbLink,
    place: Place,
}

enum Place {
    Embedded(Vec<u8>, OnceLock<Option<Vec<u8>>>),
    /// At a path in the root of a process. If that root is ours, the process need not be there.
    Beside(PathBuf, Option<u32>),
}

fn root_link(pid: u32) -> String {
    format!("/proc/{}/root", procfs::living_thread(pid))
}

fn open_root(pid: u32) -> Option<OwnedFd> {
    rustix::fs::open(
        root_link(pid),
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
    )
    .ok()
}

impl Pdb {
    pub fn embedded(link: PdbLink, packed: Vec<u8>) -> Self {
        let place = Place::Embedded(packed, OnceLock::new());
        Self { link, place }
    }

    /// An assembly with no path is in a single-file program, or was loaded from bytes.
    pub fn beside(link: PdbLink, assembly: Option<PathBuf>, pid: u32) -> Option<Self> {
        let task = procfs::living_thread(pid);
        let assembly = assembly.or_else(|| fs::read_link(format!("/proc/{task}/exe")).ok())?;
        let identity = |path: &str| fs::metadata(path).map(|it| (it.dev(), it.ino())).ok();
        let mounts = |task: &str| fs::read_link(format!("/proc/{task}/ns/mnt")).ok();
        let is_ours = identity(&root_link(pid)) == identity("/")
            && mounts(&task.to_string()) == mounts("self");
        let place = Place::Beside(
            assembly.with_file_name(&link.name),
            (!is_ours).then_some(pid),
        );
        Some(Self { link, place })
    }

    /// With what it will hold once it is inflated.
    pub fn heap_bytes(&self) -> usize {
        const USUAL_RATIO: usize = 3;
        match &self.place {
            Place::Embedded(packed, _) => packed.len() * (1 + USUAL_RATIO),
            Place::Beside(path, _) => path.capacity(),
        }
    }

    fn lines(&self, row: u32) -> Option<Lines> {
        match &self.place {
            Place::Embedded(packed, pdb) => {
                (self.link).lines(pdb.get_or_init(|| inflate(packed)).as_ref()?, row)
            }
            Place::Beside(path, None) => self.link.lines(&open_regular(None, path)?, row),
            Place::Beside(path, Some(pid)) => {
                (self.link).lines(&open_regular(Some(&open_root(*pid)?), path)?, row)
            }
        }
    }
}

/// A method in a PDB.
pub(super) struct Source {
    pdb: Arc<Pdb>,
    row: u32,
    lines: OnceLock<Option<Lines>>,
}

impl Source {
    pub fn new(pdb: Arc<Pdb>, row: u32) -> Self {
        let lines = OnceLock::new();
        Self { pdb, row, lines }
    }
}

/// A place in a method's IL.
#[derive(Clone)]
pub(crate) struct Statement {
    pub(super) method: Arc<Source>,
    pub(super) offset: Option<u32>,
}

impl Statement {
    fn key(&self) -> ([u8; 20], u32, Option<u32>) {
        (self.method.pdb.link.id, self.method.row, self.offset)
    }

    /// The frame with its file and line. This may read a file.
    pub fn locate(&self, frame: &NamedFrame) -> NamedFrame {
        let Source { pdb, row, lines } = &*self.method;
        let lines = lines.get_or_init(|| pdb.lines(*row)).as_ref();
        let place = lines.and_then(|lines| lines.place(self.offset));
        let (file, line) = place.map_or_else(Default::default, |(file, line)| (file.clone(), line));
        NamedFrame {
            file,
            line,
            statement: None,
            ..frame.clone()
        }
    }
}

impl fmt::Debug for Statement {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.key().fmt(out)
    }
}

impl PartialEq for Statement {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Statement {}

impl Hash for Statement {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}
