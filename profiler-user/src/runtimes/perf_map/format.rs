//! The lines of a perf map: `START SIZE NAME`, with both numbers in hexadecimal.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use crate::runtimes::logs::index::{Entry, Index, When};
use crate::runtimes::logs::{Format, MAX_NAME, hash};

pub(in crate::runtimes) struct Lines;

impl Format for Lines {
    fn name(&self) -> &'static str {
        "perf map"
    }

    fn read(
        &mut self,
        input: BufReader<&File>,
        position: &mut u64,
        end: u64,
        written: When,
        index: &mut Index,
    ) -> io::Result<()> {
        let input = input.take(end.saturating_sub(*position));
        read(input, position, written, index)
    }

    fn until_end<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        until_end(bytes)
    }
}

/// Adds the whole lines of `input`, which starts at the file offset `*position`, and moves past them.
fn read(
    mut input: impl BufRead,
    position: &mut u64,
    written: When,
    index: &mut Index,
) -> io::Result<()> {
    const NUMBERS: usize = 64;
    let mut line = Vec::new();
    loop {
        line.clear();
        let mut start = input.by_ref().take((NUMBERS + MAX_NAME) as u64);
        let mut length = start.read_until(b'\n', &mut line)? as u64;
        let mut rest = Vec::new();
        while line.last() != Some(&b'\n') && rest.last() != Some(&b'\n') {
            rest.clear();
            match input.by_ref().take(1 << 16).read_until(b'\n', &mut rest)? {
                0 => return Ok(()),
                more => length += more as u64,
            }
        }
        if let Some((start, size, name)) = parse(&line)
            && let Some(end) = start.checked_add(size)
        {
            index.insert(Entry {
                start,
                end,
                name_at: *position + (line.len() - name.len()) as u64,
                hash: hash(until_end(name)),
                lines_at: 0,
                written,
            });
        }
        *position += length;
    }
}

/// The name at the start of these bytes.
fn until_end(bytes: &[u8]) -> &[u8] {
    let bytes = &bytes[..bytes.len().min(MAX_NAME)];
    let end = bytes.iter().position(|&byte| byte == b'\n');
    bytes[..end.unwrap_or(bytes.len())].trim_ascii_end()
}

/// The two numbers, and the rest of the line.
fn parse(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let (start, rest) = number(line)?;
    let (size, rest) = number(rest)?;
    Some((start, size, rest.trim_ascii_start())).filter(|(.., name)| !name.is_empty())
}

fn number(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.trim_ascii_start();
    let (word, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
    let digits = word.strip_prefix(b"0x").or(word.strip_prefix(b"0X"));
    let digits = str::from_utf8(digits.unwrap_or(word)).ok()?;
    Some((u64::from_str_radix(digits, 16).ok()?, rest))
}
