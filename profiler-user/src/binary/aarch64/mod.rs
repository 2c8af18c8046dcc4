//! arm64's instructions, sorted by what they do to addresses, the stack and the flow of control.

mod height;
mod uses;

use yaxpeax_arch::{Decoder, U8Reader};
pub(crate) use yaxpeax_arm::armv8::a64::Opcode;
use yaxpeax_arm::armv8::a64::{self, InstDecoder, Operand, SIMDSizeCode, SizeCode};

pub(crate) use self::height::Height;
pub(crate) use self::uses::{loaded, taken, uses};

pub(crate) const BYTES: u64 = 4;

/// Registers go by their DWARF numbers.
pub(crate) const FP: u8 = 29;
pub(crate) const LINK: u8 = 30;
pub(crate) const SP: u8 = 31;
/// `xzr`, which has none.
pub(crate) const ZERO: u8 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    /// `adr`, and `adrp`, which gives the start of 4 KiB.
    Address {
        to: u8,
        address: u64,
    },
    /// Of a constant to a whole register. A `mov` adds zero.
    Add {
        to: u8,
        from: u8,
        amount: i64,
    },
    Constant {
        to: u8,
        value: u64,
    },
    Load(Access),
    Store(Access),
    Call(u64),
    CallBy(u8),
    Jump(u64),
    JumpBy(u8),
    /// A conditional jump.
    Branch(u64),
    Return(u8),
    Trap,
    /// `nop`, `bti`, and what signs or checks the link register.
    Hint,
    Other,
    /// Data, or an extension that the decoder lacks.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Access {
    /// The general registers, in the order of their addresses.
    pub registers: [Option<u8>; 2],
    /// For each of them.
    pub bytes: u8,
    pub base: u8,
    /// From the base as it was before. `None` if that is in a register.
    pub offset: Option<i64>,
    /// What is added to the base. `None` if that is in a register.
    pub moves: Option<i64>,
}

impl Access {
    /// Each register, with its offset.
    pub fn places(&self) -> impl Iterator<Item = (u8, i64)> + use<> {
        let Self { offset, bytes, .. } = *self;
        let place = move |(index, register): (i64, Option<u8>)| {
            register.zip(offset.map(|offset| offset + index * i64::from(bytes)))
        };
        (0..).zip(self.registers).filter_map(place)
    }

    /// The whole register that goes with this offset from a base other than the stack pointer.
    pub fn member(&self, offset: u64) -> Option<u8> {
        (self.bytes == 8 && self.base != SP).then_some(())?;
        Some(self.places().find(|place| place.1 as u64 == offset)?.0)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Instruction {
    address: u64,
    pub op: Op,
    decoded: a64::Instruction,
}

pub(crate) fn decode(code: &[u8], address: u64) -> Vec<Instruction> {
    let addresses = (0..).map(|index| address.wrapping_add(index * BYTES));
    (code.as_chunks().0.iter().zip(addresses))
        .map(|(bytes, address)| Instruction::decode(bytes, address))
        .collect()
}

fn register(operand: Operand) -> Option<u8> {
    match operand {
        Operand::Register(_, 31) => Some(ZERO),
        Operand::Register(_, number) | Operand::RegisterOrSP(_, number) => Some(number as u8),
        _ => None,
    }
}

fn constant(operand: Operand) -> Option<u64> {
    match operand {
        Operand::Immediate(value) => Some(value.into()),
        Operand::Imm64(value) => Some(value),
        Operand::Imm16(value) => Some(value.into()),
        Operand::ImmShift(value, shift) => u64::from(value).checked_shl(shift.into()),
        _ => None,
    }
}

fn access(decoded: &a64::Instruction, bytes: Option<u8>) -> Option<Access> {
    let [first, second, ..] = decoded.operands;
    let (base, offset, moves) = decoded.operands.iter().find_map(|it| match *it {
        Operand::RegPreIndex(base, offset, moves) => {
            Some((base, Some(offset), Some(offset * i32::from(moves))))
        }
        Operand::RegPostIndex(base, moves) => Some((base, Some(0), Some(moves))),
        Operand::RegPostIndexReg(base, _) => Some((base, Some(0), None)),
        Operand::RegRegOffset(base, ..) => Some((base, None, Some(0))),
        _ => None,
    })?;
    let own = match first {
        Operand::Register(SizeCode::W, _) | Operand::SIMDRegister(SIMDSizeCode::S, _) => 4,
        Operand::SIMDRegister(SIMDSizeCode::Q, _) => 16,
        _ => 8,
    };
    Some(Access {
        registers: [first, second].map(register),
        bytes: bytes.unwrap_or(own),
        base: base as u8,
        offset: offset.map(Into::into),
        moves: moves.map(Into::into),
    })
}

fn sort(decoded: &a64::Instruction, address: u64) -> Option<Op> {
    use Opcode::*;
    let [first, second, third, _] = decoded.operands;
    let target = |from: u64| {
        decoded.operands.iter().find_map(|it| match *it {
            Operand::PCOffset(distance) => Some(from.wrapping_add_signed(distance)),
            _ => None,
        })
    };
    let to = register(first);
    let is_whole = matches!(
        first,
        Operand::Register(SizeCode::X, _) | Operand::RegisterOrSP(SizeCode::X, _)
    );
    let add = |from, amount: i64| {
        let (to, from) = (to?, register(from)?);
        is_whole.then_some(Op::Add { to, from, amount })
    };
    let set = |value: u64| {
        let value = if is_whole { value } else { value & 0xffff_ffff };
        Some(Op::Constant { to: to?, value })
    };
    let address_of = |from| {
        let (to, address) = (to?, target(from)?);
        Some(Op::Address { to, address })
    };
    let load = |bytes| access(decoded, bytes).map(Op::Load);
    let store = |bytes| access(decoded, bytes).map(Op::Store);
    match decoded.opcode {
        ADR => address_of(address),
        ADRP => address_of(address & !0xfff),
        ADD => add(second, constant(third)? as i64),
        SUB => add(second, -(constant(third)? as i64)),
        ORR if register(second) == Some(ZERO) => match third {
            Operand::RegShift(_, 0, size, from) => add(Operand::Register(size, from), 0),
            _ => add(third, 0).or_else(|| set(constant(third)?)),
        },
        MOVZ => set(constant(second)?),
        MOVN => set(!constant(second)?),
        LDR | LDUR | LDP | LDNP | LDAR | LDAPR | LD1 => load(None),
        LDRSW | LDURSW | LDPSW => load(Some(4)),
        LDRH | LDURH | LDRSH | LDARH => load(Some(2)),
        LDRB | LDURB | LDRSB | LDARB => load(Some(1)),
        STR | STUR | STP | STNP | STLR | ST1 => store(None),
        STRH | STURH | STLRH => store(Some(2)),
        STRB | STURB | STLRB => store(Some(1)),
        BL => target(address).map(Op::Call),
        BLR | BLRAA | BLRAAZ | BLRAB | BLRABZ => to.map(Op::CallBy),
        B => target(address).map(Op::Jump),
        BR | BRAA | BRAAZ | BRAB | BRABZ => to.map(Op::JumpBy),
        Bcc(_) | BCcc(_) | CBZ | CBNZ | TBZ | TBNZ => target(address).map(Op::Branch),
        RET | RETAA | RETAB => Some(Op::Return(to.unwrap_or(LINK))),
        UDF | BRK | HLT => Some(Op::Trap),
        _ => None,
    }
}

impl Instruction {
    pub fn decode(bytes: &[u8; 4], address: u64) -> Self {
        let (op, decoded) = match InstDecoder::default().decode(&mut U8Reader::new(bytes)) {
            // The decoder has a name for each hint that it knows, and they all share these bits.
            decoded if u32::from_le_bytes(*bytes) & 0xffff_f01f == 0xd503_201f => {
                (Op::Hint, decoded.unwrap_or_default())
            }
            Ok(decoded) => (sort(&decoded, address).unwrap_or(Op::Other), decoded),
            Err(_) => (Op::Unknown, a64::Instruction::default()),
        };
        Self {
            address,
            op,
            decoded,
        }
    }

    pub fn ip(&self) -> u64 {
        self.address
    }

    pub fn next_ip(&self) -> u64 {
        self.address.wrapping_add(BYTES)
    }

    pub fn opcode(&self) -> Opcode {
        self.decoded.opcode
    }

    /// The register that is the operand with this index.
    pub fn register(&self, operand: usize) -> Option<u8> {
        register(self.decoded.operands[operand])
    }

    pub fn constant(&self, operand: usize) -> Option<u64> {
        constant(self.decoded.operands[operand])
    }

    pub fn load(&self) -> Option<Access> {
        match self.op {
            Op::Load(access) => Some(access),
            _ => None,
        }
    }

    pub fn store(&self) -> Option<Access> {
        match self.op {
            Op::Store(access) => Some(access),
            _ => None,
        }
    }

    pub fn is_call(&self) -> bool {
        matches!(self.op, Op::Call(_) | Op::CallBy(_))
    }

    /// Whether the next instruction never follows it.
    pub fn is_last(&self) -> bool {
        matches!(
            self.op,
            Op::Jump(_) | Op::JumpBy(_) | Op::Return(_) | Op::Trap
        )
    }

    /// Whether nothing but the next instruction follows it.
    pub fn is_plain(&self) -> bool {
        !(self.is_call() || self.is_last() || matches!(self.op, Op::Branch(_)))
    }

    /// Where a direct call or an unconditional jump leads.
    pub fn callee(&self) -> Option<u64> {
        match self.op {
            Op::Call(target) | Op::Jump(target) => Some(target),
            _ => None,
        }
    }

    /// Whether it may change a register. A call changes those that its callee need not keep.
    pub fn writes(&self, wanted: u8) -> bool {
        let is_moved = |access: Access| access.base == wanted && access.moves != Some(0);
        match self.op {
            Op::Address { to, .. } | Op::Add { to, .. } | Op::Constant { to, .. } => to == wanted,
            Op::Load(access) => is_moved(access) || access.registers.contains(&Some(wanted)),
            Op::Store(access) => is_moved(access),
            Op::Call(_) | Op::CallBy(_) => matches!(wanted, ..19 | LINK),
            Op::Other if matches!(self.opcode(), Opcode::CCMP | Opcode::CCMN) => false,
            // An atomic operation writes its first or its second.
            Op::Other => {
                let count = 1 + usize::from(access(&self.decoded, None).is_some());
                (0..count).any(|operand| self.register(operand) == Some(wanted))
            }
            _ => false,
        }
    }
}
