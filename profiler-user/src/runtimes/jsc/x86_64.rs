//! JavaScriptCore's machine code on x86-64.

use memchr::memmem;

/// `push rbp; mov rbp, rsp; mov rsi, [rbp + 16]; mov rax, [rsi + N]` starts the interpreter.
pub(super) const PROLOGUE: &[u8] = b"\x55\x48\x89\xe5\x48\x8b\x75\x10\x48\x8b\x46";
/// `movzx eax, byte [r13 + r8]` ends each bytecode.
pub(super) const DISPATCHES: &[&[u8]] = &[b"\x43\x0f\xb6\x44\x05\x00"];
/// `movzx eax, byte [r13 + r8 + 1]` starts the prefix of a wide one.
pub(super) const PREFIX: &[u8] = b"\x43\x0f\xb6\x44\x05\x01";
/// After a call: `mov rdx, [rbp + 16]; mov edx, [rdx + 20]`, and soon `mov r8d, [rbp + 36]`.
pub(super) const RESUMES: [&[u8]; 2] = [b"\x48\x8b\x55\x10\x8b\x52\x14", b"\x44\x8b\x45\x24"];
/// In a release with streams, each exit is one call.
pub(super) const EXIT_BYTES: u64 = 5;
/// From the label of a jump to its end.
pub(super) const JUMP_END: u64 = 0;

/// The offsets from which the prologue loads a block's unlinked code, and its instructions.
pub(super) fn members(prologue: &[u8]) -> Option<[u8; 2]> {
    /// `mov r13, [rsi + N]`
    const LOADS_INSTRUCTIONS: &[u8] = b"\x4c\x8b\x6e";
    let load = memmem::find(prologue, LOADS_INSTRUCTIONS)? + LOADS_INSTRUCTIONS.len();
    Some([prologue[PROLOGUE.len()], *prologue.get(load)?])
}

/// From its last dispatch to the padding after it.
pub(super) fn rest_of_interpreter(code: &[u8]) -> Option<usize> {
    memmem::find(code, b"\xcc\xcc\xcc\xcc")
}

/// The call site that the code stores from `start` to its end: `mov dword [rbp + 36], N`.
pub(super) fn stored_site(code: &[u8], start: usize) -> Option<u32> {
    let site = code.get(start..)?.strip_prefix(b"\xc7\x45\x24")?;
    site.try_into().ok().map(u32::from_le_bytes)
}
