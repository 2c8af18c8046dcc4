//! Everything that depends on the instruction set. Other modules name no register but
//! [`Register::SP`] and [`Register::FP`], no page size and no address width.

#[cfg(any(target_arch = "aarch64", bpf_target_arch = "aarch64"))]
mod aarch64;
#[cfg(any(target_arch = "x86_64", bpf_target_arch = "x86_64"))]
mod x86_64;

#[cfg(any(target_arch = "aarch64", bpf_target_arch = "aarch64"))]
pub use aarch64::*;
#[cfg(any(target_arch = "x86_64", bpf_target_arch = "x86_64"))]
pub use x86_64::*;
