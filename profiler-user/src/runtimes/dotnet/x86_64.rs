//! The runtime's functions in assembly that its unwind rows cannot walk. They have no symbols.

use std::ops::Range;

use memchr::memmem::{find, find_iter};
use profiler_unwind::runtime::dotnet::mark;

/// `OnHijackTripThread` pushes a place for the return address, and then `rbp`, `rbx` and `r15` to `r12`.
const TRIP_START: &[u8] = b"\x50\x55\x53\x41\x57\x41\x56\x41\x55\x41\x54";
const TRIP_END: &[u8] = b"\x5b\x5d\xc3";
const MAX_TRIP_BYTES: usize = 128;

/// Each `CallSignalHandlerWrapper` is `push rbp; call; pop rbp; ret`, and follows the number 6.
const WRAPPER_START: &[u8] = b"\x55\xe8";
const BETWEEN_WRAPPERS: &[u8] = b"\x5d\xc3\x06\0\0\0";
const WRAPPER_RETURN: usize = 6;

/// Offsets in the code, and their marks.
pub(super) fn special_code(code: &[u8]) -> Option<Vec<(Range<usize>, u8)>> {
    let start = find(code, TRIP_START)?;
    let size = find(&code[start..], TRIP_END).filter(|&size| size < MAX_TRIP_BYTES)?;
    let mut found = vec![
        (start.checked_sub(1)?..start, mark::HIJACKED),
        (start..start + size + TRIP_END.len(), mark::TRIPPED),
    ];
    let returns = find_iter(code, BETWEEN_WRAPPERS).find_map(|first| {
        let is_wrapper = code[first.checked_sub(WRAPPER_RETURN)?..].starts_with(WRAPPER_START);
        let second = find(code.get(first..first + 16)?, WRAPPER_START)?;
        is_wrapper.then_some([first, first + second + WRAPPER_RETURN])
    });
    let calls = returns.into_iter().flatten().map(|end| end - 1..end);
    found.extend(calls.zip([mark::FAULTED, mark::FAULTED_OFF_ALIGNMENT]));
    Some(found)
}
