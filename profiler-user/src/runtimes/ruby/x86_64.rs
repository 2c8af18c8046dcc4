//! What a stripped Ruby says only through its machine code. Addresses are those of link time.

use std::ops::Range;

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};
use profiler_unwind::thread_local::ThreadLocal;

use super::text::{C_FRAME_FLAGS, INVOKER_AT, MAX_CANDIDATES, Text};

/// The relocation that starts the GOT's pair for a thread-local, and what reads that pair.
pub(super) const PAIR_SLOT: u32 = object::elf::R_X86_64_DTPMOD64;
pub(super) const BY_PAIR: fn(u64, u64) -> ThreadLocal = ThreadLocal::by_module;

/// `mov [rdi], rsp; mov rsp, [rsi]`
pub(super) const SWITCH: [u8; 6] = [0x48, 0x89, 0x27, 0x48, 0x8b, 0x26];
/// `coroutine_transfer` reaches no further than this from those, either way.
pub(super) const SWITCH_REACH: u64 = 40;

pub(super) fn is_dispatch(step: &Instruction) -> bool {
    step.flow_control() == FlowControl::IndirectBranch
}

pub(super) fn called(step: &Instruction) -> Option<u64> {
    (step.flow_control() == FlowControl::Call).then(|| step.near_branch_target())
}

pub(super) fn jumped_to(step: &Instruction) -> Option<u64> {
    (step.flow_control() == FlowControl::UnconditionalBranch).then(|| step.near_branch_target())
}

fn is_shift(step: &Instruction, mnemonic: Mnemonic, bits: u64) -> bool {
    step.mnemonic() == mnemonic && step.try_immediate(1).ok() == Some(bits)
}

fn loaded_variable(step: &Instruction) -> Option<u64> {
    (step.code() == Code::Mov_r64_rm64 && step.is_ip_rel_memory_operand())
        .then(|| step.ip_rel_memory_address())
}

impl Text {
    /// The instructions that call a C method, in the functions that make a frame for one.
    pub fn method_calls(&self) -> Vec<Range<u64>> {
        let flags = C_FRAME_FLAGS.map(u32::to_le_bytes);
        let places = flags.iter().flat_map(|flags| self.places_of(flags));
        let makers = self.functions_at(places);
        let is_call = |step: &Instruction| {
            (step.code(), step.op0_kind()) == (Code::Call_rm64, OpKind::Memory)
                && step.memory_displacement64() == INVOKER_AT
                && step.memory_base() != Register::RSP
        };
        let steps = makers.iter().flat_map(|function| self.decode(function));
        let calls = steps.filter(is_call).take(MAX_CANDIDATES);
        calls.map(|step| step.ip()..step.next_ip()).collect()
    }

    /// The GOT's pair for the first thread-local that a function uses, in the general dynamic model.
    pub fn thread_local(&self, function: &Range<u64>) -> Option<u64> {
        let is_argument = |step: &Instruction| {
            (step.code(), step.op0_register()) == (Code::Lea_r64_m, Register::RDI)
        };
        let step = self.decode(function).into_iter().find(is_argument)?;
        // That model pads the instruction with a prefix.
        (step.is_ip_rel_memory_operand() && step.len() == 8).then(|| step.ip_rel_memory_address())
    }

    /// The variable that is loaded where a serial number is divided into chunks of 512.
    pub fn chunks(&self, function: &Range<u64>) -> Option<u64> {
        let code = self.decode(function);
        let shift = code.iter().position(|it| is_shift(it, Mnemonic::Shr, 9))?;
        let near = &code[shift.saturating_sub(3)..];
        near.iter().take(6).find_map(loaded_variable)
    }

    /// The first variable that a function passes as a second argument.
    pub fn second_argument(&self, function: &Range<u64>) -> Option<u64> {
        (self.decode(function).iter())
            .filter(|step| step.op0_register() == Register::RSI)
            .find_map(loaded_variable)
    }

    /// The offset of `rb_vm_t.shape_list`, from `rb_shape_get_shape_by_id`, if shapes take 32 bytes.
    pub fn shapes(&self, by_id: &Range<u64>) -> Option<u64> {
        let code = self.decode(by_id);
        code.iter().find(|it| is_shift(it, Mnemonic::Shl, 5))?;
        let is_add =
            |it: &&Instruction| (it.code(), it.op1_kind()) == (Code::Add_r64_rm64, OpKind::Memory);
        code.iter()
            .find(is_add)
            .map(Instruction::memory_displacement64)
    }

    /// Whether a function loads a member at this offset.
    pub fn loads_member(&self, function: &Range<u64>, offset: u64) -> bool {
        self.decode(function).iter().any(|step| {
            (step.code(), step.op1_kind()) == (Code::Mov_r64_rm64, OpKind::Memory)
                && step.memory_displacement64() == offset
        })
    }
}
