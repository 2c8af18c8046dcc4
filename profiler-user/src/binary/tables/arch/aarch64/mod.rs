//! arm64: what its call frame information means, and rows for code that has none.

mod frame;
mod infer;
mod plt;

use profiler_unwind::arch::Rule;

pub(crate) use self::frame::Frame;
pub(crate) use self::infer::inferred_rows;
pub(crate) use self::plt::plt_rows;
use crate::binary::aarch64::{FP, LINK, Op, SP, decode};
use crate::binary::source::Source;
use crate::binary::tables::{Contribution, Rows};

pub(crate) const NAME: &str = "arm64";
pub(crate) const ELF_MACHINE: u16 = object::elf::EM_AARCH64;
/// It has an instruction of its own, for where a return address is signed.
pub(crate) const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

/// What a walk could do without.
pub(crate) const SIMPLIFICATIONS: &[fn(Rule) -> Rule] = &[Rule::without_kept];

/// .NET's precompiled code gets no rows here. Its step walks that too.
pub(crate) fn add_precompiled(_: &dyn Source, _: &mut Rows) -> Option<Contribution> {
    None
}

/// The address just past the first instruction that takes `sp` or the return address from elsewhere.
/// `swapcontext` gives its own up at once, and its unwind information does not say so.
pub(crate) fn first_switch(code: &[u8], address: u64) -> Option<u64> {
    let switch = decode(code, address)
        .into_iter()
        .find(|step| match step.op {
            Op::Add { to: SP, from, .. } => from != SP && from != FP,
            Op::Load(access) => access.base != SP && (step.writes(FP) || step.writes(LINK)),
            Op::Address { to, .. } => to == LINK,
            _ => step.writes(SP) && step.op == Op::Other,
        });
    switch.map(|step| step.next_ip())
}
