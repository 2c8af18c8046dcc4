//! The user memory and registers of the task that is being sampled.

use core::ffi::c_void;

use aya_ebpf::bindings::task_struct;
use aya_ebpf::helpers::generated::{
    bpf_copy_from_user_task, bpf_get_current_task_btf, bpf_probe_read_user, bpf_task_pt_regs,
};

use bytemuck::Pod;
use profiler_unwind::memory::Memory;
use profiler_unwind::opaque;

use crate::kernel::{Pointer, Typed, fetch};
use crate::task::Task;

/// A task whose memory can be read.
///
/// # Safety
/// [`Self::copy`] and [`Self::typed`] do what they say.
pub unsafe trait Subject: Copy {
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

    #[inline(always)]
    fn read<T: Pod>(self, address: u64) -> Option<T> {
        // SAFETY: `copy` fills the place that it is given, or says that it has not.
        unsafe { fetch(|out, size| self.copy(out, size, address)) }
    }

    /// False if the task has run since it had left a CPU `switches` times, so that a walk proves nothing.
    #[inline(always)]
    fn has_kept_still(self, _switches: u64) -> bool {
        true
    }

    /// A live task's pointer, whose type the verifier knows.
    fn typed(self) -> *mut task_struct;

    #[inline(always)]
    fn task(self) -> Task {
        // SAFETY: the trait promises it.
        Task(unsafe { Typed::new(self.typed().cast()) })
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

// SAFETY: both are the helpers for the current task.
unsafe impl Subject for CurrentTask {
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
}

const LINE_WORDS: usize = 32;

/// The aligned piece of the running task's stack that was read last. It holds several frames' return
/// addresses, and takes no longer to read than one.
#[repr(C)]
pub struct StackLine {
    address: u64,
    words: [u64; LINE_WORDS],
}

impl StackLine {
    const BYTES: u64 = 8 * LINE_WORDS as u64;

    #[inline(always)]
    pub fn clear(&mut self) {
        self.address = 1;
    }

    /// `address` is a multiple of eight.
    #[inline(always)]
    pub fn word(&mut self, address: u64) -> Option<u64> {
        let start = address & !(Self::BYTES - 1);
        if self.address != start {
            self.clear();
            CurrentTask
                .read_bytes(start, bytemuck::bytes_of_mut(&mut self.words))
                .then_some(())?;
            self.address = start;
        }
        Some(self.words[opaque(address as usize / 8) % LINE_WORDS])
    }
}

/// A task that is not running, read from a program that may sleep.
#[derive(Clone, Copy)]
pub struct OffCpuTask(*mut task_struct);

impl OffCpuTask {
    /// # Safety
    /// The task iterator has given the pointer to this run of the program, and it is not null.
    #[inline(always)]
    pub unsafe fn new(task: *mut task_struct) -> Self {
        Self(task)
    }
}

// SAFETY: the constructor's caller has vouched for the pointer.
unsafe impl Subject for OffCpuTask {
    #[inline(always)]
    unsafe fn copy(self, out: *mut c_void, size: u32, address: u64) -> i64 {
        // SAFETY: the caller vouches for `out`, and the iterator holds the task.
        unsafe { bpf_copy_from_user_task(out, size, address as _, self.0, 0) }
    }

    #[inline(always)]
    fn has_kept_still(self, switches: u64) -> bool {
        // In this order, a run that starts or ends between the two reads is seen by one of them.
        !self.task().is_on_cpu() && self.task().switches() == Some(switches)
    }

    #[inline(always)]
    fn typed(self) -> *mut task_struct {
        self.0
    }
}

/// A subject as the unwind steps' [`Memory`].
pub struct UserMemory<S>(pub S);

impl<S: Subject> Memory for UserMemory<S> {
    #[inline(always)]
    fn read_bytes(&self, address: u64, out: &mut [u8]) -> bool {
        self.0.read_bytes(address, out)
    }
}
