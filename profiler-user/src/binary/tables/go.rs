//! Rows from a Go program's function table.

use std::cell::Cell;
use std::io;

use super::binary::Input;
use super::{Binary, CompileError, Rows};
use crate::binary::elf::Elf;
use crate::binary::golang::GoTable;
use crate::binary::source::Source;

pub(super) fn rows(binary: &Binary, _known: &Rows) -> Result<Rows, CompileError> {
    let reader = Reader {
        input: binary.input(),
        size: binary.input().size()?,
        error: Cell::new(None),
    };
    let mut rows = binary.no_rows();
    if let Some(table) = Elf::parse(&reader).and_then(|elf| GoTable::find(&reader, &elf)) {
        table.each_row(|range, rule| rows.push(range, rule))?;
    }
    reader
        .error
        .take()
        .map_or(Ok(rows), |error| Err(error.into()))
}

/// Remembers a failed read, which the Go reader takes for the end of the table.
struct Reader<'a> {
    input: &'a dyn Input,
    size: u64,
    error: Cell<Option<io::Error>>,
}

impl Source for Reader<'_> {
    fn read_some(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let count = buffer.len().min(self.size.saturating_sub(offset) as usize);
        if let Err(error) = self.input.fill(&mut buffer[..count], offset) {
            self.error.set(Some(error));
            return 0;
        }
        count
    }
}
