//! How a step gets at user memory.

use core::ffi::c_void;
use core::marker::PhantomData;

use profiler_unwind::opaque;

use crate::kernel::fetch;
use crate::memory::{CurrentTask, StackLine, Subject};
use crate::texts::TextBuffer;

/// [`TextBuffer::describe`] as a global function, since runtimes call it in many places.
///
/// # Safety
/// `buffer` is null, or the caller's to lend.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn describe_live(
    buffer: *mut TextBuffer,
    key: u64,
    address: u64,
    length: u64,
) -> i32 {
    // SAFETY: see above.
    if let Some(buffer) = unsafe { buffer.as_mut() } {
        buffer.describe(CurrentTask, key, address, length);
    }
    opaque(0) as i32
}

/// # Safety
/// [`Self::copy`] fills its place whenever it returns 0.
pub unsafe trait Reader {
    /// See [`Subject::copy`].
    ///
    /// # Safety
    /// `out` must have room for `size` bytes.
    unsafe fn copy(&self, out: *mut c_void, size: u32, address: u64) -> i64;

    /// See [`Memory::read_stack`](profiler_unwind::memory::Memory::read_stack).
    #[inline(always)]
    fn read_stack(&self, address: u64) -> Option<u64> {
        // SAFETY: the reader fills the place that it is given, or says that it has not.
        unsafe { fetch(|out, size| self.copy(out, size, address)) }
    }

    fn describe(&self, key: u64, address: u64, length: u64);

    /// Whether this step's conclusions are void, since it is going to be taken again.
    #[inline(always)]
    fn will_be_undone(&self) -> bool {
        false
    }
}

/// Reads the running task directly.
pub struct Live<'a>(*mut TextBuffer, *mut StackLine, PhantomData<&'a mut ()>);

impl<'a> Live<'a> {
    #[inline(always)]
    pub fn new(text: &'a mut TextBuffer, line: &'a mut StackLine) -> Self {
        Self(text, line, PhantomData)
    }
}

// SAFETY: `Subject` makes the same promise.
unsafe impl Reader for Live<'_> {
    #[inline(always)]
    unsafe fn copy(&self, out: *mut c_void, size: u32, address: u64) -> i64 {
        // SAFETY: the caller vouches for `out`.
        unsafe { CurrentTask.copy(out, size, address) }
    }

    #[inline(always)]
    fn read_stack(&self, address: u64) -> Option<u64> {
        if !address.is_multiple_of(8) {
            return CurrentTask.read(address);
        }
        // SAFETY: it is borrowed, and no other reference to it outlasts a call.
        unsafe { (*self.1).word(address) }
    }

    #[inline(always)]
    fn describe(&self, key: u64, address: u64, length: u64) {
        // SAFETY: the same.
        unsafe { describe_live(self.0, key, address, length) };
    }
}
