//! Thread-safe builds, which give each thread a block with its own copy of every set of globals.
//!
//! ```text
//! pthread key -> the thread's block + executor_globals_offset -> current_execute_data
//! ```
//!
//! The engine has the block's address in a thread-local too. But with musl nothing that is exported
//! leads there, and it is not cleared when the block is freed.

use profiler_unwind::arch::{GLIBC, MUSL};
use profiler_unwind::thread_local::CLibrary;
use serde::{Deserialize, Serialize};

use super::arch;
use crate::runtimes::{Candidate, machine, thread_local};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Threads {
    /// The relative address of the key.
    pub key: u64,
    pub has_musl: bool,
}

impl Threads {
    /// `None` if the build is not thread-safe.
    pub fn find(binary: &Candidate) -> Option<Result<Self, &'static str>> {
        let getter = binary.export("tsrm_get_ls_cache")?;
        let key = machine::decode(binary, &getter)
            .and_then(|code| binary.elf.relative(arch::loaded_key(&code)?));
        let library = thread_local::library_of(binary);
        Some(match key {
            None => Err("its tsrm_get_ls_cache cannot be read"),
            Some(_) if library == CLibrary::default() => Err("it names no known C library"),
            Some(_) if library.key_count == 0 => {
                Err("its C library's pthread keys are not read on this architecture")
            }
            Some(key) => Ok(Self {
                key,
                has_musl: library == MUSL,
            }),
        })
    }

    pub fn library(self) -> CLibrary {
        if self.has_musl { MUSL } else { GLIBC }
    }
}
