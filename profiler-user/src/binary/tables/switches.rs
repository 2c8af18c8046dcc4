//! Rows for the functions of well-known libraries that switch stacks, whose own are not true.

use profiler_unwind::arch::Rule;

use super::{Binary, CompileError, Rows, arch};

/// Their unwind information goes on describing the old stack after they have left it.
const SWITCHERS: [&str; 5] = [
    "swapcontext",
    "setcontext",
    "jump_fcontext",
    "ontop_fcontext",
    "slp_switch",
];
/// A greenlet runs on the thread's stack, below frames that were its creator's and may be gone.
/// Its first function is the first of these that the library has.
const GREENLET_STARTS: [&str; 2] = ["UserGreenlet15inner_bootstrap", "g_initialstub"];

const MAX_NAME_BYTES: u64 = 4 << 20;
const MAX_SWITCHER_BYTES: u64 = 4096;

pub(super) fn rows(binary: &Binary, _: &Rows) -> Result<Rows, CompileError> {
    let parts = [&SWITCHERS[..], &GREENLET_STARTS].concat();
    let symbols = binary.symbols_with(&parts, MAX_NAME_BYTES);
    let named = |part: &'static str| {
        let symbols = symbols.iter().filter(move |(name, _)| name.contains(part));
        symbols.map(|(_, addresses)| addresses.clone())
    };
    let mut found = Vec::new();
    for function in SWITCHERS.into_iter().flat_map(named) {
        let end = function.end.min(function.start + MAX_SWITCHER_BYTES);
        let code = binary.loaded(function.start..end, "code")?;
        let switch = arch::first_switch(&code, function.start);
        found.extend(switch.map(|switch| (switch..function.end, Rule::UNSUPPORTED)));
    }
    let start = GREENLET_STARTS
        .into_iter()
        .find(|part| named(part).next().is_some());
    found.extend(
        start
            .into_iter()
            .flat_map(named)
            .map(|function| (function, Rule::ROOT)),
    );

    found.sort_by_key(|(addresses, _)| addresses.start);
    let mut rows = binary.no_rows();
    for (addresses, rule) in found {
        rows.push(addresses, rule)?;
    }
    Ok(rows)
}
