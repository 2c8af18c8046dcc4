//! The bytes of the code that has no rows yet.

use std::ops::Range;

use profiler_unwind::arch::Rule;

use super::{Binary, CompileError, Rows};

/// Inference needs four bytes of memory for each. The smallest gaps are taken first.
pub(super) const MAX_BYTES: u64 = 6 << 20;
const MAX_GAPS: usize = 1 << 18;
/// In a binary with more code than this, gaps that have the shape of padding are not even read.
const SMALL_BINARY_BYTES: u64 = 4 << 20;
const FUNCTION_ALIGNMENT: u64 = 16;
const WINDOW_BYTES: u64 = 16 << 10;

pub(super) struct Gap {
    pub addresses: Range<u64>,
    /// Where its bytes start in [`Gaps::bytes`].
    pub index: usize,
}

pub(super) struct Gaps {
    /// In order of address.
    pub list: Vec<Gap>,
    pub bytes: Vec<u8>,
}

impl Gaps {
    /// Reads the gaps, and drops those that `is_padding`.
    pub fn read(
        binary: &Binary,
        known: &Rows,
        is_padding: impl Fn(&[u8]) -> bool,
    ) -> Result<Self, CompileError> {
        let mut gaps = Self {
            list: Vec::new(),
            bytes: Vec::new(),
        };
        let (mut window_start, mut window) = (0, Vec::new());
        for addresses in worth_reading(binary, known) {
            if addresses.end > window_start + window.len() as u64 {
                window_start = addresses.start;
                let end = addresses.end.max(window_start + WINDOW_BYTES);
                window = binary.loaded(window_start..end, "code")?;
            }
            let inside = |address| (address - window_start) as usize;
            let bytes = window.get(inside(addresses.start)..inside(addresses.end));
            if let Some(bytes) = bytes.filter(|bytes| !is_padding(bytes)) {
                let index = gaps.bytes.len();
                gaps.list.push(Gap { addresses, index });
                gaps.bytes.extend_from_slice(bytes);
            }
        }
        Ok(gaps)
    }

    /// The indices in [`Self::bytes`] from an address to the end of its gap.
    pub fn locate(&self, address: u64) -> Option<Range<usize>> {
        let gap = self
            .list
            .partition_point(|gap| gap.addresses.end <= address);
        let Gap { addresses, index } = self.list.get(gap)?;
        let start = index + address.checked_sub(addresses.start)? as usize;
        Some(start..start + (addresses.end - address) as usize)
    }
}

fn worth_reading(binary: &Binary, known: &Rows) -> Vec<Range<u64>> {
    let size = |range: &Range<u64>| range.end - range.start;
    let code = binary.code();
    let small = code.iter().map(size).sum::<u64>() <= SMALL_BINARY_BYTES;

    let mut gaps = Vec::new();
    for range in code {
        let mut pieces = known.within(range).peekable();
        while gaps.len() < MAX_GAPS
            && let Some((gap, rule)) = pieces.next()
        {
            let aligns = size(&gap) < FUNCTION_ALIGNMENT && gap.end % FUNCTION_ALIGNMENT == 0;
            // The end of glibc's `clone` is as short as padding. It leads to a thread's root.
            let before_root = pieces.peek().is_none_or(|(_, next)| *next == Rule::ROOT);
            if rule == Rule::NO_ROW && size(&gap) <= MAX_BYTES && (small || !aligns || before_root)
            {
                gaps.push(gap);
            }
        }
    }
    gaps.sort_by_key(size);
    let mut total = 0;
    gaps.retain(|gap| {
        total += size(gap);
        total <= MAX_BYTES
    });
    gaps.sort_by_key(|gap| gap.start);
    gaps
}
