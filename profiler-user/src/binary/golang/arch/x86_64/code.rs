//! The global variables that a compiled Go function names. On x86-64 each is relative to `rip`,
//! whether or not the program is position-independent.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use crate::binary::golang::ThreadLocal;

pub struct Code(Vec<Instruction>);

impl Code {
    pub fn decode(bytes: &[u8], address: u64) -> Self {
        let decoder = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE);
        Self(decoder.into_iter().collect())
    }

    /// The variables whose addresses it takes.
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.0.iter().filter_map(address)
    }

    /// The eight-byte variables that it reads or writes by name.
    pub fn words(&self) -> impl Iterator<Item = u64> {
        self.0.iter().filter_map(word)
    }

    /// Those of [`Self::words`] that it assigns to.
    pub fn stored(&self) -> impl Iterator<Item = u64> {
        let stores =
            |it: &&Instruction| it.mnemonic() == Mnemonic::Mov && it.op0_kind() == OpKind::Memory;
        self.0.iter().filter(stores).filter_map(word)
    }

    /// The variables that it stores to atomically: `lea rdx, [variable]`, then `xchg [rdx], rcx`.
    pub fn exchanged(&self) -> impl Iterator<Item = u64> {
        let exchanges = (self.0.iter().enumerate()).filter(|(_, it)| {
            it.mnemonic() == Mnemonic::Xchg && it.memory_base() != Register::None
        });
        exchanges.filter_map(|(index, it)| address(self.setter(index, it.memory_base())?))
    }

    /// Each address that it takes, with the bound that a byte was last compared with before.
    pub fn indexed_by_byte(&self) -> impl Iterator<Item = (u64, u8)> {
        let mut bound = None;
        self.0.iter().filter_map(move |it| {
            if it.mnemonic() == Mnemonic::Cmp
                && it.op0_register().is_gpr8()
                && it.op1_kind() == OpKind::Immediate8
            {
                bound = Some(it.immediate8());
            }
            address(it).zip(bound)
        })
    }

    /// The first thread-local that it reads: `fs:[-8]`, or `fs:[rcx]` once `rcx` has been set.
    pub fn thread_local(&self, _is_set: impl Fn(u64) -> bool) -> Option<ThreadLocal> {
        let index = (self.0.iter()).position(|it| it.segment_prefix() == Register::FS)?;
        let read = &self.0[index];
        if read.memory_base() == Register::None {
            return Some(ThreadLocal::Offset(read.memory_displacement64() as i64));
        }
        let setter = self.setter(index, read.memory_base())?;
        (setter.mnemonic() == Mnemonic::Mov && read.memory_displacement64() == 0).then_some(())?;
        match word(setter) {
            Some(slot) => Some(ThreadLocal::Slot(slot)),
            None => Some(ThreadLocal::Offset(setter.try_immediate(1).ok()? as i64)),
        }
    }

    /// The last instruction before `index` whose first operand is `register`.
    fn setter(&self, index: usize, register: Register) -> Option<&Instruction> {
        (self.0[..index].iter()).rfind(|it| it.op0_register().full_register() == register)
    }
}

fn address(it: &Instruction) -> Option<u64> {
    (it.mnemonic() == Mnemonic::Lea && it.is_ip_rel_memory_operand())
        .then(|| it.ip_rel_memory_address())
}

fn word(it: &Instruction) -> Option<u64> {
    (it.is_ip_rel_memory_operand() && it.memory_size().size() == 8)
        .then(|| it.ip_rel_memory_address())
}
