//! What the kernel sends to the agent, through one ring buffer.
//!
//! Each record starts with its `u32` tag. A [`Sample`] follows everything that it refers to.

use bytemuck::{Pod, Zeroable};

use crate::arch::Cursor;
use crate::kernel::FileKey;
use crate::walk::Walk;

pub mod tag {
    pub const SAMPLE: u32 = 1;
    pub const USER_STACK: u32 = 2;
    pub const KERNEL_STACK: u32 = 3;
    pub const HANDOVER: u32 = 4;
    pub const STACK_PAGE: u32 = 5;
    pub const TEXT: u32 = 6;
    pub const WAIT: u32 = 20;
    pub const HOLDING: u32 = 21;
    pub const SNAPSHOT: u32 = 7;
    #[doc(hidden)]
    pub use self::SNAPSHOT as GLIMPSE;
}

/// What a thread was doing.
pub mod state {
    pub const RUNNING: u32 = 0;
    pub const RUNNABLE: u32 = 1;
    pub const SLEEPING: u32 = 2;
    pub const IO: u32 = 3;
}

/// A hash of a stack's frames. Zero means "no stack".
pub type StackId = u64;

/// Followed by the [entries](crate::request::entries) of its request, if that has been read.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sample {
    pub tag: u32,
    /// For a thread that is not running, the last CPU that it ran on.
    pub cpu: u32,
    /// Tells apart the programs that write at the same time.
    pub slot: u32,
    /// One of [`state`].
    pub state: u32,
    /// How many events the sample stands for.
    pub period: u64,
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    /// As the agent's PID namespace numbers it, like `tid`.
    pub pid: u32,
    pub tid: u32,
    /// See [`Thread::image`](crate::walk::Thread::image).
    pub image: u64,
    /// The key of a text with the names of its cgroup v2 and those above, each ending in a zero byte.
    pub cgroup: u64,
    /// A hash that differs between tasks that are apart in any cgroup hierarchy, v1 included.
    pub membership: u64,
    /// Its key in the `VERDICTS` map, if there are rules.
    pub identity: u64,
    /// See [`Thread::pointer`](crate::walk::Thread::pointer).
    pub thread_pointer: u64,
    pub user_stack: StackId,
    pub kernel_stack: StackId,
    pub process_name: [u8; 16],
    pub thread_name: [u8; 16],
}

/// The scheduler's accounts of a thread, at one scan. Times are in nanoseconds. A [`Sample`]
/// follows, unless the thread is running or `unchanged`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SchedulerSnapshot {
    pub tag: u32,
    pub tid: u32,
    /// One of [`state`].
    pub state: u32,
    /// Not zero if the thread has not run since its last sample.
    pub unchanged: u32,
    /// The same for all threads of one scan.
    pub scan: u64,
    pub time: u64,
    pub born: u64,
    /// How long it has run, and how long it has waited for a CPU.
    pub ran: u64,
    pub queued: u64,
    /// How often it has gone to sleep.
    pub sleeps: u64,
}

#[doc(hidden)]
pub use self::SchedulerSnapshot as Glimpse;

/// Followed by the stack's words: frames for a user stack, addresses for a kernel stack.
/// A stack is sent once in each [epoch](crate::kernel::Control::epoch), or a few times.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct StackHeader {
    pub tag: u32,
    /// A [`Stop`](crate::stop::Stop).
    pub stop: u32,
    pub id: StackId,
}

/// A walk for the agent to finish. [`StackPage`]s follow, then the sample, all with this `slot`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Handover {
    pub tag: u32,
    pub slot: u32,
    /// The file that the kernel does not know.
    pub file: FileKey,
    pub walk: Walk,
    /// Where the walk started, for one that is [worth repeating](Walk::is_worth_repeating).
    pub leaf: Cursor,
}

/// Followed by bytes that a runtime's step has [described](crate::walk::Process::describe).
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TextHeader {
    pub tag: u32,
    pub unused: u32,
    pub key: u64,
}

pub const MAX_TEXT_BYTES: usize = 32 << 10;

/// A stack is copied in pieces of this size.
pub const PAGE_BYTES: usize = crate::arch::MIN_PAGE_BYTES as usize;
/// The most stack that goes with a handover.
pub const MAX_COPY_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct StackPage {
    pub tag: u32,
    pub slot: u32,
    pub address: u64,
    /// How much of `bytes` was copied.
    pub length: u64,
    pub bytes: [u8; PAGE_BYTES],
}
