//! The memory map that ends a legacy profile, in either of its spellings:
//!
//! ```text
//! 00400000-00402000 r-xp 00001000 08:01 1234   /opt/shop
//! 00400000-00402000: $build/shop (@1000)
//! ```
//!
//! A line such as `build=/opt` defines what a later path starts with.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::first_word;

pub(super) struct Mapping<'a> {
    pub range: Range<u64>,
    pub offset: u64,
    /// A variable's value, and the rest.
    pub path: [&'a str; 2],
}

#[derive(Default)]
pub(super) struct Maps<'a> {
    mappings: Vec<Mapping<'a>>,
    variables: FxHashMap<&'a str, &'a str>,
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

impl<'a> Maps<'a> {
    pub fn add(&mut self, line: &'a str) {
        if let Some(mapping) = self.parse(line) {
            self.mappings.push(mapping);
        } else if let Some((name, value)) = line.split_once('=') {
            self.variables.insert(name.trim(), value.trim());
        }
    }

    pub fn count(&self) -> usize {
        self.mappings.len() + self.variables.len()
    }

    pub fn into_sorted(mut self) -> Vec<Mapping<'a>> {
        self.mappings.sort_by_key(|mapping| mapping.range.start);
        self.mappings
    }

    fn parse(&self, line: &'a str) -> Option<Mapping<'a>> {
        let (range, rest) = first_word(line);
        let (start, end) = range.trim_end_matches(':').split_once('-')?;
        let range = hex(start)?..hex(end)?;
        let (path, offset) = match first_word(rest) {
            (rights, rest) if rights.len() == 4 && rights.chars().all(|c| "rwxps-".contains(c)) => {
                let (offset, rest) = first_word(rest);
                let (_device, rest) = first_word(rest);
                let (_inode, path) = first_word(rest);
                (path, offset)
            }
            _ => match rest.split_once("(@") {
                Some((path, rest)) => (path.trim_end(), rest.split_once(')')?.0),
                None => (rest, "0"),
            },
        };
        let (head, tail) = path.split_at(path.find('/').unwrap_or(path.len()));
        let value = (head.strip_prefix('$')).and_then(|name| self.variables.get(name));
        Some(Mapping {
            range,
            offset: hex(offset)?,
            path: [value.copied().unwrap_or(head), tail],
        })
    }
}
