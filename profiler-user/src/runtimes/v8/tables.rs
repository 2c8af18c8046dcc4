//! Decodes V8's tables of positions.

/// How a position table stores the distance between two offsets in the code.
#[derive(Clone, Copy, Debug)]
pub(super) enum OffsetCoding {
    /// A signed number, which is negated and less one for an expression.
    FlagInSign,
    /// An unsigned number above this many bits of flags.
    LowFlags(u8),
}

/// A `SourcePosition`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SourcePosition(pub u64);

impl SourcePosition {
    /// Either number is -1 if there is none.
    pub fn new(in_script: i32, inlining: i32) -> Self {
        let [in_script, inlining] = [in_script, inlining].map(|n| n.wrapping_add(1) as u64);
        Self((in_script & 0x3fff_ffff) << 1 | (inlining & 0xffff) << 31)
    }

    /// The index of a UTF-16 unit in the script. V8's own builtins have none.
    pub fn in_script(self) -> Option<u32> {
        (self.0 & 1 == 0).then_some(())?;
        (self.0 as u32 >> 1 & 0x3fff_ffff).checked_sub(1)
    }

    /// The inlined call that it lies in.
    pub fn inlining(self) -> Option<u16> {
        ((self.0 >> 31) as u16).checked_sub(1)
    }
}

/// Takes a number of seven bits to a byte, the lowest first.
pub(super) fn unsigned(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}

/// The position that holds from each offset on, in ascending order.
pub(super) fn positions(
    mut table: &[u8],
    coding: OffsetCoding,
) -> Option<Vec<(u32, SourcePosition)>> {
    let mut rows = Vec::new();
    // The function's entry has the offset -1.
    let (mut offset, mut position) = (-1i64, 0u64);
    while !table.is_empty() {
        let distance = match coding {
            OffsetCoding::FlagInSign => unsigned(&mut table)? >> 1,
            OffsetCoding::LowFlags(bits) => unsigned(&mut table)? >> bits,
        };
        offset = offset.checked_add_unsigned(distance)?;
        let zigzag = unsigned(&mut table)?;
        position = position.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
        rows.push((offset.max(0).try_into().ok()?, SourcePosition(position)));
    }
    Some(rows)
}

/// For baseline code: where the machine code of each bytecode starts, and that bytecode's offset.
///
/// The table has the length of the prologue, and then that of each bytecode's machine code.
pub(super) fn baseline_offsets(
    mut table: &[u8],
    bytecode: &[u8],
    sizes: &[u8],
) -> Option<Vec<(u32, u32)>> {
    let count = sizes.len() / 3;
    let mut rows = Vec::new();
    let (mut start, mut offset) = (unsigned(&mut table)?, 0);
    while let Some(&first) = bytecode.get(offset) {
        rows.push((start.try_into().ok()?, offset.try_into().ok()?));
        start = start.checked_add(unsigned(&mut table)?)?;
        // The first four bytecodes are the prefixes for wide and for extra wide operands, twice.
        let (prefix, width) = match first {
            0 | 2 => (1, 1),
            1 | 3 => (1, 2),
            _ => (0, 0),
        };
        let operation = usize::from(*bytecode.get(offset + prefix)?);
        let size = *sizes
            .get(width * count..(width + 1) * count)?
            .get(operation)?;
        offset += prefix + usize::from(size.max(1));
    }
    (offset == bytecode.len() && table.is_empty()).then_some(rows)
}

/// The row that holds at `offset`, in rows that ascend.
pub(super) fn row_at<T>(rows: &[(u32, T)], offset: u32) -> Option<&T> {
    let after = rows.partition_point(|&(start, _)| start <= offset);
    rows.get(after.checked_sub(1)?).map(|(_, value)| value)
}
