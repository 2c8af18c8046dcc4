//! Where a thread's own data lies. The thread-locals of the files that were loaded at the start lie
//! above the thread pointer, and its control block lies below, by a size that the C library chooses.

use super::Register;
use crate::memory::Memory;
use crate::thread_local::CLibrary;

/// As `struct.member.member`. The kernel updates it only when the thread leaves a CPU.
pub const THREAD_POINTER_FIELD: &str = "task_struct.thread.uw.tp_value";

/// Go keeps the current goroutine here, and in a thread-local only if the program has C in it.
pub const GOROUTINE: Option<Register> = Some(Register(28));

/// No `struct pthread` is larger. One thread's is followed by more than this of thread-locals.
const MAX_CONTROL_BLOCK_BYTES: u64 = 0x900;
/// Two words lie between the thread pointer and the first thread-local.
const HEADER_BYTES: u64 = 16;

/// `tcbhead_t.dtv`, and the nearest place for `specific`: see [`key_blocks`].
pub const GLIBC: CLibrary = CLibrary {
    vector_at: 0,
    vector_entry_bytes: 16,
    vector_length_at: -16,
    keys_at: 0x3e0,
    key_count: 1024,
    key_block_bits: 5,
    key_entry_bytes: 16,
    key_value_at: 8,
};

/// `dtv` ends its `struct pthread`. Its keys are not read.
pub const MUSL: CLibrary = CLibrary {
    vector_at: -8,
    vector_entry_bytes: 8,
    vector_length_at: 0,
    key_count: 0,
    ..GLIBC
};

/// The end of what `pthread_self` points to. It tops the stack of any thread but the first.
#[inline(always)]
pub const fn control_block(thread_pointer: u64) -> u64 {
    thread_pointer
}

/// Where the pointers to a thread's blocks of keys lie. That changes with each release of glibc, but
/// the first always points to the block just before it.
#[inline(always)]
pub fn key_blocks(thread_pointer: u64, keys_at: u16, memory: &impl Memory) -> Option<u64> {
    const BLOCK_BYTES: u64 = 512;
    let nearest = thread_pointer.wrapping_sub(keys_at.into());
    let mut places = (0..16).map(|index| nearest.wrapping_sub(16 * index));
    places.find(|&at| memory.read(at) == Some(at.wrapping_sub(BLOCK_BYTES)))
}

/// Whether `pthread_self` returns `address` in the thread with this pointer.
#[inline(always)]
pub const fn is_control_block(address: u64, thread_pointer: u64) -> bool {
    thread_pointer.wrapping_sub(address).wrapping_sub(1) < MAX_CONTROL_BLOCK_BYTES
}

/// Whether the argument of a TLS descriptor is a distance from the thread pointer. If not, it
/// points into the heap, which lies above the lowest place for a program.
#[inline(always)]
pub const fn is_static_descriptor(argument: u64) -> bool {
    argument < 4 << 20
}

/// From the thread pointer to the thread-locals of a program, given its `PT_TLS` segment.
pub const fn distance_in_program(address: u64, _size: u64, alignment: u64) -> u64 {
    HEADER_BYTES + (address.wrapping_sub(HEADER_BYTES) & alignment.saturating_sub(1))
}
