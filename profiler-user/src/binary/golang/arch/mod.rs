//! What depends on the instruction set.

#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "x86_64")]
pub use x86_64::{Code, RELATIVE_RELOCATION};
