//! The addresses that code puts together.

use super::{Instruction, Op, Opcode, ZERO};

/// An instruction's use of an address that the code has put together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Use {
    /// The instruction's.
    pub index: usize,
    pub address: u64,
    /// The register that gets the address, or that is loaded from it or stored there.
    pub register: u8,
}

/// The addresses that some code takes, loads from and stores to. They take two instructions:
/// `adrp x1, page`, and then `add x1, x1, #rest` or `ldr x0, [x1, #rest]`.
///
/// The code is read in the order in which it lies, so a path that joins from elsewhere may mislead.
pub(crate) fn uses(code: &[Instruction]) -> Vec<Use> {
    let (mut known, mut all) = ([None::<u64>; ZERO as usize + 1], Vec::new());
    for (index, step) in code.iter().enumerate() {
        let mut note = |register, address| {
            all.push(Use {
                index,
                address,
                register,
            });
        };
        let made = match step.op {
            Op::Address { to, address } => Some((to, address)),
            Op::Add { to, from, amount } => {
                known[from as usize].map(|base| (to, base.wrapping_add_signed(amount)))
            }
            Op::Load(access) | Op::Store(access) => {
                for (register, offset) in access.places() {
                    let base = known[access.base as usize];
                    base.inspect(|base| note(register, base.wrapping_add_signed(offset)));
                }
                None
            }
            _ => None,
        };
        for (register, value) in (0..).zip(&mut known) {
            value.take_if(|_| step.writes(register));
        }
        if let Some((to, address)) = made {
            known[to as usize] = Some(address);
            if step.opcode() != Opcode::ADRP {
                note(to, address);
            }
        }
    }
    all
}

/// Those of [`uses`] that only take the address.
pub(crate) fn taken(code: &[Instruction]) -> impl Iterator<Item = Use> + use<> {
    let mut all = uses(code);
    all.retain(|it| matches!(code[it.index].op, Op::Address { .. } | Op::Add { .. }));
    all.into_iter()
}

/// Those that load so many bytes.
pub(crate) fn loaded(code: &[Instruction], bytes: u8) -> impl Iterator<Item = Use> + use<> {
    let mut all = uses(code);
    all.retain(|it| code[it.index].load().is_some_and(|it| it.bytes == bytes));
    all.into_iter()
}
