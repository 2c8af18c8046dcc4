//! What a sleeping thread waits for, and who holds a lock: the records that say so.
//!
//! A [`Wait`] comes between a thread's snapshot and its sample. A [`Holding`] comes before the sample
//! that it speaks of, or after the snapshot of a thread that has not run. All have the same `time`.

pub mod lock;

use bytemuck::{Pod, Zeroable};

use self::lock::Lock;

/// Classes of system calls, by what they wait for.
pub mod call {
    /// The thread is in none, as in a page fault.
    pub const NONE: u32 = 0;
    pub const OTHER: u32 = 1;
    /// A signal or a debugger has stopped it.
    pub const STOPPED: u32 = 2;
    /// On the descriptor in the first argument.
    pub const DESCRIPTOR: u32 = 3;
    /// For a lock on that descriptor's file.
    pub const FILE_LOCK: u32 = 4;
    /// On the descriptors in the first two arguments; in the first and the third.
    pub const SENDFILE: u32 = 5;
    pub const SPLICE: u32 = 6;
    pub const POLL: u32 = 7;
    pub const SELECT: u32 = 8;
    /// On a set that the kernel keeps: epoll and io_uring.
    pub const EVENTS: u32 = 9;
    pub const TIMER: u32 = 10;
    pub const CHILD: u32 = 11;
    pub const SIGNAL: u32 = 12;
    pub const SEMAPHORE: u32 = 13;
    /// On storage, with no descriptor of a file.
    pub const STORAGE: u32 = 14;
    /// On a file that it names.
    pub const PATH: u32 = 15;
    pub const FUTEX: u32 = 16;
    /// On several futexes.
    pub const FUTEXES: u32 = 17;
    /// These take the place of [`FUTEX`]. They say what the call looks like, for its stack to confirm.
    pub const MUTEX: u32 = 18;
    /// A mutex with a timeout, or a reader-writer lock.
    pub const OTHER_LOCK: u32 = 19;
    pub const GIL: u32 = 20;
    pub const JOIN: u32 = 21;
}

/// The most descriptors that are described.
pub const MAX_DESCRIPTORS: usize = 4;
/// No further name starts once those of a wait have this many bytes.
pub const NAMES_BYTES: usize = 1024;
/// The size of the `HOLDERS` map in wall mode.
pub const HOLDER_SLOTS: u32 = 1 << 12;

/// If it has any to describe, [`MAX_DESCRIPTORS`] [`Descriptor`]s follow, and then their names.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Wait {
    pub tag: u32,
    pub tid: u32,
    pub time: u64,
    /// One of [`call`].
    pub call: u32,
    /// How many descriptors it waits on. Above [`MAX_DESCRIPTORS`] it means only "many".
    pub descriptors: u32,
    pub lock: Lock,
    /// See [`Lock::owner`]. Zero if there is none.
    pub owner: u64,
}

/// An open file. Ports, addresses and names are there only under
/// [`Config::wait_targets`](crate::kernel::Config::wait_targets).
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Descriptor {
    /// Its file system's `s_magic`; zero if it could not be read.
    pub magic: u32,
    pub unused: u32,
    /// The inode's `i_mode`.
    pub mode: u16,
    /// A socket's.
    pub family: u16,
    pub port: u16,
    /// See [`flag`].
    pub flags: u16,
    /// The end of its name, which starts where the one before ends. That of a Unix socket is its
    /// `sun_path`. A file's is each part of its path, innermost first, with a zero byte after it.
    pub name_end: u64,
    /// The peer's IP address or a listener's own, or else the name of an anonymous inode.
    pub address: [u8; 16],
}

pub mod flag {
    pub const LISTENING: u16 = 1;
    /// A connection that a listener has accepted.
    pub const ACCEPTED: u16 = 2;
    /// A Unix socket with no name at either end.
    pub const PAIR: u16 = 4;
    /// A path that reaches the root.
    pub const ROOTED: u16 = 8;
}

/// The numbers of Linux that both sides need.
pub mod linux {
    pub const AF_UNIX: u16 = 1;
    pub const AF_INET: u16 = 2;
    pub const AF_INET6: u16 = 10;
    pub const S_IFMT: u16 = 0o170_000;
    pub const S_IFSOCK: u16 = 0o140_000;
    pub const ANON_INODE_FS_MAGIC: u32 = 0x0904_1934;
}

/// A thread held a lock at the time of its sample or snapshot.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Holding {
    pub tag: u32,
    pub tid: u32,
    pub time: u64,
    pub lock: Lock,
    pub owner: u64,
}
