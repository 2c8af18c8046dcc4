//! What each version's instructions do to registers, as far as that bears on a callee's name.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Lua51,
    Lua52,
    Lua53,
    Lua54,
    Lua55,
}

/// What an instruction does, to its register `A` unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    /// It copies this register.
    Move(u32),
    Upvalue(u32),
    Constant(u32),
    /// The constant's number is in the next instruction.
    DistantConstant,
    /// It loads a global, a field or a method with this key.
    Field(Key),
    /// It clears the registers up to this one.
    Nil(u32),
    /// It calls `A`, and overwrites the registers from there on.
    Call,
    /// It calls the iterator of a `for` loop, and overwrites the registers from `A + 2` on.
    Iterate,
    /// It skips this many instructions.
    Jump(i64),
    /// The instructions that follow it in 5.1 only list what it captures.
    Closure,
    Other,
    /// It leaves `A` as it is.
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Key {
    Constant(u32),
    Register(u32),
}

const ARITHMETIC_5_2: &[&str] = &["add", "sub", "mul", "div", "mod", "pow", "unm"];
const ARITHMETIC: &[&str] = &[
    "add", "sub", "mul", "mod", "pow", "div", "idiv", "band", "bor", "bxor", "shl", "shr", "unm",
    "bnot",
];
const TM_ADD: u32 = 6;

impl Dialect {
    /// Whether an opcode has seven bits and not six.
    fn is_wide(self) -> bool {
        matches!(self, Self::Lua54 | Self::Lua55)
    }

    fn opcode(self, word: u32) -> u32 {
        word & if self.is_wide() { 127 } else { 63 }
    }

    /// All operands as one number.
    pub fn operands(self, word: u32) -> u32 {
        word >> if self.is_wide() { 7 } else { 6 }
    }

    pub fn a(self, word: u32) -> u32 {
        self.operands(word) & 255
    }

    pub fn effect(self, word: u32) -> Effect {
        if self.is_wide() {
            return self.wide_effect(word);
        }
        let (b, c, bx) = (word >> 23, word >> 14 & 511, word >> 14);
        let key = match c.checked_sub(256) {
            Some(number) => Key::Constant(number),
            None => Key::Register(c),
        };
        let jump = Effect::Jump(i64::from(bx) - 131_071);
        match (self, self.opcode(word)) {
            (_, 0) => Effect::Move(b),
            (Self::Lua51, opcode) => match opcode {
                3 => Effect::Nil(b),
                4 => Effect::Upvalue(b),
                5 => Effect::Field(Key::Constant(bx)),
                6 | 11 if c >= 256 => Effect::Field(key),
                22 => jump,
                28 | 29 => Effect::Call,
                33 => Effect::Iterate,
                36 => Effect::Closure,
                7..=9 | 23..=25 | 30 | 34 | 35 => Effect::Nothing,
                _ => Effect::Other,
            },
            (_, 1) => Effect::Constant(bx),
            (_, 2) => Effect::DistantConstant,
            (_, 4) => Effect::Nil(self.a(word) + b),
            (_, 5) => Effect::Upvalue(b),
            (_, 6 | 7 | 12) => Effect::Field(key),
            (_, 8..=10) => Effect::Nothing,
            (Self::Lua52, 23) | (Self::Lua53, 30) => jump,
            (Self::Lua52, 29 | 30) | (Self::Lua53, 36 | 37) => Effect::Call,
            (Self::Lua52, 34) | (Self::Lua53, 41) => Effect::Iterate,
            (Self::Lua52, 24..=26 | 31 | 36 | 39) => Effect::Nothing,
            (Self::Lua53, 31..=34 | 38 | 43 | 46) => Effect::Nothing,
            _ => Effect::Other,
        }
    }

    fn wide_effect(self, word: u32) -> Effect {
        let (b, c, has_constant) = (word >> 16 & 255, word >> 24, word & 1 << 15 != 0);
        match self.opcode(word) {
            0 => Effect::Move(b),
            3 => Effect::Constant(word >> 15),
            4 => Effect::DistantConstant,
            8 => Effect::Nil(self.a(word) + b),
            9 => Effect::Upvalue(b),
            11 | 14 => Effect::Field(Key::Constant(c)),
            20 if has_constant || self == Self::Lua55 => Effect::Field(Key::Constant(c)),
            12 | 20 => Effect::Field(Key::Register(c)),
            56 => Effect::Jump(i64::from(self.operands(word)) - 16_777_215),
            68 | 69 => Effect::Call,
            76 => Effect::Iterate,
            10 | 15..=18 | 46..=48 | 54..=66 | 70..=72 | 75 | 78 | 82 | 84 => Effect::Nothing,
            _ => Effect::Other,
        }
    }

    /// The metamethod that an instruction may call, as this version's `debug.getinfo` spells it.
    pub fn metamethod(self, word: u32) -> Option<String> {
        use Dialect::{Lua51, Lua52, Lua53, Lua54, Lua55};
        let nth = |names: &[&'static str], number: u32| names.get(number as usize).copied();
        let event = match (self, self.opcode(word)) {
            (Lua51, _) => return None,
            (Lua52 | Lua53, 6 | 7 | 12) | (Lua54 | Lua55, 11..=14 | 20) => "index",
            (Lua52 | Lua53, 8 | 10) | (Lua54 | Lua55, 15..=18) => "newindex",
            (Lua52, opcode @ 13..=19) => nth(ARITHMETIC_5_2, opcode - 13)?,
            (Lua53, opcode @ 13..=26) => nth(ARITHMETIC, opcode - 13)?,
            (Lua54 | Lua55, 46..=48) => nth(ARITHMETIC, (word >> 24).checked_sub(TM_ADD)?)?,
            (Lua54 | Lua55, 49) => "unm",
            (Lua54 | Lua55, 50) => "bnot",
            (Lua52, 21) | (Lua53, 28) | (Lua54 | Lua55, 52) => "len",
            (Lua52, 22) | (Lua53, 29) | (Lua54 | Lua55, 53) => "concat",
            (Lua52, 24) | (Lua53, 31) | (Lua54 | Lua55, 57) => "eq",
            (Lua52, 25) | (Lua53, 32) | (Lua54 | Lua55, 58 | 62 | 64) => "lt",
            (Lua52, 26) | (Lua53, 33) | (Lua54 | Lua55, 59 | 63 | 65) => "le",
            (Lua54 | Lua55, 54 | 70) => "close",
            _ => return None,
        };
        Some(format!("{}{event}", if self.is_wide() { "" } else { "__" }))
    }
}
