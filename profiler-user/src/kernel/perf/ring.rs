//! The ring in which the kernel reports one CPU's forks, execs, exits, new code mappings and BPF
//! programs.

use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_DUMMY, PERF_FORMAT_TOTAL_TIME_ENABLED, PERF_SAMPLE_TIME, PERF_TYPE_SOFTWARE,
    perf_event_attr, perf_event_mmap_page,
};

use super::open;

/// A mapping's record, with the longest path.
const LONGEST_RECORD: u64 = 4096 + 128;

pub(super) struct Ring {
    event: OwnedFd,
    memory: MmapRaw,
    /// The size of the control page, after which the data lies.
    data_at: usize,
    record: Vec<u8>,
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

impl Ring {
    /// `bytes` is a power of two.
    pub fn open(cpu: u32, bytes: usize) -> Result<Self> {
        let mut attributes = perf_event_attr {
            type_: PERF_TYPE_SOFTWARE,
            config: PERF_COUNT_SW_DUMMY.into(),
            sample_type: PERF_SAMPLE_TIME.into(),
            read_format: PERF_FORMAT_TOTAL_TIME_ENABLED.into(),
            clockid: libc::CLOCK_MONOTONIC,
            ..Default::default()
        };
        attributes.wakeup_watermark = bytes as u32 / 2;
        for set in [
            perf_event_attr::set_watermark,
            perf_event_attr::set_use_clockid,
            perf_event_attr::set_sample_id_all,
            perf_event_attr::set_task,
            perf_event_attr::set_comm,
            perf_event_attr::set_comm_exec,
            perf_event_attr::set_mmap,
            perf_event_attr::set_mmap2,
            perf_event_attr::set_ksymbol,
        ] {
            set(&mut attributes, 1);
        }
        let event = open(&mut attributes, cpu).with_context(|| {
            format!(
                "cannot open a perf event on CPU {cpu}: it takes CAP_PERFMON (CAP_SYS_ADMIN if \
                 kernel.perf_event_paranoid is above 2), a free descriptor, and no seccomp filter \
                 on perf_event_open"
            )
        })?;
        let data_at = rustix::param::page_size();
        let memory = MmapOptions::new()
            .len(data_at + bytes)
            .map_raw(event.as_raw_fd())
            .context(
                "too little lockable memory for the perf buffers: raise `ulimit -l` or \
             kernel.perf_event_mlock_kb, grant CAP_IPC_LOCK, or lower --buffer-size",
            )?;
        Ok(Self {
            event,
            memory,
            data_at,
            record: Vec::new(),
        })
    }

    /// Whether the event's time still runs. It stops when its CPU goes offline.
    pub fn is_live(&self) -> bool {
        let enabled = || {
            let mut values = [0u64; 2];
            rustix::io::read(&self.event, bytemuck::bytes_of_mut(&mut values)).map(|_| values[1])
        };
        // A coarse clock can stand still between two reads, so stillness is checked at length.
        let first = enabled();
        first != enabled() || {
            std::thread::sleep(std::time::Duration::from_millis(10));
            first != enabled()
        }
    }

    fn position(&self, field: usize) -> &AtomicU64 {
        // SAFETY: `field` is the offset of an aligned `u64` in the control page.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(field).cast()) }
    }

    /// Copies `length` bytes from a position before the head into `self.record`.
    fn copy(&mut self, position: u64, length: usize) {
        let size = self.memory.len() - self.data_at;
        let start = position as usize % size;
        let first = length.min(size - start);
        self.record.clear();
        for (at, length) in [(start, first), (0, (length - first).min(size))] {
            // SAFETY: the range is inside the data, and the kernel leaves it alone until the tail
            // has passed it.
            let part = unsafe {
                std::slice::from_raw_parts(self.memory.as_ptr().add(self.data_at + at), length)
            };
            self.record.extend_from_slice(part);
        }
    }

    /// Visits each record. Returns whether some may have been dropped after the last one: the
    /// kernel itself says so only later, with the next record that fits.
    pub fn drain(&mut self, mut visit: impl FnMut(&[u8])) -> bool {
        const HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
        const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);
        let head = self.position(HEAD).load(Ordering::Acquire);
        let mut tail = self.position(TAIL).load(Ordering::Relaxed);
        let free = (self.memory.len() - self.data_at) as u64 - (head - tail);
        while tail < head {
            self.copy(tail, 8);
            let length = u16::from_ne_bytes([self.record[6], self.record[7]]).max(8);
            self.copy(tail, length.into());
            visit(&self.record);
            tail += u64::from(length);
        }
        self.position(TAIL).store(head, Ordering::Release);
        free < LONGEST_RECORD
    }
}
