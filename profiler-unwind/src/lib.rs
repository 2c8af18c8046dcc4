//! The records that kernel and agent share, and the steps that unwind one frame.
//!
//! The same code runs in eBPF, in the agent and in tests, so it never allocates or panics.

#![no_std]
#![cfg_attr(target_arch = "bpf", feature(asm_experimental_arch))]

pub mod arch;
pub mod frame;
pub mod instance;
pub mod kernel;
pub mod memory;
pub mod record;
pub mod registered;
pub mod request;
pub mod resident;
pub mod runtime;
pub mod stop;
pub mod table;
pub mod thread_local;
pub mod wait;
pub mod walk;

/// Hides a value's origin from the optimiser, which would otherwise drop bounds checks that the
/// verifier needs, or turn masks back into branches.
#[inline(always)]
pub fn opaque(value: usize) -> usize {
    #[cfg(target_arch = "bpf")]
    let value = {
        let mut value = value;
        // SAFETY: it changes nothing. Unlike `black_box`, it leaves the value in a register.
        // Without any instruction, the kernel refuses the program for "Invalid line_info".
        unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(nomem, nostack)) };
        value
    };
    value
}

/// `min`, for a size or an index that the verifier must know the bound of.
///
/// The compiler may compare one copy of a value and use another, from the stack. Linux 6.1 does not
/// know that they are the same.
#[inline(always)]
pub fn at_most(value: usize, limit: usize) -> usize {
    #[cfg(not(target_arch = "bpf"))]
    return value.min(limit);
    #[cfg(target_arch = "bpf")]
    // SAFETY: it touches only its own register, and leaves no more than `limit` there.
    unsafe {
        let mut value = value;
        core::arch::asm!(
            "if {0} <= {1} goto +1",
            "{0} = {1}",
            inout(reg) value,
            in(reg) limit,
            options(nomem, nostack),
        );
        core::hint::assert_unchecked(value <= limit);
        value
    }
}

/// Folds a word into a 64-bit hash. For a given `word` it is one-to-one, so nothing cancels.
#[inline(always)]
pub const fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let folded = (product ^ product >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    folded ^ folded >> 29
}
