//! Starts on binaries before a stack has met them.

use std::path::Path;

use super::needed::Needed;
use super::{Binaries, open};
use crate::process::{Process, procfs};

/// Libraries past this many are loaded when a stack meets them.
const MAX_PRELOADED: usize = 96;

impl Binaries {
    /// Starts on a file that a process is about to run, and on its libraries.
    pub fn preload(&mut self, path: &Path) {
        let mut needed = Needed::default();
        let mut next = Some(path.to_owned());
        while let Some(path) = next {
            if let Some(opened) = open::by_path(&path, &self.prober) {
                needed.add(&opened.file, &opened.path);
                self.load(opened);
            }
            let has_room = self.lease.outstanding() < self.descriptor_limit / 2;
            next = needed.pop().filter(|_| has_room);
        }
    }

    pub fn preload_executable(&mut self, process: &Process) {
        if let Some(mapping) = process.entry.and_then(|entry| process.space.find(entry))
            && let Some(file) = mapping.file()
        {
            self.resolve(process, mapping, file, None);
        }
    }

    /// Starts on all that a process has mapped.
    pub fn preload_process(&mut self, process: &Process) {
        self.preload_executable(process);
        self.preload_libraries(process, MAX_PRELOADED);
    }

    /// A program is likely to use the C library that the agent does.
    pub fn preload_own_libraries(&mut self) {
        if let Ok(process) = procfs::read(std::process::id()) {
            self.preload_libraries(&process, usize::MAX);
        }
    }

    fn preload_libraries(&mut self, process: &Process, limit: usize) {
        for mapping in process.space.iter() {
            if let Some(file) = mapping.file()
                && Some(mapping.addresses.start) != process.entry
                && self.files.len() < limit
            {
                self.resolve(process, mapping, file, None);
            }
        }
    }
}
