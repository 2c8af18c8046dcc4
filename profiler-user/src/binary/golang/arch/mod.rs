//! The parts of reading Go programs that depend on the instruction set.

#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod own;

use std::ops::Range;

use profiler_unwind::arch::Rule;

pub use self::own::{Code, FINDS_GOROUTINE, QUANTUM, RELATIVE_RELOCATION};
use super::GoTable;
use crate::binary::source::Source;

const MAX_RUNS: usize = 1 << 16;

type Row = (Range<u64>, Rule);
/// A range of addresses, and the bytes that the function has taken of the stack there.
type Run = (Range<u64>, i32);

impl<S: Source> GoTable<S> {
    /// Gives the rule for all Go code, by ascending address.
    pub fn each_row<E>(
        &self,
        mut emit: impl FnMut(Range<u64>, Rule) -> Result<(), E>,
    ) -> Result<(), E> {
        // Rows wait for the next function, which may claim the byte before it.
        let mut waiting: Vec<Row> = Vec::new();
        let mut end = 0;
        for function in (0..self.count).map_while(|index| self.function(index)) {
            if function.range.start < end || function.range.end < function.range.start {
                break;
            }
            end = function.range.end;
            let runs = self.runs(&function, function.frame_sizes);
            let rows = self.rows(&function, &Vec::from_iter(runs.take(MAX_RUNS)));
            let next = rows.first().map_or(end, |(range, _)| range.start);
            for (range, rule) in std::mem::replace(&mut waiting, rows) {
                if range.start < next {
                    emit(range.start..range.end.min(next), rule)?;
                }
            }
        }
        (waiting.into_iter()).try_for_each(|(range, rule)| emit(range, rule))
    }
}
