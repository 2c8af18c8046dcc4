//! What a stripped Ruby says only through its machine code. Addresses are those of link time.

use std::ops::Range;

use profiler_unwind::thread_local::ThreadLocal;

use super::text::{C_FRAME_FLAGS, INVOKER_AT, MAX_CANDIDATES, Text};
use crate::binary::aarch64::{self, Instruction, Op, Opcode};

/// The relocation of the GOT's pair for a thread-local, and what reads that pair.
pub(super) const PAIR_SLOT: u32 = object::elf::R_AARCH64_TLSDESC;
pub(super) const BY_PAIR: fn(u64, u64) -> ThreadLocal = ThreadLocal::by_descriptor;

/// `mov x2, sp; str x2, [x0]`
pub(super) const SWITCH: [u8; 8] = [0xe2, 0x03, 0x00, 0x91, 0x02, 0x00, 0x00, 0xf9];
/// `coroutine_transfer` reaches no further than this from those, either way.
pub(super) const SWITCH_REACH: u64 = 80;

pub(super) fn is_dispatch(step: &Instruction) -> bool {
    matches!(step.op, Op::JumpBy(_))
}

pub(super) fn called(step: &Instruction) -> Option<u64> {
    step.callee().filter(|_| step.is_call())
}

pub(super) fn jumped_to(step: &Instruction) -> Option<u64> {
    step.callee().filter(|_| !step.is_call())
}

/// `lsr` and `lsl` are forms of `ubfm`, whose first number is how far it rotates right.
fn rotates_right(step: &Instruction, bits: u64) -> bool {
    step.opcode() == Opcode::UBFM && step.constant(2) == Some(bits)
}

impl Text {
    /// The instructions that call a C method, in the functions that make a frame for one.
    pub fn method_calls(&self) -> Vec<Range<u64>> {
        // The flags take two instructions. The second is `movk xN, #0x5555, lsl #16`.
        let upper = C_FRAME_FLAGS[0] >> 16;
        let words = (0..).zip(
            self.bytes
                .as_chunks()
                .0
                .iter()
                .map(|it| u32::from_le_bytes(*it)),
        );
        let places = words.filter(|(_, code)| code & 0x7fff_ffe0 == 0x72a0_0000 | upper << 5);
        let places = places.map(|(index, _)| self.start.wrapping_add(index * aarch64::BYTES));
        let calls = self.functions_at(places).into_iter().flat_map(|function| {
            let code = self.decode(&function);
            let is_flags = |step: &Instruction| {
                matches!(step.op, Op::Constant { value, .. } if C_FRAME_FLAGS.iter().any(|it| u64::from(it & 0xffff) == value))
            };
            let is_call = |&index: &usize| {
                let Op::CallBy(register) = code[index].op else {
                    return false;
                };
                let setter = code[..index].iter().rfind(|step| step.writes(register));
                // The compiler may count from the part of the definition that follows its first word.
                let load = setter.and_then(Instruction::load);
                [INVOKER_AT, INVOKER_AT - 8].iter().any(|&at| load.and_then(|it| it.member(at)) == Some(register))
            };
            let calls = (0..code.len()).filter(is_call).filter(|_| code.iter().any(is_flags));
            Vec::from_iter(calls.map(|index| code[index].ip()..code[index].next_ip()))
        });
        calls.take(MAX_CANDIDATES).collect()
    }

    /// The GOT's pair for the first thread-local that a function uses: `add x0, x0, #pair; blr x2`.
    pub fn thread_local(&self, function: &Range<u64>) -> Option<u64> {
        let code = self.decode(function);
        let is_called = |index: usize| {
            code.get(index + 1)
                .is_some_and(|it| matches!(it.op, Op::CallBy(_)))
        };
        Some(
            aarch64::taken(&code)
                .find(|it| it.register == 0 && is_called(it.index))?
                .address,
        )
    }

    /// The variable that is loaded where a serial number is divided into chunks of 512.
    pub fn chunks(&self, function: &Range<u64>) -> Option<u64> {
        let code = self.decode(function);
        let shift = code.iter().position(|it| rotates_right(it, 9))?;
        let near = aarch64::loaded(&code, 8).filter(|it| it.index.abs_diff(shift) <= 4);
        Some(near.min_by_key(|it| it.index.abs_diff(shift))?.address)
    }

    /// The first variable that a function passes as a second argument.
    pub fn second_argument(&self, function: &Range<u64>) -> Option<u64> {
        let code = self.decode(function);
        let is_passed = |index: usize| {
            code[index + 1..]
                .iter()
                .find(|it| it.writes(1))
                .is_some_and(Instruction::is_call)
        };
        Some(
            aarch64::loaded(&code, 8)
                .find(|it| it.register == 1 && is_passed(it.index))?
                .address,
        )
    }

    /// The offset of `rb_vm_t.shape_list`, from `rb_shape_get_shape_by_id`, if shapes take 32 bytes.
    pub fn shapes(&self, by_id: &Range<u64>) -> Option<u64> {
        let code = self.decode(by_id);
        code.iter().find(|it| rotates_right(it, 64 - 5))?;
        code.iter()
            .rev()
            .find_map(|step| step.load()?.offset?.try_into().ok())
    }

    /// Whether a function loads a member at this offset.
    pub fn loads_member(&self, function: &Range<u64>, offset: u64) -> bool {
        (self.decode(function).iter())
            .any(|step| step.load().is_some_and(|it| it.member(offset).is_some()))
    }
}
