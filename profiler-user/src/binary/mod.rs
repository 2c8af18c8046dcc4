//! What an executable file says: how to unwind its code, and what that code is called.

#[cfg(target_arch = "aarch64")]
pub(crate) mod aarch64;
pub(crate) mod dotnet;
pub(crate) mod elf;
pub mod golang;
pub(crate) mod source;
mod symbol;
pub mod symbols;
pub mod tables;
