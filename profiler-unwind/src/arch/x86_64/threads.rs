//! Where a thread's own data lies. Its control block is at the thread pointer, and the
//! thread-locals of the files that were loaded at the start lie below that.

use super::Register;
use crate::memory::Memory;
use crate::thread_local::CLibrary;

/// As `struct.member.member`.
pub const THREAD_POINTER_FIELD: &str = "task_struct.thread.fsbase";

/// Go keeps the current goroutine in a thread-local, so no register is needed to find it.
pub const GOROUTINE: Option<Register> = None;

/// `struct pthread`: `header.dtv` and `specific`.
pub const GLIBC: CLibrary = CLibrary {
    vector_at: 8,
    vector_entry_bytes: 16,
    vector_length_at: -16,
    keys_at: 0x510,
    key_count: 1024,
    key_block_bits: 5,
    key_entry_bytes: 16,
    key_value_at: 8,
};

/// `struct pthread`, from musl 1.2.2: `dtv` and `tsd`.
pub const MUSL: CLibrary = CLibrary {
    vector_at: 8,
    vector_entry_bytes: 8,
    vector_length_at: 0,
    keys_at: 0x80,
    key_count: 128,
    key_block_bits: 7,
    key_entry_bytes: 8,
    key_value_at: 0,
};

/// What `pthread_self` returns. It tops the stack of any thread but the first.
#[inline(always)]
pub const fn control_block(thread_pointer: u64) -> u64 {
    thread_pointer
}

/// Where the pointers to a thread's blocks of keys lie.
#[inline(always)]
pub fn key_blocks(thread_pointer: u64, keys_at: u16, _: &impl Memory) -> Option<u64> {
    Some(thread_pointer.wrapping_add(keys_at.into()))
}

/// Whether `pthread_self` returns `address` in the thread with this pointer.
#[inline(always)]
pub const fn is_control_block(address: u64, thread_pointer: u64) -> bool {
    address == thread_pointer
}

/// Whether the argument of a TLS descriptor is a distance from the thread pointer.
#[inline(always)]
pub const fn is_static_descriptor(argument: u64) -> bool {
    (argument as i64) < 0
}

/// From the thread pointer to the thread-locals of a program, given its `PT_TLS` segment.
pub const fn distance_in_program(address: u64, size: u64, alignment: u64) -> u64 {
    let padding = address.wrapping_add(size).wrapping_neg() & alignment.saturating_sub(1);
    size.wrapping_add(padding).wrapping_neg()
}
