//! V8's builtins on x86-64.

pub(super) const RELATIVE_RELOCATION: u32 = object::elf::R_X86_64_RELATIVE;
/// `int3`. At least one follows each builtin.
pub(super) const PADDING: u8 = 0xcc;
/// The length of `DeoptimizationEntry_Eager`, by which the table of builtins is found.
pub(super) const FIRST_BUILTIN_BYTES: u32 = 0x3f8;

/// How the interpreter's entry starts, if pointers are whole and a function has its
/// `SharedFunctionInfo` at this offset: `mov r11, [rdi + offset - 1]`.
pub(super) fn interpreter_start(function_shared: u16) -> [u8; 4] {
    [0x4c, 0x8b, 0x5f, (function_shared - 1) as u8]
}
