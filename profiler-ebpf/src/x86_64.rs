//! The entry points for page faults on x86-64.

use core::ffi::c_void;

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use profiler_unwind::arch::FaultCause;

use crate::{faults, maps};

/// For each of [`FAULT_TRACEPOINTS`](profiler_unwind::arch::FAULT_TRACEPOINTS).
#[raw_tracepoint]
pub fn on_fault(context: RawTracePointContext) -> u32 {
    // SAFETY: the call is the last thing that this program does.
    unsafe { maps::FAULT_WALKER.tail_call(&context, 0) };
    0
}

/// Takes a sample of a page fault, if it is one of those chosen.
#[unsafe(no_mangle)]
pub extern "C" fn sample_fault(context: *mut c_void) -> u32 {
    let context = RawTracePointContext::new(context);
    let _ = faults::notice(context.arg(0), FaultCause(context.arg(2)));
    0
}
