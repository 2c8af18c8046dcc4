//! Finds an instruction's line in a code object's line table.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    /// `co_lnotab`: pairs of a step in bytes and a step in lines. Positions count bytes.
    Increments,
    /// Pairs of a length in bytes and a step in lines. Positions count instructions from here on.
    Ranges,
    /// Entries of varying length, which have columns too.
    Locations,
}

impl Format {
    /// `None` for an instruction that has no line, or that the table does not reach.
    pub fn line(self, table: &[u8], first_line: u32, position: i32) -> Option<u32> {
        let Ok(position) = u64::try_from(position) else {
            return Some(first_line);
        };
        let step = match self {
            Self::Increments => Some(increments(table, position)),
            Self::Ranges => ranges(table, position * 2),
            Self::Locations => locations(table, position),
        };
        u32::try_from(i64::from(first_line) + step?).ok()
    }
}

fn pairs(table: &[u8]) -> impl Iterator<Item = (u64, i8)> {
    let mut end = 0;
    table.chunks_exact(2).map(move |pair| {
        end += u64::from(pair[0]);
        (end, pair[1] as i8)
    })
}

fn increments(table: &[u8], byte: u64) -> i64 {
    let passed = pairs(table).take_while(|&(start, _)| start <= byte);
    passed.map(|(_, step)| i64::from(step)).sum()
}

fn ranges(table: &[u8], byte: u64) -> Option<i64> {
    let mut line = 0;
    for (end, step) in pairs(table) {
        let has_line = step != i8::MIN;
        line += if has_line { step.into() } else { 0 };
        if byte < end {
            return has_line.then_some(line);
        }
    }
    None
}

/// Only an entry's first byte has its top bit set. Below that are its kind and its length.
fn locations(table: &[u8], instruction: u64) -> Option<i64> {
    const ONE_LINE: u8 = 10;
    const NO_COLUMNS: u8 = 13;
    const LONG: u8 = 14;
    const NONE: u8 = 15;
    let (mut line, mut end) = (0, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let kind = entry[0] >> 3 & 15;
        line += match kind {
            ONE_LINE..NO_COLUMNS => (kind - ONE_LINE).into(),
            NO_COLUMNS | LONG => signed_varint(&entry[1..])?,
            _ => 0,
        };
        end += u64::from(entry[0] & 7) + 1;
        if instruction < end {
            return (kind != NONE).then_some(line);
        }
    }
    None
}

/// Six bits a byte, lowest first, and the sign in the lowest bit.
fn signed_varint(bytes: &[u8]) -> Option<i64> {
    let last = bytes.iter().take(6).position(|byte| byte & 64 == 0)?;
    let digits = bytes[..=last].iter().rev();
    let value = digits.fold(0, |value, byte| value << 6 | i64::from(byte & 63));
    Some(if value & 1 == 0 {
        value >> 1
    } else {
        -(value >> 1)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        /// The kernel sends only the start of a long table.
        #[test]
        fn a_table_cut_short_gives_the_same_line_or_none(
            table: Vec<u8>, cut in 0..100usize, first_line: u32, position in -1..400,
        ) {
            for format in [Format::Ranges, Format::Locations] {
                let short = format.line(&table[..cut.min(table.len())], first_line, position);
                prop_assert!(short.is_none() || short == format.line(&table, first_line, position));
            }
        }
    }
}
