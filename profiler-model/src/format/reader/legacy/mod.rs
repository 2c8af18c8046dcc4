//! Turns the formats that pprof had before its protocol buffer into that protocol buffer.
//!
//! Go still serves them under `?debug=1`, and gperftools writes nothing else. Each is a header,
//! then rows of values and addresses, then perhaps the process's memory map:
//!
//! ```text
//! goroutine profile: total 3
//! 3 @ 0x401137 0x401181
//! #   0x401136   main.price+0x16   /src/shop/main.go:9
//! #   0x401180   main.main+0x20    /src/shop/main.go:14
//! ```

mod builder;
mod cpu;
mod maps;
mod rows;
mod threads;
mod values;

pub(super) use self::cpu::convert as convert_binary;
use super::{Fault, bytes};

/// The pprof message, or `None` if the text does not start as one of these formats does.
pub(super) fn convert_text(text: &str) -> Result<Option<Vec<u8>>, Fault> {
    let lines = bytes::lines(text).map(|(number, line)| (number, line.trim()));
    let mut lines = lines.skip_while(|(_, line)| line.is_empty() || line.starts_with('#'));
    let Some((number, first)) = lines.next() else {
        return Ok(None);
    };
    if first.starts_with("--- threadz ") || first.starts_with(threads::HEADING) {
        return threads::convert([(number, first)].into_iter().chain(lines)).map(Some);
    }
    if first.starts_with("goroutine ") && first.ends_with("]:") {
        let cause = "this is Go's dump of its stacks: fetch the profile without `debug=2`";
        return Err(Fault::at(number)(cause.into()));
    }
    let kind = values::Kind::of_header(first).map_err(Fault::at(number))?;
    kind.map(|kind| rows::convert(kind, lines)).transpose()
}

/// `0x4011a6`
fn address(word: &str) -> Option<u64> {
    u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()
}

/// Splits off the first word, and trims the rest.
fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}
