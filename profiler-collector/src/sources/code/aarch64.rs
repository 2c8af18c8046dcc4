//! arm64 code, much as `objdump` prints it.

use object::ReadRef;
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Instruction, Opcode, Operand};

use super::Decoded;
use super::elf::{Binary, Function};

const BYTES: u64 = 4;
/// An entry of the procedure linkage table has loaded its slot within this many bytes.
const STUB_BYTES: u64 = 12;

fn instruction(bytes: &[u8; 4]) -> Option<Instruction> {
    InstDecoder::default()
        .decode(&mut U8Reader::new(bytes))
        .ok()
}

fn distance(instruction: &Instruction) -> Option<i64> {
    instruction.operands.iter().find_map(|it| match *it {
        Operand::PCOffset(distance) => Some(distance),
        _ => None,
    })
}

/// The targets of jumps are offsets in the file, as the instructions' own places are.
pub(super) fn decode<'a>(
    function: &Function<'a>,
    binary: &Binary<'a, impl ReadRef<'a>>,
) -> impl Iterator<Item = Decoded> {
    let shift = function.address.wrapping_sub(function.offset);
    let offsets = (function.offset..).step_by(BYTES as usize);
    (offsets.zip(function.code.as_chunks().0)).map(move |(offset, bytes)| {
        let text = match instruction(bytes) {
            Some(it) => text(&it, offset, shift, binary),
            None => format!(".inst {:#010x}", u32::from_le_bytes(*bytes)),
        };
        let length = BYTES;
        Decoded {
            offset,
            length,
            text,
        }
    })
}

/// An offset plus `shift` is an address.
fn text<'a>(
    instruction: &Instruction,
    offset: u64,
    shift: u64,
    binary: &Binary<'a, impl ReadRef<'a>>,
) -> String {
    let text = instruction.to_string();
    let distance = distance(instruction).filter(|_| instruction.opcode != Opcode::ADRP);
    // The decoder writes a distance as `$+0x10`, and last.
    let Some((distance, (start, _))) = distance.zip(text.split_once('$')) else {
        return text;
    };
    let target = offset.wrapping_add_signed(distance);
    let address = target.wrapping_add(shift);
    let name = matches!(instruction.opcode, Opcode::B | Opcode::BL)
        .then(|| binary.name_at(address).or_else(|| stub(address, binary)));
    match name.flatten() {
        Some(name) => format!("{start}{target:#x} <{name}>"),
        None => format!("{start}{target:#x}"),
    }
}

/// The function that a stub leads to: `(bti c;) adrp x16, page; ldr x17, [x16, #rest]`.
fn stub<'a>(address: u64, binary: &Binary<'a, impl ReadRef<'a>>) -> Option<String> {
    let (_, code) = binary.bytes_at(address, STUB_BYTES)?;
    let mut steps = (0..)
        .zip(code.as_chunks().0)
        .filter_map(|(index, it)| Some((index, instruction(it)?)));
    let (index, page) = steps.find(|(_, it)| it.opcode == Opcode::ADRP)?;
    let page = (address.wrapping_add(index * BYTES) & !0xfff).wrapping_add_signed(distance(&page)?);
    let Operand::RegPreIndex(16, rest, false) = steps.next()?.1.operands[1] else {
        return None;
    };
    Some(binary.name_in_slot(page.wrapping_add_signed(rest.into()))? + "@plt")
}
