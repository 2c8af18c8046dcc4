//! Finds the line that `caller` and `warn` would give.
//!
//! A block of one statement does not become the current one, and nor does an `elsif`. Such a
//! statement stays in the tree of ops, nulled. So the current statement's tree is searched for the
//! op, which has the line of the last nulled statement on the way to it.
//!
//! ```text
//! 1  if ($ready) {       nextstate 1, and( padsv, scope( nulled nextstate 2, entersub ) )
//! 2      send() }
//! ```

use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::perl::ops::Op;
use serde::{Deserialize, Serialize};

/// The most ops that one search reads.
const MAX_OPS: usize = 8192;
const OP_NULL: u16 = 0;

/// The codes of some ops, which differ between versions.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Codes {
    pub next_state: u16,
    pub scope: u16,
    pub leaving: [u16; 3],
}

/// An op, by the low half of an address.
#[derive(Clone, Copy)]
pub(super) enum Sought {
    Op(u32),
    /// The call that returns to this one.
    ReturnTo(u32),
}

/// `None` unless the statement still has the line that the sample saw, and holds the op.
pub(super) fn refine(
    memory: &impl Memory,
    codes: Codes,
    (statement, line): (u64, u32),
    sought: Sought,
) -> Option<u32> {
    let statement: Op = memory.read(statement)?;
    (statement.line == line && statement.has_sibling()).then_some(())?;
    let mut pending = vec![(statement.sibling, line)];
    for count in 0..MAX_OPS {
        let (address, mut line) = pending.pop()?;
        let op: Op = memory.read(address)?;
        // The root's sibling is the next statement.
        let is_root = count == 0;
        if !is_root && op.code() == OP_NULL && op.target == u64::from(codes.next_state) {
            line = op.line;
        }
        let is_found = match sought {
            Sought::Op(low) => address as u32 == low,
            Sought::ReturnTo(low) => op.next as u32 == low && op.code() != codes.scope,
        };
        if is_found {
            return Some(line);
        }
        pending.extend((!is_root && op.has_sibling()).then_some((op.sibling, line)));
        pending.extend(op.has_children().then_some((op.first_child, line)));
    }
    None
}
