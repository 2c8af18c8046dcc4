//! JavaScriptCore's machine code on arm64.

use crate::binary::aarch64::{BYTES, FP, Instruction, LINK, Op, ZERO, decode};

/// `stp x29, x30, [sp, #-16]!; mov x29, sp; ldr x1, [x29, #16]` starts the interpreter.
pub(super) const PROLOGUE: &[u8] = b"\xfd\x7b\xbf\xa9\xfd\x03\x00\x91\xa1\x0b\x40\xf9";
/// `ldrb w0, [x26, x4]` ends each bytecode, or else `add x13, x26, x4; ldrb w0, [x13]`.
pub(super) const DISPATCHES: &[&[u8]] = &[b"\x40\x6b\x64\x38", b"\x4d\x03\x04\x8b\xa0\x01\x40\x39"];
/// `add x13, x26, x4; ldrb w0, [x13, #1]` starts the prefix of a wide one.
pub(super) const PREFIX: &[u8] = b"\x4d\x03\x04\x8b\xa0\x05\x40\x39";
/// After a call: `ldr x2, [x29, #16]; ldr w2, [x2, #20]`, and soon `ldr w4, [x29, #36]`.
pub(super) const RESUMES: [&[u8]; 2] = [b"\xa2\x0b\x40\xf9\x42\x14\x40\xb9", b"\xa4\x27\x40\xb9"];
/// In a release with streams, each exit is one call.
pub(super) const EXIT_BYTES: u64 = BYTES;
/// From the label of a jump to its end.
pub(super) const JUMP_END: u64 = BYTES;

/// From the instruction that sets a call site's register to the one that stores it.
const MAX_SITE_DISTANCE: usize = 8;
const MAX_REST_BYTES: usize = 32 << 10;

/// The offsets from which the prologue loads a block's unlinked code, and its instructions.
pub(super) fn members(prologue: &[u8]) -> Option<[u8; 2]> {
    let code = decode(prologue, 0);
    let offset = |register| {
        let of_block = code
            .iter()
            .filter_map(Instruction::load)
            .filter(|it| it.base == 1);
        let (_, offset) = of_block
            .flat_map(|it| it.places())
            .find(|it| it.0 == register)?;
        u8::try_from(offset).ok()
    };
    Some([offset(0)?, offset(26)?])
}

/// From its last dispatch to the last jump or trap before a function saves its return address.
pub(super) fn rest_of_interpreter(code: &[u8]) -> Option<usize> {
    let saves = |step: &&Instruction| {
        step.store()
            .is_some_and(|it| it.registers.contains(&Some(LINK)))
    };
    let code = decode(&code[..code.len().min(MAX_REST_BYTES)], 0);
    let ends = (code.iter().take_while(|step| !saves(step))).filter(|step| step.is_last());
    Some(ends.last()?.next_ip() as usize)
}

/// The call site that the code stores from `start` to its end: `mov w16, #N; stur w16, [x29, #36]`.
pub(super) fn stored_site(code: &[u8], start: usize) -> Option<u32> {
    let (before, last) = code.split_at_checked(start)?;
    let store = Instruction::decode(last.first_chunk()?, 0).store()?;
    let (register, offset) = store.places().next()?;
    ((store.base, offset, store.bytes) == (FP, 36, 4)).then_some(())?;
    if register == ZERO {
        return Some(0);
    }
    let earlier = before.as_rchunks().1.iter().rev().take(MAX_SITE_DISTANCE);
    let earlier = earlier.map(|bytes| Instruction::decode(bytes, 0));
    match earlier
        .take_while(Instruction::is_plain)
        .find(|it| it.writes(register))?
        .op
    {
        Op::Constant { value, .. } => value.try_into().ok(),
        _ => None,
    }
}
