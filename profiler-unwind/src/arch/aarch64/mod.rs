//! arm64: its registers, and the rules that recover a caller's.

mod calls;
mod cursor;
mod faults;
mod registers;
mod rule;
mod syscalls;
mod threads;

pub use calls::{FiberStart, target_of_direct_call};
pub(crate) use calls::{follows_call, is_call, target_of_call};
pub use cursor::{Arrival, Cursor};
pub use faults::{FAULT_TRACEPOINTS, FaultCause};
pub use registers::TrapRegisters;
pub use rule::{Cfa, Followed, Kept, Register, Return, Rule, Saved};
pub(crate) use syscalls::is_thread_id;
pub use threads::{
    GLIBC, GOROUTINE, MUSL, THREAD_POINTER_FIELD, control_block, distance_in_program,
    is_control_block, is_static_descriptor, key_blocks,
};

/// Below the stack pointer, this many bytes are still the function's. Go keeps its caller's frame
/// pointer there.
pub const RED_ZONE: u64 = 16;
/// A process gets no higher address unless it asks for one. Some kernels give fewer bits.
pub const USER_ADDRESS_BITS: u32 = 48;
/// The smallest page that a kernel may use. An aligned piece of this size is readable whole or not at all.
pub const MIN_PAGE_BYTES: u64 = 4096;
/// The largest, to which files that are made for any kernel are aligned.
pub const MAX_PAGE_BYTES: u64 = 64 << 10;
/// What a frame pointer points to: the caller's frame pointer, and then the return address.
pub const FRAME_RECORD_BYTES: u64 = 16;
pub const RETURN_ADDRESS_IN_RECORD: u64 = 8;
/// The words of a `pthread_mutex_t`.
pub const MUTEX_WORDS: usize = 6;
/// The `Machine` of the precompiled .NET images that get a table.
pub const PRECOMPILED_MACHINE: Option<u16> = None;
/// At the bottom of a frame and at its top, this much may hold the caller's registers.
pub const SAVED_BYTES: [u64; 2] = [96, 96];
