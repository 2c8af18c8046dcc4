//! The user memory and registers of the task that is being sampled.

use core::ffi::c_void;

use aya_ebpf::bindings::task_struct;
use aya_ebpf::helpers::generated::{
    bpf_get_current_task_btf, bpf_probe_read_user, bpf_task_pt_regs,
};

use crate::kernel::Pointer;
use crate::task::Task;

/// A task whose memory can be read.
pub trait Subject: Copy {
    /// Returns 0 if it has copied `size` bytes from the task's `address` to `out`.
    ///
    /// # Safety
    /// `out` must have room for them.
    unsafe fn copy(self, out: *mut c_void, size: u32, address: u64) -> i64;

    #[inline(always)]
    fn read_bytes(self, address: u64, out: &mut [u8]) -> bool {
        // SAFETY: the size is the slice's own.
        unsafe { self.copy(out.as_mut_ptr().cast(), out.len() as u32, address) == 0 }
    }

    /// A pointer whose type the verifier knows.
    fn typed(self) -> *mut task_struct;

    #[inline(always)]
    fn task(self) -> Task {
        Task(Pointer(self.typed() as u64))
    }

    /// The registers with which the task last left user space.
    #[inline(always)]
    fn user_registers(self) -> Pointer {
        // SAFETY: the pointer is a live task's.
        Pointer(unsafe { bpf_task_pt_regs(self.typed()) } as u64)
    }
}

/// The task that the program interrupted. Pages that are not resident cannot be read.
#[derive(Clone, Copy)]
pub struct CurrentTask;

impl Subject for CurrentTask {
    #[inline(always)]
    unsafe fn copy(self, out: *mut c_void, size: u32, address: u64) -> i64 {
        // SAFETY: the caller vouches for `out`.
        unsafe { bpf_probe_read_user(out, size, address as _) }
    }

    #[inline(always)]
    fn typed(self) -> *mut task_struct {
        // SAFETY: the helper has no preconditions.
        unsafe { bpf_get_current_task_btf() }
    }

    #[inline(always)]
    fn task(self) -> Task {
        Task::current()
    }
}
