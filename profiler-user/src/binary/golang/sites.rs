//! What the walk of a parked goroutine needs to know of an address.

use std::ops::Range;

use super::table::{Function, GoTable};
use crate::binary::source::Source;
use crate::binary::symbol::Symbol;

/// The runtime's functions lie among the first so many.
const MAX_RUNTIME_FUNCTIONS: u64 = 8192;

pub(crate) struct Site {
    pub function: Range<u64>,
    /// What the function has taken of the stack at this address.
    pub frame_bytes: u32,
    /// A stack ends here.
    pub is_root: bool,
    /// Innermost first, and never empty. Wrappers are left out, unless there is nothing else.
    pub symbols: Vec<Symbol>,
    pub is_wrapper: bool,
}

impl<S: Source> GoTable<S> {
    pub(crate) fn site(&self, address: u64) -> Option<Site> {
        let function = self.function_at(address)?;
        let frame_bytes = self.value(&function, function.frame_sizes, address)?;
        let (mut symbols, wrappers) = (self.frames(address)?, self.wrappers(address));
        let is_wrapper = !wrappers.contains(&false);
        let mut wrappers = wrappers.into_iter();
        symbols.retain(|_| is_wrapper || wrappers.next() != Some(true));
        (!symbols.is_empty()).then_some(Site {
            frame_bytes: frame_bytes.try_into().ok()?,
            is_root: function.flags & Function::TOP_FRAME != 0,
            function: function.range,
            symbols,
            is_wrapper,
        })
    }

    /// The functions of the package `runtime`, by ascending address.
    pub(crate) fn runtime_functions(&self) -> impl Iterator<Item = (String, Range<u64>)> {
        (0..self.count.min(MAX_RUNTIME_FUNCTIONS))
            .map_while(|index| self.function(index))
            .filter_map(|function| Some((self.name(function.name)?, function.range)))
            .filter(|(name, _)| name.starts_with("runtime."))
    }
}
