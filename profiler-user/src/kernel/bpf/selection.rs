//! The set of selected processes, in memory that the kernel programs share.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::{Result, bail};
use aya::Ebpf;
use aya::maps::Map;
use memmap2::{MmapOptions, MmapRaw};
use profiler_unwind::kernel::selected;

/// The kernel adds each new child of a member, and removes a PID when a stranger takes it.
#[derive(Clone)]
pub(crate) struct Selection(Arc<MmapRaw>);

impl Selection {
    pub(super) fn new(ebpf: &Ebpf) -> Result<Self> {
        let Some(Map::Array(map)) = ebpf.map("SELECTED") else {
            bail!("no map SELECTED")
        };
        let bytes = MmapOptions::new()
            .len(selected::PIDS)
            .map_raw(map.fd().as_fd().as_raw_fd())?;
        Ok(Self(Arc::new(bytes)))
    }

    fn byte(&self, pid: u32) -> Option<&AtomicU8> {
        // SAFETY: the mapping has a byte for each PID, and lives as long as `self`.
        let bytes = unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), selected::PIDS) };
        bytes.get(pid as usize)
    }

    /// `state` is one of [`selected`]. This is safe to call between `fork` and `exec`.
    pub fn set(&self, pid: u32, state: u8) {
        if let Some(byte) = self.byte(pid) {
            byte.store(state, Ordering::SeqCst);
        }
    }

    pub fn contains(&self, pid: u32) -> bool {
        self.byte(pid)
            .is_some_and(|byte| byte.load(Ordering::Relaxed) != selected::NO)
    }
}
