//! How values travel: as `RowBinary` in data, and as escaped literals in SQL.

use std::fmt::Write;
use std::io;

/// A string literal. Every byte but letters and digits is escaped, so no text can end it.
pub(super) fn literal(text: &str) -> String {
    let mut sql = String::from("'");
    for byte in text.bytes() {
        if byte.is_ascii_alphanumeric() || byte == b'_' {
            sql.push(byte.into());
        } else {
            let _ = write!(sql, "\\x{byte:02X}");
        }
    }
    sql + "'"
}

/// `EXPRESSION IN (ITEMS)`, which old servers refuse without items.
pub(super) fn is_in(expression: &str, items: impl IntoIterator<Item = String>) -> String {
    match Vec::from_iter(items).join(",") {
        list if list.is_empty() => "0".into(),
        list => format!("{expression} IN ({list})"),
    }
}

/// Something that can be written as `RowBinary`.
pub(super) trait Put {
    fn put(&self, out: &mut Vec<u8>);
}

/// Something that can be read from `RowBinary`.
pub(super) trait Get: Sized {
    fn get(rest: &mut &[u8]) -> io::Result<Self>;
}

fn damaged() -> io::Error {
    io::Error::other("ClickHouse's answer is damaged or cut short")
}

fn put_length(length: usize, out: &mut Vec<u8>) {
    prost::encoding::encode_varint(length as u64, out);
}

/// Each item takes a byte or more, so a true length is within what is left.
fn get_length(rest: &mut &[u8]) -> io::Result<usize> {
    let length = prost::decode_length_delimiter(&mut *rest).ok();
    length
        .filter(|&length| length <= rest.len())
        .ok_or_else(damaged)
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Put for $integer {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }
        }

        impl Get for $integer {
            fn get(rest: &mut &[u8]) -> io::Result<Self> {
                let (bytes, after) = rest.split_first_chunk().ok_or_else(damaged)?;
                *rest = after;
                Ok(Self::from_le_bytes(*bytes))
            }
        }
    )*};
}

integers!(u8, i32, u32, u64);

impl Put for str {
    fn put(&self, out: &mut Vec<u8>) {
        put_length(self.len(), out);
        out.extend(self.as_bytes());
    }
}

impl Put for String {
    fn put(&self, out: &mut Vec<u8>) {
        self.as_str().put(out);
    }
}

impl<T: Put + ?Sized> Put for &T {
    fn put(&self, out: &mut Vec<u8>) {
        (**self).put(out);
    }
}

impl Get for String {
    fn get(rest: &mut &[u8]) -> io::Result<Self> {
        let length = get_length(rest)?;
        let bytes = rest.split_off(..length).ok_or_else(damaged)?;
        Ok(String::from_utf8_lossy(bytes).into())
    }
}

impl<T: Put> Put for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        put_length(self.len(), out);
        self.iter().for_each(|item| item.put(out));
    }
}

impl<T: Get> Get for Vec<T> {
    fn get(rest: &mut &[u8]) -> io::Result<Self> {
        (0..get_length(rest)?).map(|_| T::get(rest)).collect()
    }
}

/// A tuple is a run of columns.
macro_rules! tuples {
    ($(($($item:ident $index:tt),*))*) => {$(
        impl<$($item: Put),*> Put for ($($item,)*) {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$index.put(out);)*
            }
        }

        impl<$($item: Get),*> Get for ($($item,)*) {
            fn get(rest: &mut &[u8]) -> io::Result<Self> {
                Ok(($($item::get(rest)?,)*))
            }
        }
    )*};
}

tuples! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_literal_holds_nothing_that_sql_reads() {
        assert_eq!(literal("a'\\é"), r"'a\x27\x5C\xC3\xA9'");
    }

    #[test]
    fn a_row_that_is_cut_short_is_an_error() {
        let mut bytes = Vec::new();
        (7_u64, vec!["a", "bc"]).put(&mut bytes);
        let read = |mut bytes: &[u8]| <(u64, Vec<String>)>::get(&mut bytes).ok();
        assert_eq!(read(&bytes), Some((7, vec!["a".into(), "bc".into()])));
        assert!((0..bytes.len()).all(|length| read(&bytes[..length]).is_none()));
    }
}
