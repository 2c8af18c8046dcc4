//! The Go functions, inlined ones included, that an address lies in.

use super::table::{Function, GoTable};
use crate::binary::source::Source;
use crate::binary::symbol::Symbol;

/// `PCDATA_InlTreeIndex` and `FUNCDATA_InlTree`
const INLINE_INDEX_TABLE: u32 = 2;
const INLINE_TREE_DATA: u8 = 3;
const MAX_INLINED: usize = 128;
const WITNESSES: usize = 16;
/// About how many functions are searched for witnesses, and how far into each.
const MAX_SEARCHED: u64 = 1024;
const MAX_RUNS: usize = 64;
/// Every release counts this function as a wrapper. It lies among the first so many.
const KNOWN_WRAPPER: &str = "runtime.deferreturn";
const MAX_RUNTIME_FUNCTIONS: u64 = 8192;

/// A function, and its [`Function::kind`].
type Call = (Symbol, u8);

impl<S: Source> GoTable<S> {
    /// Innermost first. `None` outside Go code.
    pub fn frames(&self, address: u64) -> Option<Vec<Symbol>> {
        Some(
            self.calls(address)?
                .into_iter()
                .map(|(symbol, _)| symbol)
                .collect(),
        )
    }

    /// For each of [`Self::frames`], whether it is a wrapper that the compiler has made: for a `go`
    /// or `defer` statement, a method value, an embedded method or another calling convention.
    /// Go's own tracebacks and profiles leave those out.
    pub fn wrappers(&self, address: u64) -> Vec<bool> {
        let wrapper = *self.wrapper.get_or_init(|| {
            let mut functions =
                (0..self.count.min(MAX_RUNTIME_FUNCTIONS)).filter_map(|index| self.function(index));
            let known = functions.find(|function| {
                function.kind != 0 && self.name(function.name).as_deref() == Some(KNOWN_WRAPPER)
            });
            known.map(|function| function.kind)
        });
        let calls = self.calls(address).unwrap_or_default();
        calls
            .iter()
            .map(|(_, kind)| Some(*kind) == wrapper)
            .collect()
    }

    fn calls(&self, address: u64) -> Option<Vec<Call>> {
        let function = self.function_at(address)?;
        // The table also lists padding and some C code, but has no lines for them.
        self.value(&function, function.lines, address)?;
        let symbol = go_symbol(self.name(function.name)?, function.start_line);
        let Some((mut calls, call_site)) = self.inlined(&function, address, self.function_data)
        else {
            // The line at this address may belong to a function that we could not name.
            return Some(vec![(symbol, function.kind)]);
        };
        calls.push((self.placed(symbol, &function, call_site), function.kind));
        Some(calls)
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
        let is_other = |(call, _): &Call| Some(&call.name) != first_name.as_ref();
        let calls: Option<Vec<_>> = calls.collect();
        calls.is_some_and(|calls| calls.iter().any(|(chain, _)| chain.iter().any(is_other)))
    }

    /// The inlined calls, and an address that has the line of the outermost one's call.
    fn inlined(
        &self,
        function: &Function,
        mut address: u64,
        data: Option<u64>,
    ) -> Option<(Vec<Call>, u64)> {
        let indices = self.extra_table(function, INLINE_INDEX_TABLE);
        let mut frames = Vec::new();
        while let Some(index @ 0..) = self.value(function, indices, address) {
            let layout = self.layout;
            let call =
                data? + self.data(function, INLINE_TREE_DATA)? + index as u64 * layout.call_size;
            let name = self.name(self.read(call + layout.call_name)?)?;
            let start_line = layout.call_start_line.and_then(|at| self.read(call + at));
            let symbol = self.placed(go_symbol(name, start_line), function, address);
            frames.push((symbol, self.read(call + layout.call_kind)?));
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
