//! Positions for Maglev code that has no table of them, as in V8 13.
//!
//! Each check and each call has an exit to the interpreter, and the code's relocation information
//! says which position each exit is for. Maglev lays code out in the order of the bytecode, so what
//! lies between two such instructions comes from between their positions.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;

use std::collections::BTreeMap;
use std::ops::Range;

pub(super) use self::arch::landing_pad_bytes;
use super::tables::{SourcePosition, row_at, unsigned};
use super::versions::Version;

/// `RelocInfo::Mode`, in V8 13.
mod mode {
    /// Only code for arm64 has these two.
    pub const CONST_POOL: u8 = 15;
    pub const VENEER_POOL: u8 = 16;
    pub const DEOPT_SCRIPT_OFFSET: u8 = 17;
    pub const DEOPT_INLINING_ID: u8 = 18;
    pub const DEOPT_REASON: u8 = 19;
    pub const DEOPT_ID: u8 = 20;
    pub const DEOPT_NODE_ID: u8 = 21;
    pub const PC_JUMP: u8 = 22;
}

/// What an instruction does to the flow of control. The numbers are offsets in the code.
#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Call,
    Branch(u32),
    Jump(u32),
    Return,
    /// It follows each slow path.
    Trap,
}

/// The positions of the exits, by their offsets. `RelocInfoWriter` writes from the end.
fn exits(relocations: &[u8], added_modes: u8) -> Option<BTreeMap<u32, SourcePosition>> {
    const LONG: u8 = 3;
    let reversed: Vec<u8> = relocations.iter().rev().copied().collect();
    let (mut bytes, mut exits) = (&reversed[..], BTreeMap::new());
    let (mut offset, mut in_script) = (0u32, -1);
    while let Some(&first) = bytes.split_off_first() {
        let mode = Some((first >> 2).saturating_sub(added_modes)).filter(|_| first & 3 == LONG);
        offset = offset.checked_add(match mode {
            None => (first >> 2).into(),
            Some(mode::PC_JUMP) => u32::try_from(unsigned(&mut bytes)?).ok()?.checked_mul(64)?,
            Some(_) => (*bytes.split_off_first()?).into(),
        })?;
        let mut number = || Some(i32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?));
        match mode {
            Some(mode::DEOPT_SCRIPT_OFFSET) => in_script = number()?,
            Some(mode::DEOPT_INLINING_ID) => {
                exits.insert(offset, SourcePosition::new(in_script, number()?));
            }
            Some(mode::CONST_POOL | mode::VENEER_POOL | mode::DEOPT_ID | mode::DEOPT_NODE_ID) => {
                _ = number()?
            }
            Some(mode::DEOPT_REASON) => _ = bytes.split_off_first()?,
            _ => {}
        }
    }
    Some(exits)
}

/// The position of each call, by the offset that it returns to.
pub(super) fn positions_of_calls(
    relocations: &[u8],
    safepoints: &[u8],
    version: &Version,
) -> Option<Vec<(u32, SourcePosition)>> {
    let (exits, past_exit) = (
        exits(relocations, version.added_modes)?,
        version.exit_positions_at,
    );
    let calls = exits_of_calls(safepoints)?.into_iter();
    calls
        .map(|(returns_to, exit)| Some((returns_to, *exits.get(&exit.checked_add(past_exit)?)?)))
        .collect()
}

/// The exit of each call, by the offset that the call returns to, from a `MaglevSafepointTable`.
pub(super) fn exits_of_calls(mut table: &[u8]) -> Option<BTreeMap<u32, u32>> {
    let mut take = |size: u32| {
        let bytes = table.split_off(..size as usize)?.iter().rev();
        Some(bytes.fold(0u32, |number, &byte| number << 8 | u32::from(byte)))
    };
    let [_slots, count, sizes, _tagged_slots] = [take(4)?, take(4)?, take(4)?, take(4)?];
    let [registers, offset, index] = [1, 4, 7].map(|shift| sizes >> shift & 7);
    let mut calls = BTreeMap::new();
    let has_exits = sizes & 1 != 0;
    for _ in (0..count).take_while(|_| has_exits) {
        let (returns_to, _, exit) = (take(offset)?, take(index)?, take(offset)?);
        take(1 + registers)?;
        calls.extend(exit.checked_sub(1).map(|exit| (returns_to, exit)));
    }
    Some(calls)
}

/// The place that holds from each offset on, in ascending order.
///
/// `between` gives the place of code that follows its first argument and leads to its second, which
/// is `None` for the function's return.
pub(super) fn places<P: Copy>(
    (code, relocations, safepoints): (&[u8], &[u8], &[u8]),
    place: impl Fn(SourcePosition) -> Option<P>,
    between: impl Fn(P, Option<P>) -> P,
) -> Option<Vec<(u32, P)>> {
    let (exits, calls) = (exits(relocations, 0)?, exits_of_calls(safepoints)?);
    let Some(&end) = exits.keys().next() else {
        return Some(Vec::new());
    };
    let place_of = |(bytes, flow): &(Range<u32>, Flow)| {
        place(*exits.get(match flow {
            Flow::Call => calls.get(&bytes.end)?,
            Flow::Branch(target) | Flow::Jump(target) => target,
            Flow::Return | Flow::Trap => None?,
        })?)
    };
    let flow = arch::flow(code.get(..end as usize)?);
    // The slow paths come after the last return, or after the loop of a function that has none.
    let first_trap = flow.iter().position(|(_, flow)| *flow == Flow::Trap);
    let is_end = |(bytes, flow): &(Range<u32>, Flow)| match *flow {
        Flow::Jump(target) => target < bytes.start || target >= end,
        flow => flow == Flow::Return,
    };
    let main = first_trap.map_or(flow.len(), |trap| {
        let before = &flow[..trap.saturating_sub(1)];
        before.iter().rposition(is_end).map_or(0, |last| last + 1)
    });
    let (main, slow) = flow.split_at(main);

    // A slow path is part of the operation that ends where it resumes.
    let mut start = main.last().map_or(0, |(bytes, _)| bytes.end);
    let (mut paths, mut resumed) = (Vec::new(), BTreeMap::new());
    for path in slow.split_inclusive(|(_, flow)| *flow == Flow::Trap) {
        let resumes = match path {
            [.., (_, Flow::Jump(target)), _] if *target < start => Some(*target),
            _ => None,
        };
        resumed.extend(resumes.zip(path.iter().find_map(place_of)));
        paths.push((start, resumes, path));
        start = path.last()?.0.end;
    }

    let (mut rows, mut last) = (Vec::new(), None);
    for instruction @ (bytes, flow) in main {
        let known = place_of(instruction).or_else(|| match *flow {
            Flow::Branch(_) => resumed.get(&bytes.end).copied(),
            // The check for interrupts, just before it, has the position of the loop.
            Flow::Jump(target) if target < bytes.start => last.map(|(_, place)| place),
            _ => None,
        });
        if known.is_none() && *flow != Flow::Return {
            continue;
        }
        let gap = last.map(|(from, place)| (from, between(place, known)));
        rows.extend(
            gap.into_iter()
                .chain(known.map(|known| (bytes.start, known))),
        );
        last = (known.or(gap.map(|(_, place)| place))).map(|place| (bytes.end, place));
    }
    for (start, resumes, path) in paths {
        let resumed = resumes.and_then(|offset| row_at(&rows, offset.saturating_sub(1)).copied());
        let own = || Some(between(rows.last()?.1, None));
        let first = path.iter().find_map(place_of).or(resumed).or_else(own);
        rows.extend(first.map(|place| (start, place)));
        rows.extend((path.iter()).filter_map(|at| Some((at.0.start, place_of(at)?))));
    }
    Some(rows)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// Each place is an offset in the script, and what lies between two is their mean.
    fn offsets(code: &[u8], relocations: &[u8], safepoints: &[u8]) -> Option<Vec<(u32, u32)>> {
        let mean = |from, to: Option<u32>| (from + to.unwrap_or(0)) / 2;
        places(
            (code, relocations, safepoints),
            SourcePosition::in_script,
            mean,
        )
    }

    #[test]
    fn checks_calls_and_slow_paths_have_the_positions_of_their_exits() {
        #[rustfmt::skip]
        let code = [
            0x70, 13,   //  0: jo 15
            0x90,       //  2: nop
            0x75, 5,    //  3: jnz 10
            0x90,       //  5: nop
            0xeb, 0xf8, //  6: jmp 0
            0x90, 0xc3, //  8: nop, ret
            0xff, 0xd1, // 10: call rcx
            0xeb, 0xf7, // 12: jmp 5
            0xcc,       // 14: int3
        ];
        let exit = |distance, at| [0x47, distance, at, 0, 0, 0, 0x4b, 0, 255, 255, 255, 255];
        let mut relocations = [exit(15, 100), exit(4, 200)].concat();
        relocations.reverse();
        let header: [u32; 4] = [0, 1, 1 | 1 << 4 | 1 << 7, 0];
        let safepoints = [bytemuck::cast_slice(&header), &[12, 2, 20, 0][..]].concat();
        let rows = offsets(&code, &relocations, &safepoints).unwrap();
        let found = [0, 2, 3, 5, 6, 8, 11].map(|offset| *row_at(&rows, offset).unwrap());
        assert_eq!(found, [100, 150, 200, 200, 200, 100, 200]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_code_gives_rows_that_ascend(code in vec(any::<u8>(), 200), noise in vec(any::<u8>(), 0..40)) {
            let _ = offsets(&code, &noise, &noise);
            let relocations = [0, 0, 0, 0, 0, 0x4b, 0, 0, 0, 9, 100, 0x47];
            let rows = offsets(&code, &relocations, &[0; 16]).unwrap();
            prop_assert!(rows.is_sorted_by_key(|(offset, _)| *offset));
        }
    }
}
