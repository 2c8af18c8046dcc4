//! The text formats whose rows are `VALUES @ ADDRESSES`: counts, heaps and contention.

use std::collections::BTreeMap;

use super::builder::{Builder, Frame};
use super::values::{Kind, numbers};
use super::{address, first_word};
use crate::format::reader::{Fault, check_depth, excerpt};

/// A row, to which the comments below it may still add.
#[derive(Default)]
struct Row<'a> {
    values: Vec<u64>,
    addresses: Vec<Frame<'a>>,
    /// Go's own reading of the addresses, with inlined calls.
    named: Vec<Frame<'a>>,
    labels: Vec<(String, String)>,
}

struct Reader<'a> {
    kind: Kind<'a>,
    builder: Builder<'a>,
    row: Option<Row<'a>>,
    /// The sum of the rows' first values.
    total: u64,
    is_java: bool,
    in_trailer: bool,
}

/// Reads the lines after the header.
pub(super) fn convert<'a>(
    mut kind: Kind<'a>,
    lines: impl Iterator<Item = (usize, &'a str)> + Clone,
) -> Result<Vec<u8>, Fault> {
    for (number, line) in lines.clone().take_while(|(_, line)| !starts_trailer(line)) {
        survey(&mut kind, line).map_err(Fault::at(number))?;
    }
    let mut reader = Reader {
        is_java: matches!(kind, Kind::JavaHeap),
        kind,
        builder: Builder::default(),
        row: None,
        total: 0,
        in_trailer: false,
    };
    for (number, line) in lines {
        reader.line(line).map_err(Fault::at(number))?;
    }
    reader.end_row()?;
    if let Kind::Count { total, .. } = reader.kind
        && total != reader.total
    {
        let found = reader.total;
        let cause = format!("the rows add up to {found}, not {total}; is the file cut short?");
        return Err(cause.into());
    }
    Ok(reader.builder.finish(&reader.kind.types(), 0)?)
}

/// Learns how the rows are to be scaled.
fn survey(kind: &mut Kind<'_>, line: &str) -> Result<(), String> {
    if line.starts_with('#') {
        return Ok(());
    }
    if let Some((values, _)) = line.split_once('@') {
        if let Kind::Contention(contention) = kind {
            contention.observe(&numbers(values)?);
        }
    } else if let Some((name, value)) = line.split_once('=') {
        kind.set(name.trim(), value.trim())?;
    }
    Ok(())
}

/// The memory map has a heading. Java's names have none.
fn starts_trailer(line: &str) -> bool {
    let heading = line.starts_with("--- Memory map") || line.starts_with("MAPPED_LIBRARIES");
    heading || line.starts_with("0x") && address(first_word(first_word(line).1).0).is_none()
}

impl<'a> Reader<'a> {
    fn line(&mut self, line: &'a str) -> Result<(), String> {
        self.in_trailer |= starts_trailer(line);
        if self.in_trailer {
            self.builder.trailer(line)
        } else if let Some(comment) = line.strip_prefix('#') {
            (self.row.as_mut()).map_or(Ok(()), |row| row.comment(comment.trim_start()))
        } else if let Some((values, addresses)) = line.split_once('@') {
            self.end_row()?;
            self.start_row(&numbers(values)?, addresses)
        } else if let Some((name, value)) = line.split_once('=') {
            self.is_java |= (name.trim(), value.trim()) == ("format", "java");
            Ok(())
        } else if line.is_empty() {
            Ok(())
        } else {
            let line = excerpt(line);
            Err(format!(
                "the line {line} is not a row: values, `@`, and addresses"
            ))
        }
    }

    fn start_row(&mut self, numbers: &[u64], addresses: &str) -> Result<(), String> {
        let mut row = Row {
            values: self.kind.values(numbers)?,
            ..Row::default()
        };
        self.total = self.total.saturating_add(numbers[0]);
        let size = self.kind.object_size(numbers);
        (row.labels).extend(size.map(|size| ("bytes".into(), size.to_string())));
        for word in addresses.split_whitespace() {
            match address(word).ok_or_else(|| format!("{} is not an address", excerpt(word)))? {
                number if self.is_java => row.addresses.push(Frame::at(number)),
                // Go fills up a stack that it did not record.
                0 => {}
                address => row.addresses.push(Frame::returning_to(address)),
            }
            check_depth(row.addresses.len())?;
        }
        self.row = Some(row);
        Ok(())
    }

    fn end_row(&mut self) -> Result<(), String> {
        let Some(row) = self.row.take() else {
            return Ok(());
        };
        let frames = match row.named.is_empty() {
            true => row.addresses,
            false => row.named,
        };
        self.builder.sample(&frames, &row.values, &row.labels)
    }
}

impl<'a> Row<'a> {
    /// Takes `labels: {"key":"value"}`, or `ADDRESS NAME+OFFSET FILE:LINE`. Other comments say nothing.
    fn comment(&mut self, text: &'a str) -> Result<(), String> {
        let (word, rest) = first_word(text);
        if word == "labels:" {
            let labels: BTreeMap<String, String> = serde_json::from_str(rest)
                .map_err(|error| format!("the labels {} are damaged: {error}", excerpt(rest)))?;
            self.labels.extend(labels);
        } else if let Some(address @ 1..) = address(word) {
            let (name, rest) = rest.split_once("+0x").unwrap_or((rest, ""));
            let (_offset, source) = first_word(rest);
            let frame = Frame {
                name,
                ..Frame::at(address)
            };
            self.named.push(frame.with_source(source));
        }
        check_depth(self.named.len())
    }
}
