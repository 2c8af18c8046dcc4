//! The names of one binary's offsets, in two generations.
//!
//! A large program shows new offsets for days, and most of them only once. So a name is kept only
//! while it is used in each generation.

use profiler_unwind::frame::FileOffset;
use rustc_hash::FxHashMap;

use crate::binary::symbols::Symbol;

/// A place in a hash table that is half empty.
const ENTRY_BYTES: usize = 2 * size_of::<(FileOffset, Box<[Symbol]>)>();
/// What the allocator adds to each block.
const BLOCK_BYTES: usize = 16;

#[derive(Default)]
pub(super) struct Recent {
    current: FxHashMap<FileOffset, Box<[Symbol]>>,
    previous: FxHashMap<FileOffset, Box<[Symbol]>>,
}

impl Recent {
    /// Returns the bytes that this adds to the current generation.
    pub fn insert(&mut self, offset: FileOffset, symbols: Vec<Symbol>) -> usize {
        let text = |text: &String| BLOCK_BYTES + text.capacity();
        let bytes = |symbol: &Symbol| {
            BLOCK_BYTES
                + size_of::<Symbol>()
                + text(&symbol.name)
                + symbol.file.as_ref().map_or(0, text)
        };
        let bytes: usize = symbols.iter().map(bytes).sum();
        let is_new = self.current.insert(offset, symbols.into()).is_none();
        bytes + usize::from(is_new) * ENTRY_BYTES
    }

    /// Notes that an offset is in use, and answers as [`Self::insert`] does. `None` if it is unknown.
    pub fn keep(&mut self, offset: FileOffset) -> Option<usize> {
        if self.current.contains_key(&offset) {
            return Some(0);
        }
        let symbols = self.previous.remove(&offset)?;
        Some(self.insert(offset, symbols.into()))
    }

    /// For an offset that has been inserted or kept in this generation.
    pub fn get(&self, offset: FileOffset) -> &[Symbol] {
        self.current.get(&offset).map_or(&[], |symbols| symbols)
    }

    pub fn renew(&mut self) {
        self.previous = std::mem::take(&mut self.current);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_lasts_while_each_generation_uses_it() {
        let symbols = vec![Symbol {
            name: "parse".into(),
            ..Symbol::default()
        }];
        let [hot, rare] = [1, 2].map(FileOffset);
        let mut recent = Recent::default();
        let bytes = recent.insert(hot, symbols.clone());
        recent.insert(rare, symbols.clone());
        assert_eq!(recent.keep(hot), Some(0));
        for _ in 0..2 {
            recent.renew();
            assert_eq!(recent.keep(hot), Some(bytes));
            assert_eq!(recent.get(hot), symbols);
        }
        assert_eq!(recent.keep(rare), None);
    }
}
