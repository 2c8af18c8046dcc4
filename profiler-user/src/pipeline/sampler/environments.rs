//! Reads each sampled process's environment once, for the name, version and stage of its service.

use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use lru::LruCache;
use object::elf::SHT_DYNSYM;
use profiler_unwind::record::Sample;
use rustc_hash::FxBuildHasher;

use super::history::History;
use crate::binary::elf::Elf;
use crate::pipeline::binaries::open;
use crate::process::environment::{self, Declared};
use crate::process::{Inode, Mapping, Process};

const REMEMBERED_PROCESSES: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();
const REMEMBERED_FILES: NonZeroUsize = NonZeroUsize::new(64).unwrap();
/// How the files of C libraries are called.
const LIBRARIES: [&[u8]; 3] = [b"libc.so", b"libc-", b"ld-musl"];

enum Reading {
    /// `None` if it declares nothing.
    Done(Option<Arc<Declared>>),
    /// In this round. The process has ended, or is in the middle of `exec`.
    Failed(u64),
}

pub(super) struct Environments {
    names_services: bool,
    /// By process image.
    known: LruCache<u64, Reading, FxBuildHasher>,
    /// Where a file has `environ`, as [`Elf::relative`] gives it.
    variables: LruCache<Inode, Option<u64>>,
}

impl Environments {
    pub fn new(names_services: bool) -> Self {
        let mut known = LruCache::unbounded_with_hasher(FxBuildHasher);
        known.resize(REMEMBERED_PROCESSES);
        Self {
            names_services,
            known,
            variables: LruCache::new(REMEMBERED_FILES),
        }
    }

    pub fn get(&self, sample: &Sample) -> Option<Arc<Declared>> {
        match self.known.peek(&sample.image)? {
            Reading::Done(declared) => declared.clone(),
            Reading::Failed(_) => None,
        }
    }

    /// `history` is at the time of the sample.
    pub fn learn(&mut self, sample: &Sample, round: u64, history: &History) {
        match self.known.get(&sample.image) {
            Some(Reading::Done(_)) => return,
            Some(Reading::Failed(when)) if *when == round => return,
            _ => {}
        }
        // A kernel thread has no executable, and nor has a process early in `exec`.
        let process = history.known(sample.pid).filter(|it| it.entry.is_some());
        let Some(process) = process else { return };
        // A fork that has ended, or runs another program by now, had its parent's environment.
        let parent = process.is_fork.then_some(process.ancestors[0]);
        let mut sources = [sample.pid].into_iter().chain(parent);
        let declared = sources.find_map(|pid| {
            (!history.is_replaced_later(pid)).then_some(())?;
            environment::read(pid, process, || self.find_environ(process))
        });
        let reading = declared.map_or(Reading::Failed(round), |mut declared| {
            declared.name.take_if(|_| !self.names_services);
            Reading::Done((declared != Declared::default()).then(|| declared.into()))
        });
        self.known.put(sample.image, reading);
    }

    /// A program that uses `environ` often has a copy of its own, which the C library then uses too.
    fn find_environ(&mut self, process: &Process) -> Option<u64> {
        let is_library = |mapping: &&Mapping| {
            let name = mapping.file().and_then(|file| file.path.file_name());
            name.is_some_and(|name| LIBRARIES.iter().any(|it| name.as_bytes().starts_with(it)))
        };
        let executable = process.space.find(process.entry?);
        let library = process.space.iter().find(is_library);
        executable.into_iter().chain(library).find_map(|mapping| {
            let search = || open::unchecked(process, mapping).map(environ_in).ok_or(());
            let inode = mapping.file()?.inode;
            let relative = (*self.variables.try_get_or_insert(inode, search).ok()?)?;
            let base = mapping.addresses.start.wrapping_sub(mapping.offset);
            Some(base.wrapping_add(relative))
        })
    }
}

fn environ_in(file: std::fs::File) -> Option<u64> {
    let elf = Elf::parse(&file)?;
    let mut found = (elf.symbols(SHT_DYNSYM)?.search(&file, &["environ\0"])).into_iter();
    let (_, symbol) = found.find(|(name, _)| name == "environ" || name == "__environ")?;
    elf.relative(symbol.address)
}
