//! Rows from a Go program's function table.

use super::{Binary, CompileError, Rows};
use crate::binary::golang::GoTable;

pub(super) fn rows(binary: &Binary, _known: &Rows) -> Result<Rows, CompileError> {
    let mut rows = binary.no_rows();
    if let Some(table) = GoTable::find(&binary.source, &binary.elf) {
        table.each_row(|range, rule| rows.push(range, rule))?;
    }
    Ok(rows)
}
