//! What has to be read from the interpreter's machine code, because a stripped build says it
//! nowhere else.

use iced_x86::{Code, FlowControl, Instruction, Register as X86};
use profiler_unwind::arch::{Cfa, Register, Rule, Saved};

/// The relocation of the GOT entry through which a library reaches one of its own variables.
pub(super) const ADDRESS_SLOT: u32 = object::elf::R_X86_64_GLOB_DAT;

/// `sapi_globals_struct.sapi_started` in every known version. A `struct stat` comes before it.
pub(super) const SAPI_STARTED_AT: u16 = 436;

fn above_sp(size: u64, rbp: Saved, rbx: Saved) -> Option<Rule> {
    let (base, offset) = (Register::RSP, size.try_into().ok()?);
    Some(Rule::new(Cfa::Offset { base, offset }, rbp, rbx))
}

/// The size of a function's frame, return address included, and its rule after the prologue.
pub(super) fn frame(function: &[Instruction]) -> Option<(u64, Rule)> {
    let (mut size, mut rbp, mut rbx) = (8u64, Saved::Unchanged, Saved::Unchanged);
    let is_straight = |instruction: &&Instruction| instruction.flow_control() == FlowControl::Next;
    for instruction in function.iter().take_while(is_straight) {
        match (instruction.code(), instruction.op0_register()) {
            (Code::Push_r64, register) => {
                size += 8;
                let slot = Saved::Slot((size / 8).try_into().ok()?);
                match register {
                    X86::RBP => rbp = slot,
                    X86::RBX => rbx = slot,
                    _ => {}
                }
            }
            (Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32, X86::RSP) => {
                size = size.checked_add(instruction.immediate(1))?;
            }
            // The short way to subtract 128.
            (Code::Add_rm64_imm8, X86::RSP) => size = size.wrapping_sub(instruction.immediate(1)),
            _ => {}
        }
    }
    Some((size, above_sp(size, rbp, rbx)?))
}

/// The address of the pthread key that `tsrm_get_ls_cache` passes to `pthread_getspecific`.
pub(super) fn loaded_key(getter: &[Instruction]) -> Option<u64> {
    let load = (getter.iter())
        .find(|step| step.code() == Code::Mov_r32_rm32 && step.is_ip_rel_memory_operand());
    load.map(Instruction::ip_rel_memory_address)
}

/// The rule of a stack that `jump_fcontext` has left. It saves `rbp` and `rbx` at the top of an
/// area whose size depends on the release and on the hardening options.
pub(super) fn switch_rule(jump: &[Instruction]) -> Option<Rule> {
    let size = (jump.iter())
        .take_while(|step| (step.code(), step.op1_register()) != (Code::Mov_rm64_r64, X86::RSP))
        .filter(|step| (step.code(), step.op0_register()) == (Code::Lea_r64_m, X86::RSP))
        .fold(8u64, |size, step| {
            size.wrapping_sub(step.memory_displacement64())
        });
    above_sp(size, Saved::Slot(2), Saved::Slot(3))
}
