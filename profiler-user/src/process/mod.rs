//! What each process is, and which code it has mapped, at the time of each sample.

pub(crate) mod environment;
mod memory;
pub(crate) mod procfs;
pub(crate) mod resident;
pub(crate) mod rules;
pub(crate) mod target;
mod tracker;
pub(crate) mod workloads;

use std::rc::Rc;
use std::sync::Arc;

pub(crate) use crate::kernel::events::{BpfChange, Event};
pub(crate) use crate::kernel::mappings::{AddressSpace, Backing, Inode, MappedFile, Mapping};
pub(crate) use memory::{Remote, read_memory};
pub(crate) use tracker::Tracker;

/// A process at one moment. Copies are cheap, and later events do not change them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Process {
    pub pid: u32,
    /// The nearest first; zero where unknown. They often outlive it under the same root.
    pub ancestors: [u32; 3],
    /// It is known to have been forked, and has not called `exec` since.
    pub is_fork: bool,
    /// An address in the executable.
    pub entry: Option<u64>,
    /// The executable's file name.
    pub executable: Option<Arc<str>>,
    pub space: Rc<AddressSpace>,
}

impl Process {
    fn set_executable(&mut self, mapping: &Mapping) {
        let name = mapping.file().and_then(|file| file.path.file_name());
        self.executable = name.map(|name| name.to_string_lossy().into());
        self.entry = Some(mapping.addresses.start);
    }
}
