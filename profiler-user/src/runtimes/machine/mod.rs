//! The machine code of a runtime's functions, which says what a stripped build says nowhere else.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;

use std::ops::Range;

use gimli::{BaseAddresses, EhFrameHdr, LittleEndian};

#[cfg(target_arch = "aarch64")]
pub(super) use self::arch::is_kept;
pub(super) use self::arch::{
    Home, Instruction, Prologue, decode as decode_bytes, first_operand, flow, is_call, returns_from,
};
use super::Candidate;
use crate::binary::source::Source;

const MAX_FUNCTION_BYTES: u64 = 1 << 20;
/// How far from a function its callers are sought.
const REACH: u64 = 4 << 20;
const MAX_CALLERS: usize = 64;
const MAX_INDEX_BYTES: u64 = 16 << 20;

/// Where a program goes after an instruction. Targets are offsets in its code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flow {
    Next,
    Call,
    Branch(u32),
    Jump(u32),
    /// It returns, traps, or jumps to a computed address.
    End,
}

pub(super) fn decode(binary: &Candidate, function: &Range<u64>) -> Option<Vec<Instruction>> {
    let offset = binary.elf.offset_of(function.start)?;
    let bytes = (binary.file).bytes(offset, function.end - function.start, MAX_FUNCTION_BYTES)?;
    Some(arch::decode(&bytes, function.start))
}

/// The parts of a function that the compiler has moved away: those that its conditional jumps
/// lead into. A jump to the very start of a part may be a tail call, and proves nothing.
pub(super) fn cold_parts(
    binary: &Candidate,
    function: &Range<u64>,
    code: &[Instruction],
) -> Vec<Range<u64>> {
    let starts = function_starts(binary).unwrap_or_default();
    let mut parts: Vec<_> = (code.iter())
        .filter_map(arch::branch_target)
        .filter(|target| !function.contains(target))
        .filter_map(|target| {
            let next = starts.partition_point(|&start| start <= target);
            let part = *starts.get(next.checked_sub(1)?)?..*starts.get(next)?;
            (part.start != target).then_some(part)
        })
        .collect();
    parts.sort_by_key(|part| part.start);
    parts.dedup();
    parts
}

/// The return address of each direct call of a function from nearby, and the code of its caller.
pub(super) fn callers(binary: &Candidate, function: u64) -> Vec<(u64, Vec<Instruction>)> {
    let find = || {
        let starts = function_starts(binary)?;
        let segment = (binary.code()).find(|it| function.wrapping_sub(it.address) < it.size)?;
        let within = function - segment.address;
        let (start, end) = (within.saturating_sub(REACH), within.saturating_add(REACH));
        let (offset, size) = (
            segment.offset.checked_add(start)?,
            end.min(segment.size) - start,
        );
        let bytes = binary.file.bytes(offset, size, 2 * REACH)?;
        let returns = returns_from(&bytes, segment.address + start, function);
        let calls = returns.take(MAX_CALLERS).filter_map(|returns_to| {
            let next = starts.partition_point(|&start| start < returns_to);
            let code = decode(
                binary,
                &(*starts.get(next.checked_sub(1)?)?..*starts.get(next)?),
            )?;
            (code.iter().any(|it| it.next_ip() == returns_to)).then_some((returns_to, code))
        });
        Some(calls.collect())
    };
    find().unwrap_or_default()
}

/// Where each function with unwind information starts, in ascending order.
pub(super) fn function_starts(binary: &Candidate) -> Option<Vec<u64>> {
    let section = binary.elf.section(".eh_frame_hdr")?;
    let bytes = section.bytes(binary.file, MAX_INDEX_BYTES)?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(section.address);
    let header = EhFrameHdr::new(&bytes, LittleEndian)
        .parse(&bases, 8)
        .ok()?;
    let table = header.table()?;
    let mut entries = table.iter(&bases);
    let starts = std::iter::from_fn(|| Some(entries.next().ok()??.0.pointer()));
    Some(starts.collect())
}
