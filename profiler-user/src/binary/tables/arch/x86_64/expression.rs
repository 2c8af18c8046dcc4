//! Recognises the few DWARF expressions that real call frame information uses.

use gimli::{Encoding, EndianSlice, Expression, Format, LittleEndian, Operation, X86_64};
use profiler_unwind::arch::{Cfa, Register};

type Op<'a> = Operation<EndianSlice<'a, LittleEndian>>;

/// The longest expression that is recognised, the PLT's, has nine.
const MAX_OPERATIONS: usize = 9;

/// An operation, cut down to what the patterns need.
#[derive(Clone, Copy)]
enum Term {
    Reg(u8, i32),
    Number(u64),
    Add(u64),
    Deref,
    Plus,
    Mul,
    And,
    Ge,
    Shl,
}

const RSP: u8 = X86_64::RSP.0 as u8;
const RBP: u8 = X86_64::RBP.0 as u8;
const RIP: u8 = X86_64::RA.0 as u8;

fn terms(bytes: &[u8]) -> Option<Vec<Term>> {
    let mut operations = Expression(EndianSlice::new(bytes, LittleEndian)).operations(Encoding {
        address_size: 8,
        format: Format::Dwarf32,
        version: 4,
    });
    let mut terms = Vec::new();
    while let Some(operation) = operations.next().ok()? {
        if terms.len() == MAX_OPERATIONS {
            return None;
        }
        terms.push(match operation {
            Op::RegisterOffset {
                register, offset, ..
            } => Term::Reg(register.0.try_into().ok()?, offset.try_into().ok()?),
            Op::UnsignedConstant { value } => Term::Number(value),
            Op::PlusConstant { value } => Term::Add(value),
            Op::Deref {
                size: 8,
                space: false,
                ..
            } => Term::Deref,
            Op::Plus => Term::Plus,
            Op::Mul => Term::Mul,
            Op::And => Term::And,
            Op::Ge => Term::Ge,
            Op::Shl => Term::Shl,
            _ => return None,
        });
    }
    Some(terms)
}

/// The rule that computes the same address as an expression for the CFA.
pub(super) fn cfa(bytes: &[u8]) -> Option<Cfa> {
    use Term::{Add, And, Deref, Ge, Mul, Number, Plus, Reg, Shl};
    let terms = terms(bytes)?;
    let (terms, add) = match terms[..] {
        [ref rest @ .., Deref, Add(add)] => (&terms[..=rest.len()], add.try_into().ok()?),
        _ => (&terms[..], 0),
    };
    Some(match *terms {
        [Reg(base, offset)] => Cfa::Offset {
            base: Register(base),
            offset,
        },
        [Reg(base, offset), Deref] => Cfa::Deref {
            base: Register(base),
            offset,
            add,
        },
        [Reg(RSP, offset), Reg(index, 0), Number(8), Mul, Plus, Deref] => Cfa::DerefIndexed {
            index: Register(index),
            offset,
            add,
        },
        [
            Reg(RSP, 8),
            Reg(RIP, 0),
            Number(15),
            And,
            Number(at @ 0..16),
            Ge,
            Number(3),
            Shl,
            Plus,
        ] => Cfa::Plt {
            pushed_at: at as u8,
        },
        _ => return None,
    })
}

/// Whether an expression's value is simply `rbp`.
pub(super) fn is_frame_pointer(bytes: &[u8]) -> bool {
    matches!(terms(bytes).as_deref(), Some([Term::Reg(RBP, 0)]))
}
