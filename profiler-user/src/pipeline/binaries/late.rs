//! The runtimes whose steps the agent can take too, when it finishes a walk.
//!
//! A starting .NET program maps a hundred assemblies, and each hands some walks over. Their stacks
//! have been copied, and what the step needs besides is still in the process.

use std::sync::{Mutex, PoisonError};

use profiler_unwind::frame::BinaryId;
use profiler_unwind::instance::Owner;
use profiler_unwind::runtime::RuntimeInfo;

use super::Binaries;
use crate::process::Process;
use crate::runtimes::Runtime;

/// Of 256 bytes each, which are never freed.
const MAX_LAYOUTS: usize = 1024;

/// A step borrows its layout as it would a map's value, for good.
pub(super) fn layout(runtime: &dyn Runtime) -> Option<&'static RuntimeInfo> {
    static KEPT: Mutex<Vec<&RuntimeInfo>> = Mutex::new(Vec::new());
    let info = runtime.can_walk_late().then(|| runtime.info())?;
    let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    let is_same = |known: &&RuntimeInfo| bytemuck::bytes_of(*known) == bytemuck::bytes_of(&info);
    if !kept.iter().any(is_same) && kept.len() < MAX_LAYOUTS {
        kept.push(Box::leak(Box::new(info)));
    }
    kept.iter().copied().find(is_same)
}

impl Binaries {
    pub fn late_runtime(&self, id: BinaryId) -> Option<&'static RuntimeInfo> {
        self.entries.peek(&id)?.file.late
    }

    /// Such a runtime among the process's binaries, if one is loaded.
    pub fn late_owner(&self, process: &Process) -> Option<Owner> {
        let mut loaded = self.entries.iter().filter(|(_, it)| it.file.late.is_some());
        loaded.find_map(|(&id, entry)| {
            let name = entry.file.path.file_name();
            let mut files = process.space.iter().filter_map(|mapping| mapping.file());
            files.find(|mapped| mapped.path.file_name() == name)?;
            Some(Owner::new(id, self.base(process, id)?))
        })
    }
}
