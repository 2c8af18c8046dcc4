//! The Go functions, inlined ones included, that an address lies in.

use super::table::{Function, GoTable};
use crate::symbols::Symbol;
use crate::symbols::source::Source;

/// `PCDATA_InlTreeIndex` and `FUNCDATA_InlTree`
const INLINE_INDEX_TABLE: u32 = 2;
const INLINE_TREE_DATA: u8 = 3;
const MAX_INLINED: usize = 128;
const WITNESSES: usize = 16;
/// About how many functions are searched for witnesses, and how far into each.
const MAX_SEARCHED: u64 = 1024;
const MAX_RUNS: usize = 64;

impl<S: Source> GoTable<S> {
    /// Innermost first. `None` outside Go code.
    pub fn frames(&self, address: u64) -> Option<Vec<Symbol>> {
        let function = self.function_at(address)?;
        // The table also lists padding and some C code, but has no lines for them.
        self.value(&function, function.lines, address)?;
        let name = self.name(function.name)?;
        let Some((mut frames, call_site)) = self.inlined(&function, address, self.function_data)
        else {
            // The line at this address may belong to a function that we could not name.
            return Some(vec![go_symbol(name, function.start_line)]);
        };
        frames.push(self.placed(go_symbol(name, function.start_line), &function, call_site));
        Some(frames)
    }

    /// Some addresses in inlined code, from all over the program.
    pub(super) fn witnesses(&self) -> Vec<(Function, u64)> {
        let witness = |index| {
            let function = self.function(index)?;
            let indices = self.extra_table(&function, INLINE_INDEX_TABLE);
            let (run, _) = self
                .runs(&function, indices)
                .take(MAX_RUNS)
                .find(|run| run.1 >= 0)?;
            Some((function, run.start))
        };
        let indices = (0..self.count).step_by((self.count / MAX_SEARCHED).max(1) as usize);
        indices.filter_map(witness).take(WITNESSES).collect()
    }

    /// Whether every witness has a sound chain of calls, if `gofunc` lies at this file offset.
    pub(super) fn has_inline_trees(&self, data: u64, witnesses: &[(Function, u64)]) -> bool {
        // Zeros would pass for a call of the first function, from the first instruction.
        let first_name = self.name(0);
        let calls =
            (witnesses.iter()).map(|(function, at)| self.inlined(function, *at, Some(data)));
        let is_other = |call: &Symbol| Some(&call.name) != first_name.as_ref();
        let calls: Option<Vec<_>> = calls.collect();
        calls.is_some_and(|calls| calls.iter().any(|(chain, _)| chain.iter().any(is_other)))
    }

    /// The inlined calls, and an address that has the line of the outermost one's call.
    fn inlined(
        &self,
        function: &Function,
        mut address: u64,
        data: Option<u64>,
    ) -> Option<(Vec<Symbol>, u64)> {
        let indices = self.extra_table(function, INLINE_INDEX_TABLE);
        let mut frames = Vec::new();
        while let Some(index @ 0..) = self.value(function, indices, address) {
            let layout = self.layout;
            let call =
                data? + self.data(function, INLINE_TREE_DATA)? + index as u64 * layout.call_size;
            let name = self.name(self.read(call + layout.call_name)?)?;
            let start_line = layout.call_start_line.and_then(|at| self.read(call + at));
            frames.push(self.placed(go_symbol(name, start_line), function, address));
            address =
                function.range.start + u64::from(self.read::<u32>(call + layout.call_parent)?);
            if frames.len() > MAX_INLINED || !function.range.contains(&address) {
                return None;
            }
        }
        Some((frames, address))
    }

    fn placed(&self, symbol: Symbol, function: &Function, address: u64) -> Symbol {
        let number = |table| u32::try_from(self.value(function, table, address)?).ok();
        Symbol {
            file: number(function.files).and_then(|index| self.file_name(function, index)),
            line: number(function.lines).filter(|&line| line > 0),
            ..symbol
        }
    }
}

fn go_symbol(name: String, start_line: Option<u32>) -> Symbol {
    Symbol {
        name,
        start_line: start_line.filter(|&line| line > 0),
        is_go: true,
        ..Symbol::default()
    }
}
