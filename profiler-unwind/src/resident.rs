//! Which pages stand for a process's memory, and what the kernel reports about them.
//!
//! An address space is cut into *blocks* of 16 pages, and a hash picks one page of each as its
//! *witness*. The fault that brings a witness in is sampled, and its stack is charged with the block
//! for as long as the witness stays. Every later use of that page faults there again, so a stack is
//! never charged for an address that has since passed to another.
//!
//! To thin the samples, the blocks play a knock-out. At level 1 one block of each pair is left, at
//! level 2 one of each four, and each winner weighs as much as all those that it has beaten:
//!
//! ```text
//! level 0   a b c d e f g h    64 KiB each
//! level 1   . b c . e . . h    128 KiB
//! level 2   . . c . . . . h    256 KiB
//! ```

use bytemuck::{Pod, Zeroable};

use crate::mix;

/// A block has two to this power of pages, as many as a read fault maps of a cached file.
pub const BLOCK_SHIFT: u32 = 4;
/// The kernel goes up by one level for this many nanoseconds of debt, and down as time pays it off.
pub const LEVEL_NANOS: u64 = 25_000_000_000;
/// The sizes of the kernel's maps while memory is profiled.
pub const PROCESSES: u32 = 4096;
pub const REGIONS: u32 = 1 << 14;
/// The key in the `COUNTERS` map.
pub const COUNTERS: u32 = 2;
/// The [`state`](crate::record::Sample::state) of a sample that a fault has caused.
pub const STATE: u32 = 0x20;

/// Beside those of [`record::tag`](crate::record::tag).
pub mod tag {
    pub const FAULT: u32 = 0x20;
    pub const MOVE: u32 = 0x21;
    pub const OOM_KILL: u32 = 0x22;
}

/// The bits of [`Fault::flags`].
pub mod flag {
    pub const WRITE: u32 = 1;
    /// The page was there, and is now copied or made writable.
    pub const PRESENT: u32 = 2;
    /// All of the huge page around the address was empty, and may now be filled.
    pub const HUGE: u32 = 4;
    pub const FILE: u32 = 8;
    /// The file is in memory only: tmpfs, a memfd or shared anonymous memory.
    pub const SHARED: u32 = 16;
    /// The process has grown so much that its pages should be checked now.
    pub const GROWN: u32 = 32;
}

/// Pages, in the kernel's order: of files, anonymous, swapped out and shared.
pub type Resident = [u64; 4];
pub const ANONYMOUS: usize = 1;

/// The number of the block's witness.
#[inline(always)]
pub fn witness(key: u64, block: u64) -> u64 {
    block << BLOCK_SHIFT | mix(key, block) >> (64 - BLOCK_SHIFT)
}

/// Bit `n` is set if the block's side loses the round that leads to level `n + 1`.
#[inline(always)]
pub fn losses<const ROUNDS: u64>(key: u64, block: u64) -> u64 {
    (0..ROUNDS).fold(0, |lost, round| {
        let draw = mix(key ^ (round + 1) << 36, block >> (round + 1)) >> 63;
        lost | ((block >> round ^ draw) & 1) << round
    })
}

/// Pairs a [`Fault`] with the sample that holds its stack. Tickets rise with time.
#[inline(always)]
pub fn ticket(time: u64, cpu: u32) -> u64 {
    // No CPU takes two samples within a microsecond.
    time & !0x3ff | u64::from(cpu) & 0x3ff
}

/// A sampled fault, before the kernel has handled it. It follows its sample.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Fault {
    pub tag: u32,
    pub flags: u32,
    pub pid: u32,
    /// Until the process's next fault, no block that is out at this level is watched.
    pub level: u32,
    pub ticket: u64,
    pub image: u64,
    /// The process's own, for [`witness`] and [`losses`].
    pub key: u64,
    /// The witness or, with [`flag::HUGE`], any page of the huge one.
    pub page: u64,
    pub resident: Resident,
}

/// `mremap` is about to give pages new addresses. It may be reported more than once.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Move {
    pub tag: u32,
    pub pid: u32,
    pub time: u64,
    pub image: u64,
    /// Addresses and sizes in bytes.
    pub from: u64,
    pub to: u64,
    pub old_size: u64,
    pub new_size: u64,
}

/// The OOM killer has chosen a process. What the kernel could not tell is zero.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct OomKill {
    pub tag: u32,
    pub pid: u32,
    pub time: u64,
    /// In bytes: the lowest limit of its cgroup and those above.
    pub limit: u64,
    pub resident: Resident,
}
