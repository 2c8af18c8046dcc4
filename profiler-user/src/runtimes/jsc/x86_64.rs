//! JavaScriptCore's machine code on x86-64.

use std::ops::Range;

use memchr::memmem;

/// `push rbp; mov rbp, rsp; mov rsi, [rbp + 16]; mov rax, [rsi + N]` starts the interpreter.
pub(super) const PROLOGUE: &[u8] = b"\x55\x48\x89\xe5\x48\x8b\x75\x10\x48\x8b\x46";
/// `mov r13, [rsi + N]`
const LOADS_INSTRUCTIONS: &[u8] = b"\x4c\x8b\x6e";
const MAX_PROLOGUE_BYTES: usize = 128;
/// `movzx eax, byte [r13 + r8]` ends each bytecode.
const DISPATCH: &[u8] = b"\x43\x0f\xb6\x44\x05\x00";
const MAX_BYTECODE_BYTES: usize = 32 << 10;
const MIN_DISPATCHES: usize = 500;
const PADDING: &[u8] = b"\xcc\xcc\xcc\xcc";
/// After a call: `mov rdx, [rbp + 16]; mov edx, [rdx + 20]`, and soon `mov r8d, [rbp + 36]`.
const RESUMES: [&[u8]; 2] = [b"\x48\x8b\x55\x10\x8b\x52\x14", b"\x44\x8b\x45\x24"];
const MAX_RESUMING_BYTES: usize = 32;

/// What the code of the interpreter says about itself. Offsets count from its start.
pub(super) struct Interpreter {
    pub size: usize,
    pub resuming: Vec<Range<usize>>,
    /// Of a `CodeBlock`'s unlinked code, and of its instructions.
    pub members: [u8; 2],
}

impl Interpreter {
    /// `code` starts with [`PROLOGUE`].
    pub fn read(code: &[u8]) -> Option<Self> {
        let prologue = code.get(..MAX_PROLOGUE_BYTES)?;
        let load = memmem::find(prologue, LOADS_INSTRUCTIONS)? + LOADS_INSTRUCTIONS.len();
        let mut last = 0;
        let near = memmem::find_iter(code, DISPATCH)
            .take_while(|&at| at - std::mem::replace(&mut last, at) < MAX_BYTECODE_BYTES);
        let last = *Vec::from_iter(near).get(MIN_DISPATCHES..)?.last()?;
        let size = last + memmem::find(&code[last..], PADDING)?;
        let resuming = memmem::find_iter(&code[..size], RESUMES[0]).filter_map(|start| {
            let load = memmem::find(code.get(start..start + MAX_RESUMING_BYTES)?, RESUMES[1])?;
            Some(start..start + load + RESUMES[1].len())
        });
        Some(Self {
            size,
            resuming: resuming.collect(),
            members: [prologue[PROLOGUE.len()], *code.get(load)?],
        })
    }
}

/// The call site that an instruction stores: `mov dword [rbp + 36], N`.
pub(super) fn stored_site(instruction: &[u8]) -> Option<u32> {
    let site = instruction.strip_prefix(b"\xc7\x45\x24")?;
    site.try_into().ok().map(u32::from_le_bytes)
}

/// In a release with streams, each exit is one call.
pub(super) const EXIT_BYTES: u64 = 5;
