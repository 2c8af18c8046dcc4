//! x86-64: what its call frame information means, and rows for code that has none.

mod expression;
mod frame;
mod infer;
mod plt;
mod precompiled;
mod sweep;

use profiler_unwind::arch::{Cfa, Rule, Saved};

pub(crate) use frame::Frame;
pub(crate) use infer::inferred_rows;
pub(crate) use plt::plt_rows;
pub(crate) use precompiled::{precompiled_rows, thunk_rows};
pub(crate) use sweep::{sweep, swept_rows};

pub(crate) use crate::binary::tables::precompiled::add_precompiled;

pub(crate) const NAME: &str = "x86-64";
pub(crate) const ELF_MACHINE: u16 = object::elf::EM_X86_64;
pub(crate) const VENDOR: gimli::Vendor = gimli::Vendor::Default;

/// Ways to make rules more alike when a table has too many, least harmful first.
pub(crate) const SIMPLIFICATIONS: &[fn(Rule) -> Rule] = &[
    |rule| forget(rule, rule.rbp()),
    |rule| forget(rule, Saved::Lost),
];

/// The address just past the first instruction that takes `rsp` to another stack.
pub(crate) fn first_switch(code: &[u8], address: u64) -> Option<u64> {
    use iced_x86::{Decoder, Mnemonic, OpKind, Register};
    let switch = Decoder::with_ip(64, code, address, 0)
        .into_iter()
        .find(|op| {
            op.op0_register() == Register::RSP
                && match op.mnemonic() {
                    Mnemonic::Mov => op.op1_register() != Register::RBP,
                    Mnemonic::Add => op.op1_kind() == OpKind::Register,
                    _ => false,
                }
        });
    switch.map(|op| op.next_ip())
}

/// Forgets where `rbx` is, and replaces the place of `rbp`.
fn forget(rule: Rule, rbp: Saved) -> Rule {
    match rule.cfa() {
        Cfa::NoRow | Cfa::Root | Cfa::Unsupported | Cfa::Signal => rule,
        cfa => Rule::new(cfa, rbp, Saved::Lost).with_mark(rule.mark()),
    }
}

/// The place of a register that is saved at `CFA + offset`.
fn saved_at(offset: i64) -> Saved {
    match u8::try_from(offset / -8) {
        Ok(slot @ 1..=Saved::MAX_SLOT) if offset % 8 == 0 => Saved::Slot(slot),
        _ => Saved::Lost,
    }
}
