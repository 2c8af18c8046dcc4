//! V8's builtins on arm64.

pub(super) const RELATIVE_RELOCATION: u32 = object::elf::R_AARCH64_RELATIVE;
/// At least one follows each builtin.
pub(super) const PADDING: u8 = 0xcc;

/// How the interpreter's entry starts, if pointers are whole and a function has its
/// `SharedFunctionInfo` at this offset: `ldur x5, [x1, #offset - 1]`.
pub(super) fn interpreter_start(function_shared: u16) -> [u8; 4] {
    (0xf840_0025 | (u32::from(function_shared) - 1) << 12).to_le_bytes()
}
