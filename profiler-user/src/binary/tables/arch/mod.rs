//! The parts of table building that depend on the instruction set.

#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod own;

pub(super) use own::*;
use profiler_unwind::arch::Register;

fn general(register: gimli::Register) -> Register {
    Register(u8::try_from(register.0).unwrap_or(u8::MAX))
}
