//! The global variables that a compiled Go function names. On arm64 each takes two instructions,
//! whether or not the program is position-independent.

use crate::binary::aarch64::{self, Instruction, Op, Opcode};
use crate::binary::golang::ThreadLocal;

pub struct Code(Vec<Instruction>);

impl Code {
    pub fn decode(bytes: &[u8], address: u64) -> Self {
        Self(aarch64::decode(bytes, address))
    }

    /// The variables whose addresses it takes.
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        aarch64::taken(&self.0).map(|it| it.address)
    }

    fn words_where(&self, is_wanted: impl Fn(&Instruction) -> bool) -> impl Iterator<Item = u64> {
        aarch64::uses(&self.0).into_iter().filter_map(move |it| {
            let step = &self.0[it.index];
            let access = step.load().or(step.store())?;
            (access.bytes == 8 && is_wanted(step)).then_some(it.address)
        })
    }

    /// The eight-byte variables that it reads or writes by name.
    pub fn words(&self) -> impl Iterator<Item = u64> {
        self.words_where(|step| !is_atomic(step))
    }

    /// Those of [`Self::words`] that it assigns to.
    pub fn stored(&self) -> impl Iterator<Item = u64> {
        self.words_where(|step| step.store().is_some() && !is_atomic(step))
    }

    /// The variables that it stores to atomically.
    pub fn exchanged(&self) -> impl Iterator<Item = u64> {
        self.words_where(|step| step.opcode() == Opcode::STLR)
    }

    /// Each address that it takes, with each bound that a number was compared with shortly before.
    pub fn indexed_by_byte(&self) -> impl Iterator<Item = (u64, u8)> {
        aarch64::taken(&self.0).filter_map(|it| {
            // The first comparison on the way is the one that has jumped here.
            let before = self.0[..it.index].iter().rev();
            let mut checks = before.zip(self.0[..it.index].iter().rev().skip(1)).take(16);
            let bound = checks.find_map(|(jump, compare)| {
                (matches!(jump.op, Op::Branch(_)) && compare.opcode() == Opcode::SUBS)
                    .then(|| compare.constant(2))?
            });
            Some((it.address, bound?.try_into().ok()?))
        })
    }

    /// From `runtime.load_g`, which reads a thread-local if a flag says that the program has C in
    /// it: `ldrsb x0, iscgo; mrs x0, tpidr_el0; mov x27, #16; ldr x28, [x0, x27]`.
    pub fn thread_local(&self, is_set: impl Fn(u64) -> bool) -> Option<ThreadLocal> {
        if !is_set(aarch64::loaded(&self.0, 1).next()?.address) {
            return Some(ThreadLocal::Register);
        }
        let slot = aarch64::loaded(&self.0, 8).next();
        (slot.map(|it| ThreadLocal::Slot(it.address))).or_else(|| {
            self.0.iter().find_map(|step| match step.op {
                Op::Constant { value, .. } => Some(ThreadLocal::Offset(value as i64)),
                _ => None,
            })
        })
    }
}

fn is_atomic(step: &Instruction) -> bool {
    matches!(step.opcode(), Opcode::LDAR | Opcode::STLR)
}
