//! The records that kernel and agent share, and the steps that unwind one frame.
//!
//! The same code runs in eBPF, in the agent and in tests, so it never allocates or panics.

#![no_std]

pub mod arch;
pub mod table;

/// Hides a value's origin from the optimiser, which would otherwise drop bounds checks that the
/// verifier needs, or turn masks back into branches.
#[inline(always)]
fn opaque<T>(value: T) -> T {
    core::hint::black_box(value)
}
