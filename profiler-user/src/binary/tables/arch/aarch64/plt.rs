//! Rows for the procedure linkage table, which linkers leave without any.

use profiler_unwind::arch::Rule;

use crate::binary::aarch64::{Height, decode};
use crate::binary::tables::{Binary, CompileError, Rows};

const SECTIONS: [&str; 2] = [".plt", ".iplt"];
const MAX_SECTION_BYTES: u64 = 4 << 20;

/// A stub loads an address and jumps there. Those for lazy binding push two registers first.
pub(crate) fn plt_rows(binary: &Binary, _known: &Rows) -> Result<Rows, CompileError> {
    let sections = SECTIONS.iter().filter_map(|name| binary.section(name));
    let mut ranges: Vec<_> = sections.map(|section| section.addresses).collect();
    ranges.retain(|range| range.end - range.start <= MAX_SECTION_BYTES);
    ranges.sort_by_key(|range| range.start);

    let mut rows = binary.no_rows();
    for range in ranges {
        let mut height = Height::ENTRY;
        for step in decode(&binary.loaded(range.clone(), "PLT")?, range.start) {
            let rule = height.of_sp().map_or(Rule::UNSUPPORTED, Rule::leaf);
            rows.push(step.ip()..step.next_ip(), rule)?;
            height = match step.is_last() {
                true => Height::ENTRY,
                false => height.after(&step),
            };
        }
    }
    Ok(rows)
}
