//! The runtime's functions in assembly that its unwind rows cannot walk. They have no symbols.

use std::ops::Range;

use memchr::memmem::find_iter;
use profiler_unwind::runtime::dotnet::mark;

/// `OnHijackTripThread` makes its frame in two instructions, and stores `x19` to `x28`, `x0` and `x1`.
const TRIP_STORES: [u32; 6] = [
    0xa901_53f3,
    0xa902_5bf5,
    0xa903_63f7,
    0xa904_6bf9,
    0xa905_73fb,
    0xa906_07e0,
];
const BEFORE_STORES: usize = 8;

/// `CallSignalHandlerWrapper0` follows the offset of its call's end, and starts with
/// `sub sp, sp, #144; stp x29, x30, [sp]`.
const WRAPPER: [u32; 3] = [WRAPPER_RETURN as u32, 0xd102_43ff, 0xa900_7bfd];
const WRAPPER_RETURN: usize = 16;

/// Offsets in the code, and their marks. The stack is never off its alignment.
pub(super) fn special_code(code: &[u8]) -> Option<Vec<(Range<usize>, u8)>> {
    let find = |words: &[u32]| {
        find_iter(code, bytemuck::cast_slice::<_, u8>(words)).find(|at| at % 4 == 0)
    };
    let start = find(&TRIP_STORES)?.checked_sub(BEFORE_STORES)?;
    let mut found = vec![(start.checked_sub(4)?..start, mark::HIJACKED)];
    let call = find(&WRAPPER).map(|at| at + WRAPPER_RETURN);
    found.extend(call.map(|at| (at..at + 4, mark::FAULTED)));
    Some(found)
}
