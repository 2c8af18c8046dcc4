//! The entry points for page faults on arm64.

use core::ffi::c_void;

use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use profiler_unwind::arch::{FaultCause, TrapRegisters};

use crate::{faults, maps, register};

/// For the software event `page-faults`.
#[perf_event]
pub fn on_fault(context: PerfEventContext) -> u32 {
    // SAFETY: the call is the last thing that this program does.
    unsafe { maps::FAULT_WALKER.tail_call(&context, 0) };
    0
}

/// Takes a sample of a page fault, if it is one of those chosen.
#[unsafe(no_mangle)]
pub extern "C" fn sample_fault(context: *mut c_void) -> u32 {
    let context = PerfEventContext::new(context.cast());
    let cause = FaultCause {
        mode: register::<{ TrapRegisters::MODE }>(&context),
        pc: register::<{ TrapRegisters::PC }>(&context),
    };
    // SAFETY: the context is the event's. The top byte of an address may hold a tag.
    let address = unsafe { (*context.ctx).addr } << 8 >> 8;
    let _ = faults::notice(address, cause);
    0
}
