//! Writes a pprof message, a sample at a time.

use indexmap::IndexSet;
use prost::Message;
use prost::encoding::message::encode;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::maps::Maps;
use super::{address, first_word};
use crate::format::pprof::message;
use crate::format::reader::{MAX_LABELS, check_bytes, check_depth, checked_name};

/// The fields of `Profile` that are written an entry at a time.
const SAMPLE: u32 = 2;
const MAPPING: u32 = 3;
const LOCATION: u32 = 4;
const FUNCTION: u32 = 5;
/// About what a frame or a string takes here, besides its text.
const ENTRY_BYTES: usize = 128;

/// A sample type and its unit.
pub(super) type Type<'a> = (&'a str, &'a str);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Frame<'a> {
    pub address: u64,
    pub name: &'a str,
    pub file: &'a str,
    pub line: u32,
}

impl<'a> Frame<'a> {
    pub fn at(address: u64) -> Self {
        Self {
            address,
            ..Self::default()
        }
    }

    /// The call before a return address.
    pub fn returning_to(address: u64) -> Self {
        Self::at(address.saturating_sub(1))
    }

    /// Takes `FILE:LINE`, or a file alone.
    pub fn with_source(self, source: &'a str) -> Self {
        let parts = source.rsplit_once(':');
        let parts = parts.and_then(|(file, line)| Some((file, line.parse::<i32>().ok()?)));
        let (file, line) = parts.unwrap_or((source, 0));
        let line = line.max(0) as u32;
        Self { file, line, ..self }
    }
}

#[derive(Default)]
pub(super) struct Builder<'a> {
    out: Vec<u8>,
    /// Each one's index is one less than its place in the message, which starts with the empty one.
    strings: IndexSet<String, FxBuildHasher>,
    string_bytes: usize,
    frames: IndexSet<Frame<'a>, FxBuildHasher>,
    maps: Maps<'a>,
    /// Java's profiles number their frames, and name the numbers at the end.
    names: FxHashMap<u64, Frame<'a>>,
}

impl<'a> Builder<'a> {
    /// Adds a sample, whose frames start at the leaf.
    pub fn sample(
        &mut self,
        frames: &[Frame<'a>],
        values: &[u64],
        labels: &[(String, String)],
    ) -> Result<(), String> {
        check_depth(frames.len())?;
        if labels.len() > MAX_LABELS {
            return Err(format!("the sample has over {MAX_LABELS} labels"));
        }
        let mut sample = message::Sample::default();
        for &value in values {
            let value = value.try_into().map_err(|_| "a value is too large")?;
            sample.values.push(value);
        }
        for &frame in frames {
            let (index, _) = self.frames.insert_full(frame);
            sample.location_ids.push(index as u64 + 1);
        }
        for (key, text) in labels {
            sample.labels.push(message::Label {
                key: self.string(key)?,
                text: self.string(text)?,
                ..Default::default()
            });
        }
        encode(SAMPLE, &sample, &mut self.out);
        self.check_size()
    }

    /// Takes a line from after the samples: a mapping, or `0x12 name (File.java:7)`. Others say nothing.
    pub fn trailer(&mut self, line: &'a str) -> Result<(), String> {
        let (word, rest) = first_word(line);
        if let Some(number) = address(word) {
            let parts = rest.strip_suffix(')').and_then(|it| it.rsplit_once(" ("));
            let (name, source) = parts.unwrap_or((rest, ""));
            let frame = Frame {
                name: name.trim_end(),
                ..Frame::default()
            };
            self.names.insert(number, frame.with_source(source));
        } else {
            self.maps.add(line);
        }
        self.check_size()
    }

    /// The last of `types` is the main one. `period` is in its unit.
    pub fn finish(mut self, types: &[Type<'_>], period: u64) -> Result<Vec<u8>, String> {
        let mappings = std::mem::take(&mut self.maps).into_sorted();
        let mut is_written = vec![false; mappings.len()];
        for (id, frame) in (1..).zip(std::mem::take(&mut self.frames)) {
            let frame = self.names.get(&frame.address).copied().unwrap_or(frame);
            let mut location = message::Location {
                id,
                address: frame.address,
                ..Default::default()
            };
            let below = mappings.partition_point(|it| it.range.start <= frame.address);
            if let Some(index) = below.checked_sub(1)
                && let mapping = &mappings[index]
                && mapping.range.contains(&frame.address)
            {
                location.mapping_id = below as u64;
                if !std::mem::replace(&mut is_written[index], true) {
                    let mapping = message::Mapping {
                        id: location.mapping_id,
                        memory_start: mapping.range.start,
                        memory_limit: mapping.range.end,
                        file_offset: mapping.offset,
                        file_name: self.string(&mapping.path.concat())?,
                        ..Default::default()
                    };
                    encode(MAPPING, &mapping, &mut self.out);
                }
            }
            if !frame.name.is_empty() {
                let function = message::Function {
                    id,
                    name: self.string(frame.name)?,
                    file_name: self.string(frame.file)?,
                    ..Default::default()
                };
                encode(FUNCTION, &function, &mut self.out);
                location.lines.push(message::Line {
                    function_id: id,
                    line: frame.line.into(),
                });
            }
            encode(LOCATION, &location, &mut self.out);
            self.check_size()?;
        }

        let mut rest = message::Profile::default();
        for (name, unit) in types {
            let (name, unit) = (self.string(name)?, self.string(unit)?);
            rest.sample_types.push(message::ValueType { name, unit });
        }
        if period > 0 {
            rest.period_type = rest.sample_types.last().copied();
            rest.period = period.try_into().map_err(|_| "the period is too long")?;
        }
        rest.strings = Vec::from_iter([String::new()].into_iter().chain(self.strings));
        self.out.extend(rest.encode_to_vec());
        Ok(self.out)
    }

    fn string(&mut self, text: &str) -> Result<i64, String> {
        if text.is_empty() {
            return Ok(0);
        }
        let (index, is_new) = self.strings.insert_full(checked_name(text)?.to_owned());
        self.string_bytes += if is_new { text.len() } else { 0 };
        Ok(index as i64 + 1)
    }

    fn check_size(&self) -> Result<(), String> {
        let entries = self.frames.len() + self.strings.len() + self.names.len() + self.maps.count();
        check_bytes(self.out.len() + self.string_bytes + entries * ENTRY_BYTES)
    }
}
