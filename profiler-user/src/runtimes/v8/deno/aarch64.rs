//! V8's builtins on arm64.

pub(super) const RELATIVE_RELOCATION: u32 = object::elf::R_AARCH64_RELATIVE;
/// At least one follows each builtin.
pub(super) const PADDING: u8 = 0xcc;
/// The length of `DeoptimizationEntry_Eager`, by which the table of builtins is found.
pub(super) const FIRST_BUILTIN_BYTES: u32 = 0x324;

/// How the interpreter's entry starts, if pointers are whole and a function has its
/// `SharedFunctionInfo` at this offset: `bti c; ldur x5, [x1, #offset - 1]`.
pub(super) fn interpreter_start(function_shared: u16) -> [u8; 8] {
    let load = 0xf840_0025 | (u64::from(function_shared) - 1) << 12;
    (load << 32 | 0xd503_245f).to_le_bytes()
}
