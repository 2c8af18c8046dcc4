//! What the kernel reports of processes and of its own generated code.

use std::ops::Range;

use super::mappings::Mapping;

#[derive(Debug)]
pub(crate) enum Event {
    Fork {
        pid: u32,
        parent: u32,
    },
    Exec {
        pid: u32,
    },
    Map {
        pid: u32,
        mapping: Mapping,
    },
    /// The main thread ended. Other threads may run on, and it is still sampled as it tears down.
    Exit {
        pid: u32,
    },
    /// It comes in the same stream, but concerns no process.
    Bpf(BpfChange),
    /// Events were dropped, so nothing that is known can be trusted.
    Lost,
}

/// A function of a BPF program, or a trampoline.
#[derive(Debug)]
pub(crate) struct BpfChange {
    pub is_loaded: bool,
    pub addresses: Range<u64>,
    pub name: Box<[u8]>,
}
