//! The records of `perf_event_open(2)` that describe processes and BPF programs.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;

use bytemuck::Pod;
use perf_event_open_sys::bindings::{
    PERF_RECORD_COMM, PERF_RECORD_EXIT, PERF_RECORD_FORK, PERF_RECORD_KSYMBOL,
    PERF_RECORD_KSYMBOL_TYPE_BPF, PERF_RECORD_LOST, PERF_RECORD_MISC_COMM_EXEC, PERF_RECORD_MMAP2,
};

use crate::host;
use crate::kernel::events::{BpfChange, Event};
use crate::kernel::mappings::{Backing, Inode, Mapping};

fn at<T: Pod>(record: &[u8], offset: usize) -> Option<T> {
    record
        .get(offset..offset + size_of::<T>())
        .map(bytemuck::pod_read_unaligned)
}

/// Every record ends with its time.
pub(super) fn time(record: &[u8]) -> Option<u64> {
    at(record, record.len().checked_sub(8)?)
}

pub(super) fn parse(record: &[u8]) -> Option<Event> {
    let kind: u32 = at(record, 0)?;
    if kind == PERF_RECORD_LOST {
        return Some(Event::Lost);
    } else if kind == PERF_RECORD_KSYMBOL {
        return bpf_change(record).map(Event::Bpf);
    }
    // A task outside our PID namespace has the number 0.
    let pid = at(record, 8).filter(|&pid: &u32| pid != 0)?;
    let is_process = at(record, 16) == Some(pid);
    let is_exec = u32::from(at::<u16>(record, 4)?) & PERF_RECORD_MISC_COMM_EXEC != 0;
    match kind {
        PERF_RECORD_FORK if is_process => Some(Event::Fork {
            pid,
            parent: at(record, 12)?,
        }),
        PERF_RECORD_EXIT if is_process => Some(Event::Exit { pid }),
        PERF_RECORD_COMM if is_exec => Some(Event::Exec { pid }),
        PERF_RECORD_MMAP2 => Some(Event::Map {
            pid,
            mapping: mapping(record)?,
        }),
        _ => None,
    }
}

fn bpf_change(record: &[u8]) -> Option<BpfChange> {
    /// `PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER`
    const UNREGISTER: u16 = 1;
    let [kind, flags]: [u16; 2] = at(record, 20)?;
    (u32::from(kind) == PERF_RECORD_KSYMBOL_TYPE_BPF).then_some(())?;
    let name = CStr::from_bytes_until_nul(record.get(24..)?).ok()?;
    let (start, length): (u64, u32) = (at(record, 8)?, at(record, 16)?);
    Some(BpfChange {
        is_loaded: flags & UNREGISTER == 0,
        addresses: start..start.saturating_add(length.into()),
        name: name.to_bytes().into(),
    })
}

fn mapping(record: &[u8]) -> Option<Mapping> {
    let [start, length, offset]: [u64; 3] = at(record, 16)?;
    let [major, minor]: [u32; 2] = at(record, 40)?;
    let [number, generation]: [u64; 2] = at(record, 48)?;
    let shared = at::<i32>(record, 68)? & libc::MAP_SHARED != 0;
    let name = OsStr::from_bytes(
        CStr::from_bytes_until_nul(record.get(72..)?)
            .ok()?
            .to_bytes(),
    );
    let inode = Inode {
        device: rustix::fs::makedev(major, minor),
        number,
        generation,
    };
    let mapped_at = time(record)?.wrapping_add(host::time::unix_offset());
    let backing = Backing::new(name, inode, shared, mapped_at);
    Some(Mapping {
        addresses: start..start.checked_add(length)?,
        offset,
        backing,
    })
}
