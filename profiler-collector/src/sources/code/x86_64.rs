//! x86-64 code in AT&T syntax, as `objdump` and `perf annotate` print it.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Formatter, GasFormatter, Instruction, Mnemonic,
};
use object::ReadRef;

use super::Decoded;
use super::elf::{Binary, Function};

/// An entry of the procedure linkage table has its jump within this many bytes.
const STUB_BYTES: u64 = 11;

/// The targets of jumps are offsets in the file, as the instructions' own places are.
pub(super) fn decode<'a>(
    function: &Function<'a>,
    binary: &Binary<'a, impl ReadRef<'a>>,
) -> impl Iterator<Item = Decoded> {
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_uppercase_hex(false);
    options.set_rip_relative_addresses(true);
    options.set_branch_leading_zeros(false);
    options.set_first_operand_char_index(7);
    let shift = function.address.wrapping_sub(function.offset);
    let decoder = Decoder::with_ip(64, function.code, function.offset, DecoderOptions::NONE);
    decoder.into_iter().map(move |instruction| {
        let mut text = String::new();
        formatter.format(&instruction, &mut text);
        if let Some(name) = target(&instruction, shift, binary) {
            text += &format!(" <{name}>");
        }
        Decoded {
            offset: instruction.ip(),
            length: instruction.len().max(1) as u64,
            text,
        }
    })
}

/// The function that an instruction calls or jumps to. An offset plus `shift` is an address.
fn target<'a>(
    instruction: &Instruction,
    shift: u64,
    binary: &Binary<'a, impl ReadRef<'a>>,
) -> Option<String> {
    let through_slot = |it: &Instruction, shift| {
        let slot = it
            .is_ip_rel_memory_operand()
            .then(|| it.ip_rel_memory_address())?;
        binary.name_in_slot(slot.wrapping_add(shift))
    };
    let address = instruction.near_branch_target().wrapping_add(shift);
    let through_stub = || {
        let (_, code) = binary.bytes_at(address, STUB_BYTES)?;
        let mut stub = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
        let first = stub.find(|it| it.mnemonic() != Mnemonic::Endbr64)?;
        (first.flow_control() == FlowControl::IndirectBranch).then_some(())?;
        Some(through_slot(&first, 0)? + "@plt")
    };
    match instruction.flow_control() {
        FlowControl::Call if instruction.is_call_near() => {
            binary.name_at(address).or_else(through_stub)
        }
        FlowControl::UnconditionalBranch => binary.name_at(address),
        FlowControl::IndirectCall | FlowControl::IndirectBranch => through_slot(instruction, shift),
        _ => None,
    }
}
