//! The Go functions, inlined ones included, that an address lies in.

use super::table::{Function, GoTable};
use crate::symbols::Symbol;
use crate::symbols::source::Source;

/// `PCDATA_InlTreeIndex` and `FUNCDATA_InlTree`
const INLINE_INDEX_TABLE: u32 = 2;
const INLINE_TREE_DATA: u8 = 3;
const MAX_INLINED: usize = 128;

impl<S: Source> GoTable<S> {
    /// Innermost first. `None` outside Go code.
    pub fn frames(&self, address: u64) -> Option<Vec<Symbol>> {
        let function = self.function_at(address)?;
        // The table also lists padding and some C code, but has no lines for them.
        self.value(&function, function.lines, address)?;
        let name = self.name(function.name)?;
        let Some((mut frames, call_site)) = self.inlined(&function, address) else {
            // The line at this address may belong to a function that we could not name.
            return Some(vec![go_symbol(name, function.start_line)]);
        };
        frames.push(self.placed(go_symbol(name, function.start_line), &function, call_site));
        Some(frames)
    }

    /// The inlined calls, and an address that has the line of the outermost one's call.
    fn inlined(&self, function: &Function, mut address: u64) -> Option<(Vec<Symbol>, u64)> {
        let indices = self.extra_table(function, INLINE_INDEX_TABLE);
        let mut frames = Vec::new();
        while let Some(index @ 0..) = self.value(function, indices, address) {
            let layout = self.layout;
            let call = self.data(function, INLINE_TREE_DATA)? + index as u64 * layout.call_size;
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
