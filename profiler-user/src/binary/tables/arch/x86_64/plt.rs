//! Rows for the procedure linkage table, which lld and static links leave without any.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use profiler_unwind::arch::{Cfa, Register, Rule};

use crate::binary::tables::{Binary, CompileError, Rows};

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];
const MAX_SECTION_BYTES: u64 = 4 << 20;
/// `push [rip + n]`, which opens the code that lazy stubs jump to once they have pushed an index.
const LAZY_HEADER: [u8; 2] = [0xff, 0x35];

pub(crate) fn plt_rows(binary: &Binary, known: &Rows) -> Result<Rows, CompileError> {
    let sections = SECTIONS.iter().filter_map(|name| binary.section(name));
    let mut ranges: Vec<_> = sections.map(|section| section.addresses).collect();
    ranges.sort_by_key(|range| range.start);

    let mut rows = binary.no_rows();
    for range in ranges {
        let described = known
            .within(range.clone())
            .all(|(_, rule)| rule != Rule::NO_ROW);
        if described || range.end - range.start > MAX_SECTION_BYTES {
            continue;
        }
        let bytes = binary.loaded(range.clone(), "PLT")?;
        for (range, offset) in frame_sizes(&bytes, range.start).unwrap_or_default() {
            let base = Register::RSP;
            rows.push(range, Rule::plain(Cfa::Offset { base, offset }))?;
        }
    }
    Ok(rows)
}

/// The distance from `rsp` to the CFA in each run of instructions, if all are of the usual kinds.
fn frame_sizes(bytes: &[u8], address: u64) -> Option<Vec<(Range<u64>, i32)>> {
    let mut size = if bytes.starts_with(&LAZY_HEADER) {
        16
    } else {
        8
    };
    let mut start = address;
    let mut runs = Vec::new();
    for instruction in Decoder::with_ip(64, bytes, address, DecoderOptions::NONE) {
        let next = match instruction.mnemonic() {
            Mnemonic::Push => size + 8,
            Mnemonic::Jmp => 8,
            Mnemonic::Endbr64 | Mnemonic::Nop | Mnemonic::Int3 | Mnemonic::Mov => size,
            _ => return None,
        };
        if next != size {
            runs.push((start..instruction.next_ip(), size));
            (start, size) = (instruction.next_ip(), next);
        }
    }
    runs.push((start..address + bytes.len() as u64, size));
    Some(runs)
}
