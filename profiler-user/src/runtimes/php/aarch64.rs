//! What has to be read from the interpreter's machine code, because a stripped build says it
//! nowhere else.

use profiler_unwind::arch::{Cfa, Register, Rule};

use crate::binary::aarch64::{self, Height, Instruction, Op, SP};

/// The relocation of the GOT entry through which a library reaches one of its own variables.
pub(super) const ADDRESS_SLOT: u32 = object::elf::R_AARCH64_GLOB_DAT;

/// `sapi_globals_struct.sapi_started` in every known version. A `struct stat` comes before it.
pub(super) const SAPI_STARTED_AT: u16 = 420;

/// The size of the frame that these instructions make, and its rule by the stack pointer.
fn made_by<'a>(code: impl Iterator<Item = &'a Instruction>) -> Option<(u64, Rule)> {
    let height = code.fold(Height::ENTRY, Height::after);
    let (base, offset, own) = (Register::SP, height.of_sp()?, height.rule());
    let rule = Rule::new(Cfa::Offset { base, offset }, own.returns(), own.fp());
    height.has_stored_link().then_some((offset.into(), rule))
}

/// The size of a function's frame, and its rule after the prologue.
pub(super) fn frame(function: &[Instruction]) -> Option<(u64, Rule)> {
    made_by(function.iter().take_while(|step| step.is_plain()))
}

/// The address of the pthread key that `tsrm_get_ls_cache` passes to `pthread_getspecific`.
pub(super) fn loaded_key(getter: &[Instruction]) -> Option<u64> {
    Some(aarch64::loaded(getter, 4).next()?.address)
}

/// The rule of a stack that `jump_fcontext` has left.
pub(super) fn switch_rule(jump: &[Instruction]) -> Option<Rule> {
    let saves = jump.iter().take_while(|step| {
        !matches!(
            step.op,
            Op::Add {
                to: SP,
                from: 0,
                ..
            }
        )
    });
    Some(made_by(saves)?.1)
}
