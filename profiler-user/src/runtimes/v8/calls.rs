//! The calls in optimised code, from what V8 keeps in order to leave that code.
//!
//! Each call has an exit at the end of the code. When the code is thrown away while the call is under
//! way, V8 makes the call return to its exit, so that address has to stand for the call too.

use std::collections::BTreeMap;

use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::v8::heap::Tagged;

use super::exits;
use super::functions::Heap;
use super::tables::row_at;

/// `Code::instruction_stream`
const CODE_STREAM: u16 = 32;
/// `InstructionStream::relocation_info`
const STREAM_RELOCATIONS: u16 = 16;
const MAX_CODE_BYTES: usize = 1 << 20;
/// The length of an exit's one call.
const EXIT_BYTES: u32 = 4;

/// Offsets in the code, but for that of the bytecode which makes the call.
pub(super) struct Call {
    pub returns_to: u32,
    pub exit: u32,
    pub bytecode: Option<u32>,
}

/// What `read` makes of a piece of code's instructions, relocations and safepoints. It is empty if
/// that fails, or the code is too large.
pub(super) fn with_parts<T>(
    heap: &Heap<impl Memory>,
    code: Tagged,
    read: impl FnOnce((&[u8], &[u8], &[u8])) -> Option<Vec<T>>,
) -> Option<Vec<T>> {
    let layout = &heap.build.layout;
    heap.through(code, CODE_STREAM, |stream| {
        // The safepoints are the first part of the metadata, which follows the code.
        let sizes: [u32; 2] = code.field(layout.code_size, heap.memory)?;
        let [size, metadata] = sizes.map(|size| size as usize);
        if size + metadata > MAX_CODE_BYTES {
            return Some(Vec::new());
        }
        let mut bytes = vec![0; size + metadata];
        let start = stream.address(layout.stream_start.into());
        heap.memory.read_bytes(start, &mut bytes).then_some(())?;
        let relocations = heap.table(stream, STREAM_RELOCATIONS)?;
        Some(read((&bytes[..size], &relocations, &bytes[size..])).unwrap_or_default())
    })
}

/// An exit: its offset in the code, that of its bytecode, where its translation starts, and for a
/// call another offset in the code.
type Entry = (u32, [Tagged; 3]);

fn number(word: Tagged) -> Option<u32> {
    u32::try_from(word.integer()?).ok()
}

/// Those of the calls, from a `DeoptimizationData`. On request those of the checks come first.
fn entries(
    heap: &Heap<impl Memory>,
    (code, data): (Tagged, Tagged),
    with_checks: bool,
) -> Option<Vec<Entry>> {
    // After the inlined functions: where the exits start, and how many are for checks and for calls.
    let at = u64::from(heap.build.data_inlinings) + 8;
    let [start, checks, calls] = data.field::<[Tagged; 3]>(at, heap.memory)?.map(number);
    let length = heap.length(data)?;
    let Some(((start, checks), calls)) = start.zip(checks).zip(calls) else {
        return Some(Vec::new());
    };
    let place = |index: u32| at + 24 + 24 * u64::from(index);
    let wanted = if with_checks { 0 } else { checks }..checks + calls;
    if place(wanted.end) != 16 + 8 * u64::from(length) || wanted.end as usize > MAX_CODE_BYTES / 4 {
        return Some(Vec::new());
    }
    let mut entries = vec![[Tagged::NONE; 3]; wanted.len()];
    let (first, bytes) = (
        data.address(place(wanted.start)),
        bytemuck::cast_slice_mut(&mut entries),
    );
    (wanted.is_empty() || heap.memory.read_bytes(first, bytes)).then_some(())?;
    let pad = exits::landing_pad_bytes(|| {
        let at = u64::from(heap.build.layout.stream_start) + u64::from(start + checks * EXIT_BYTES);
        heap.through(code, CODE_STREAM, |stream| {
            heap.memory.read(stream.address(at))
        })
    });
    let offset = |index: u32| start + index * EXIT_BYTES + index.saturating_sub(checks) * pad;
    Some(wanted.map(offset).zip(entries).collect())
}

/// The offset of each exit, in ascending order, and where its translation starts.
pub(super) fn exits(
    heap: &Heap<impl Memory>,
    code: Tagged,
    data: Tagged,
) -> Option<Vec<(u32, usize)>> {
    let all = entries(heap, (code, data), true)?.into_iter();
    all.map(|(exit, [_, translation, _])| Some((exit, number(translation)? as usize)))
        .collect()
}

/// The calls of some code, whose `DeoptimizationData` is `data`.
pub(super) fn read(
    heap: &Heap<impl Memory>,
    code: Tagged,
    data: Tagged,
    is_maglev: bool,
) -> Option<Vec<Call>> {
    let entries = entries(heap, (code, data), false)?;
    // The last offset is where TurboFan's calls return to. Maglev says so only in its safepoints.
    let mut by_exit = BTreeMap::new();
    if is_maglev {
        let exits = with_parts(heap, code, |(_, _, table)| {
            Some(Vec::from_iter(exits::exits_of_calls(table)?))
        })?;
        by_exit.extend(
            exits
                .into_iter()
                .map(|(returns_to, exit)| (exit, returns_to)),
        );
    }
    let calls = entries
        .into_iter()
        .filter_map(|(exit, [bytecode, _, offset])| {
            let (returns_to, exit) = match is_maglev {
                true => (*by_exit.get(&number(offset)?)?, number(offset)?),
                false => (number(offset)?, exit),
            };
            Some(Call {
                returns_to,
                exit,
                bytecode: number(bytecode),
            })
        });
    Some(calls.collect())
}

/// Gives places to return addresses. A caller is looked up at the byte before its own.
pub(super) fn place<P: Copy>(rows: &mut Vec<(u32, P)>, addresses: &[(u32, P)]) {
    let mut all = BTreeMap::from_iter(rows.iter().copied());
    for &(address, place) in addresses {
        all.insert(address, row_at(rows, address).copied().unwrap_or(place));
        all.insert(address.saturating_sub(1), place);
    }
    *rows = all.into_iter().collect();
}

/// Gives each call's exit the place of the call.
pub(super) fn place_exits<P: Copy>(rows: &mut Vec<(u32, P)>, calls: &[Call]) {
    let exits = calls
        .iter()
        .filter_map(|call| Some((call.exit, *row_at(rows, call.returns_to.checked_sub(1)?)?)));
    let exits = Vec::from_iter(exits);
    place(rows, &exits);
}
