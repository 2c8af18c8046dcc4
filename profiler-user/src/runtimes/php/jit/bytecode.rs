//! A function's oplines: which clues fit each, and which may run after which.

use bytemuck::{Pod, Zeroable};
use profiler_unwind::memory::Memory;

use super::{Arithmetic, Clue};

/// The numbers in `zend_vm_opcodes.h`, which are the same in every version that has a JIT.
mod opcode {
    use std::ops::RangeInclusive;

    pub const ADD: u8 = 1;
    pub const SUB: u8 = 2;
    pub const MUL: u8 = 3;
    pub const DIV: u8 = 4;
    pub const MOD: u8 = 5;
    pub const POW: u8 = 12;
    pub const JMP: u8 = 42;
    pub const JMPZNZ: u8 = 45;

    /// `IS_IDENTICAL` to `IS_SMALLER_OR_EQUAL`
    pub const COMPARISONS: RangeInclusive<u8> = 16..=21;
    /// `ASSIGN` to `POST_DEC`
    pub const ASSIGNMENTS: RangeInclusive<u8> = 22..=37;
    /// `ASSIGN_OP` and its kin, whose `extended_value` is the opcode of their arithmetic.
    pub const COMPOUND: RangeInclusive<u8> = 26..=29;
    /// `PRE_INC` to `POST_DEC`
    pub const STEPS: RangeInclusive<u8> = 34..=37;
    /// `JMPZ` to `JMPNZ_EX`
    pub const BRANCHES: RangeInclusive<u8> = JMP + 1..=JMP + 5;
    /// Others that may jump by their second operand: `FE_RESET_*`, `JMP_SET`, `COALESCE`,
    /// `JMP_NULL` and `JMP_FRAMELESS`.
    pub const SKIPS: &[u8] = &[77, 125, 152, 169, 198, 208];
    /// `FE_FETCH_*`, which write their second operand, or jump by `extended_value`.
    pub const ITERATIONS: &[u8] = &[78, 126];
    /// `UNSET_CV`, `BIND_GLOBAL` and `BIND_STATIC`
    pub const BINDINGS: &[u8] = &[153, 168, 183];
    /// `RETURN`, `RETURN_BY_REF` and `GENERATOR_RETURN`
    pub const RETURNS: &[u8] = &[62, 111, 161];
    /// `INIT_*` and `NEW`
    pub const PREPARATIONS: &[u8] = &[59, 61, 68, 69, 112, 113, 118, 128];
    /// `SEND_*`
    pub const SENDS: &[u8] = &[50, 65, 66, 67, 106, 116, 117, 120, 185];
    /// Those that take `$this` for an unused first operand: of properties and of methods.
    pub const ON_OBJECTS: &[u8] = &[
        24, 28, 82, 85, 88, 91, 94, 97, 112, 132, 133, 134, 135, 148, 184,
    ];
}

const IS_UNUSED: u8 = 0;
const IS_CONST: u8 = 1;
const IS_CV: u8 = 8;
/// `IS_TMP_VAR | IS_VAR | IS_CV`
const IN_FRAME: u8 = 14;
/// Literals of a lower type are null and the booleans, which have no value.
const IS_LONG: u8 = 4;
const MAX_LITERAL_BYTES: u64 = 256 << 10;

/// `zend_op`. A literal or a target is given by its distance from the opline.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Opline {
    handler: u64,
    /// The first, the second and the result.
    operands: [i32; 3],
    extended_value: i32,
    line: u32,
    opcode: u8,
    types: [u8; 3],
}

const OPLINE_BYTES: usize = size_of::<Opline>();

/// `zval`
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Literal {
    value: u64,
    kind: u8,
    rest: [u8; 7],
}

impl Opline {
    fn has_slot(&self, operand: usize, slot: u64) -> bool {
        self.types[operand] & IN_FRAME != 0 && self.operands[operand] as u64 == slot
    }

    fn writes(&self, slot: u64) -> bool {
        let code = &self.opcode;
        let assigns = opcode::ASSIGNMENTS.contains(code) || opcode::BINDINGS.contains(code);
        self.has_slot(2, slot)
            || (assigns && self.types[0] == IS_CV && self.has_slot(0, slot))
            || (opcode::ITERATIONS.contains(code) && self.has_slot(1, slot))
    }

    fn computes(&self, kind: Arithmetic) -> bool {
        let code = match opcode::COMPOUND.contains(&self.opcode) {
            true => self.extended_value as u8,
            false => self.opcode,
        };
        match kind {
            // Doubling becomes a sum, and squaring a product.
            Arithmetic::Sum => matches!(code, opcode::ADD | opcode::MUL),
            Arithmetic::Product => matches!(code, opcode::MUL | opcode::POW),
            Arithmetic::Difference => code == opcode::SUB,
            Arithmetic::Quotient => code == opcode::DIV,
            Arithmetic::Remainder => code == opcode::MOD,
            Arithmetic::Comparison => opcode::COMPARISONS.contains(&code),
        }
    }

    /// In bytes. The cases of a `switch`, and `catch` blocks, are left out.
    fn distances_to_next(&self) -> impl Iterator<Item = i32> {
        let code = &self.opcode;
        let ends = matches!(*code, opcode::JMP | opcode::JMPZNZ) || opcode::RETURNS.contains(code);
        let branches = opcode::BRANCHES.contains(code) || opcode::SKIPS.contains(code);
        let has_third = *code == opcode::JMPZNZ || opcode::ITERATIONS.contains(code);
        let all = [
            (!ends).then_some(OPLINE_BYTES as i32),
            (*code == opcode::JMP).then_some(self.operands[0]),
            branches.then_some(self.operands[1]),
            has_third.then_some(self.extended_value),
        ];
        all.into_iter().flatten()
    }
}

pub(super) struct Bytecode {
    address: u64,
    oplines: Vec<Opline>,
    /// For each opline, the addresses and the values of its literals.
    literals: Vec<[Option<[u64; 2]>; 2]>,
}

impl Bytecode {
    pub fn read(address: u64, count: usize, memory: &impl Memory) -> Option<Self> {
        let mut oplines = vec![Opline::zeroed(); count];
        (memory.read_bytes(address, bytemuck::cast_slice_mut(&mut oplines))).then_some(())?;
        let places = Vec::from_iter(oplines.iter().enumerate().map(|(index, opline)| {
            let own = address.wrapping_add((index * OPLINE_BYTES) as u64);
            [0, 1].map(|operand| {
                let place = own.wrapping_add_signed(opline.operands[operand].into());
                (opline.types[operand] == IS_CONST).then_some(place)
            })
        }));
        let all = || places.iter().flatten().flatten().copied();
        let (first, last) = (all().min().unwrap_or(0), all().max().unwrap_or(0));
        (last - first < MAX_LITERAL_BYTES).then_some(())?;
        let index = |place: u64| (place - first) as usize / size_of::<Literal>();
        let mut table = vec![Literal::zeroed(); index(last) + 1];
        let bytes = bytemuck::cast_slice_mut(&mut table);
        (all().next().is_none() || memory.read_bytes(first, bytes)).then_some(())?;
        let literal = |place: Option<u64>| {
            let Literal { value, kind, .. } = table[index(place?)];
            (kind >= IS_LONG).then_some([place?, value])
        };
        Some(Self {
            address,
            literals: places.iter().map(|pair| pair.map(literal)).collect(),
            oplines,
        })
    }

    pub fn count(&self) -> usize {
        self.oplines.len()
    }

    pub fn line(&self, index: usize) -> u32 {
        self.oplines[index].line
    }

    pub fn index_of(&self, address: u64) -> Option<usize> {
        let offset = usize::try_from(address.checked_sub(self.address)?).ok()?;
        let index = offset / OPLINE_BYTES;
        (offset.is_multiple_of(OPLINE_BYTES) && index < self.count()).then_some(index)
    }

    /// The oplines that may run right after this one.
    pub fn successors(&self, index: usize) -> impl Iterator<Item = usize> {
        let targets = (self.oplines[index].distances_to_next())
            .filter_map(move |to| index.checked_add_signed(to as isize / OPLINE_BYTES as isize));
        targets.filter(|&target| target < self.count())
    }

    pub fn fits(&self, index: usize, clue: Clue) -> bool {
        let opline = &self.oplines[index];
        let code = &opline.opcode;
        match clue {
            Clue::Reads(slot) => (0..3).any(|operand| opline.has_slot(operand, slot)),
            Clue::Writes(slot) => opline.writes(slot),
            // Zero is everywhere.
            Clue::Names(0) => false,
            Clue::Names(1) if opcode::STEPS.contains(code) => true,
            Clue::Names(value) => {
                let mut literals = self.literals[index].iter().flatten();
                self.index_of(value) == Some(index) || literals.any(|it| it.contains(&value))
            }
            Clue::UsesThis => opline.types[0] == IS_UNUSED && opcode::ON_OBJECTS.contains(code),
            Clue::Returns => opcode::RETURNS.contains(code),
            Clue::PreparesCall => opcode::PREPARATIONS.contains(code),
            Clue::PassesArgument => opcode::SENDS.contains(code),
            Clue::Computes(kind) => opline.computes(kind),
            Clue::ChecksOverflow => {
                opcode::STEPS.contains(code)
                    || opline.computes(Arithmetic::Sum)
                    || opline.computes(Arithmetic::Difference)
            }
        }
    }
}
