//! The parts of a pprof file, found but not yet decoded, so that a small file cannot take much memory.

use std::borrow::Cow;

use prost::Message;

use crate::Room;
use crate::format::pprof::message::ValueType;
use crate::format::reader::{MAX_MEASURES, bytes, checked_name};

/// The most samples, locations, functions, mappings and strings, together.
const MAX_ENTRIES: usize = 16 << 20;
/// The largest of them.
const MAX_ENTRY_BYTES: usize = 1 << 20;
/// An entry's place in its list, and in the map of its ids.
const SLOT_BYTES: usize = 64;
/// The most that a byte of an entry takes once it is decoded.
const DECODED_BYTES: usize = 16;
const MAX_COMMENTS: usize = 64;

#[derive(Default)]
pub(super) struct File<'a> {
    pub sample_types: Vec<ValueType>,
    pub samples: Vec<&'a [u8]>,
    pub mappings: Vec<&'a [u8]>,
    pub locations: Vec<&'a [u8]>,
    pub functions: Vec<&'a [u8]>,
    strings: Vec<Cow<'a, str>>,
    pub time: u64,
    pub duration: u64,
    pub period_type: Option<ValueType>,
    pub period: u64,
    pub comments: Vec<i64>,
    pub default_sample_type: i64,
    pub is_whole_run: bool,
}

impl<'a> File<'a> {
    pub fn parse(mut rest: &'a [u8], room: &Room) -> Result<Self, String> {
        let mut file = Self::default();
        for _ in 0..MAX_ENTRIES {
            if rest.is_empty() {
                if file.strings.first().is_none_or(|first| !first.is_empty()) {
                    return Err("the table of strings is missing, or lacks the empty one".into());
                }
                return Ok(file);
            }
            let key = varint(&mut rest)?;
            match key & 7 {
                0 => file.set(key >> 3, varint(&mut rest)? as i64),
                1 => drop(take(&mut rest, 8)?),
                2 => {
                    let length = varint(&mut rest)?;
                    let entry = take(&mut rest, length)?;
                    // A string that is not UTF-8 is copied. Any other entry is decoded, one at a time.
                    if key >> 3 != 6 {
                        room.fits(DECODED_BYTES * entry.len())?;
                    } else if !entry.is_ascii() {
                        room.take(2 * entry.len())?;
                    }
                    room.take(SLOT_BYTES)?;
                    file.add(key >> 3, entry)?;
                }
                5 => drop(take(&mut rest, 4)?),
                _ => return Err("it is not a protocol buffer".into()),
            }
        }
        Err(format!("it has over {MAX_ENTRIES} entries"))
    }

    fn set(&mut self, field: u64, value: i64) {
        match field {
            9 => self.time = value.max(0) as u64,
            10 => self.duration = value.max(0) as u64,
            12 => self.period = value.max(0) as u64,
            13 if self.comments.len() < MAX_COMMENTS => self.comments.push(value),
            14 => self.default_sample_type = value,
            1001 => self.is_whole_run = value != 0,
            _ => {}
        }
    }

    fn add(&mut self, field: u64, mut entry: &'a [u8]) -> Result<(), String> {
        match field {
            1 if self.sample_types.len() == MAX_MEASURES => {
                return Err(format!("it has over {MAX_MEASURES} sample types"));
            }
            1 => self.sample_types.push(decode(entry)?),
            2 => self.samples.push(entry),
            3 => self.mappings.push(entry),
            4 => self.locations.push(entry),
            5 => self.functions.push(entry),
            6 => self.strings.push(bytes::utf8(entry)),
            11 => self.period_type = Some(decode(entry)?),
            13 => {
                while !entry.is_empty() {
                    self.set(field, varint(&mut entry)? as i64);
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub fn string(&self, index: i64) -> Result<&str, String> {
        let text = usize::try_from(index)
            .ok()
            .and_then(|at| self.strings.get(at));
        checked_name(text.ok_or_else(|| format!("string {index} is not in the file"))?)
    }
}

pub(super) fn decode<T: Message + Default>(entry: &[u8]) -> Result<T, String> {
    if entry.len() > MAX_ENTRY_BYTES {
        return Err(format!("an entry is over {MAX_ENTRY_BYTES} bytes"));
    }
    T::decode(entry).map_err(|error| error.to_string())
}

fn varint(rest: &mut &[u8]) -> Result<u64, String> {
    prost::encoding::decode_varint(rest).map_err(|_| "a number is damaged or cut short".into())
}

fn take<'a>(rest: &mut &'a [u8], length: u64) -> Result<&'a [u8], String> {
    let length = usize::try_from(length).unwrap_or(usize::MAX);
    Ok(rest.split_off(..length).ok_or("it is cut short")?)
}
