//! Loops whose body the verifier checks once, whatever their length.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_loop;

/// Calls `body` with 0, 1, 2... up to `times` times, until it returns `None`.
///
/// Keep what changes between rounds in a map value. The verifier follows changes on the stack
/// round by round, and kernels before 6.7 wrongly assume that there is only one.
#[inline(always)]
pub fn repeat<F: FnMut(u32) -> Option<()>>(times: u32, mut body: F) {
    extern "C" fn round<F: FnMut(u32) -> Option<()>>(index: u64, body: *mut F) -> i64 {
        // SAFETY: `body` is the closure below, which outlives the loop.
        match unsafe { (*body)(index as u32) } {
            Some(()) => 0,
            None => 1,
        }
    }
    // SAFETY: `round` has the signature that the helper asks for.
    unsafe { bpf_loop(times, round::<F> as *mut c_void, (&raw mut body).cast(), 0) };
}
