//! From bytes to a request, without letting few bytes become much memory.
//!
//! An empty message takes two bytes on the wire and up to a hundred times that once parsed, so
//! messages are counted and charged first, in a pass that allocates nothing.

use profiler_model::Room;
use prost::Message;

use super::{DecodeError, Result, invalid};
use crate::ExportRequest;

const MAX_ITEMS: usize = 2_000_000;
const MAX_DEPTH: usize = 32;

/// The messages that can hold repeated messages or strings.
#[derive(Clone, Copy)]
enum Shape {
    Request,
    ResourceProfiles,
    Resource,
    ScopeProfiles,
    Scope,
    Dictionary,
    KeyValue,
    AnyValue,
    Array,
    KeyValueList,
    Profile,
    Location,
    EntityRef,
    /// These three hold only numbers.
    Sample,
    Stack,
    Mapping,
}

impl Shape {
    fn of_field(self, tag: usize) -> Option<Self> {
        Some(match (self, tag) {
            (Self::Request, 1) => Self::ResourceProfiles,
            (Self::Request, 2) => Self::Dictionary,
            (Self::ResourceProfiles, 1) => Self::Resource,
            (Self::ResourceProfiles, 2) => Self::ScopeProfiles,
            (Self::ScopeProfiles, 1) => Self::Scope,
            (Self::Resource, 3) => Self::EntityRef,
            (Self::ScopeProfiles, 2) => Self::Profile,
            (Self::Profile, 2) => Self::Sample,
            (Self::Dictionary, 1) => Self::Mapping,
            (Self::Dictionary, 2) => Self::Location,
            (Self::Dictionary, 7) => Self::Stack,
            (Self::Resource | Self::KeyValueList, 1) | (Self::Scope, 3) | (Self::Dictionary, 6) => {
                Self::KeyValue
            }
            (Self::KeyValue, 2) | (Self::Array, 1) => Self::AnyValue,
            (Self::AnyValue, 5) => Self::Array,
            (Self::AnyValue, 6) => Self::KeyValueList,
            _ => return None,
        })
    }

    /// What a message of this shape takes in its parent's list. Those of the first kinds are
    /// mostly alone in a list with room for four.
    fn bytes(self) -> usize {
        match self {
            Self::ResourceProfiles | Self::ScopeProfiles | Self::Profile => 1024,
            Self::KeyValue | Self::EntityRef => 256,
            Self::Location => 160,
            Self::Stack => 32,
            _ => 96,
        }
    }

    /// What a field takes that has no shape of its own. Without `contents` it is one number.
    fn field_bytes(self, tag: usize, contents: Option<&[u8]>) -> usize {
        const BLOCK: usize = 32;
        let number = match (self, tag) {
            // Timestamps are as wide on the wire as in memory.
            (Self::Sample, 5) => return BLOCK + contents.map_or(0, <[u8]>::len),
            (Self::Sample, 4) => 8,
            (Self::Sample, 2) | (Self::Stack, 1) | (Self::Location, 4) => 4,
            (Self::Mapping, 5) | (Self::Profile, 11) => 4,
            // A link, with its two ids.
            (Self::Dictionary, 4) => return 4 * BLOCK + contents.map_or(0, <[u8]>::len),
            // A line, a function.
            (Self::Location | Self::Dictionary, 3) => return BLOCK,
            _ => return contents.map_or(0, |text| 2 * BLOCK + text.len()),
        };
        let count = |packed: &[u8]| packed.iter().filter(|&&byte| byte < 0x80).count();
        contents.map_or(BLOCK, |packed| BLOCK + count(packed) * number * 3 / 2)
    }
}

/// Parses a request from a sender that is not trusted. [`decode`](super::decode) checks its meaning.
pub fn parse(bytes: &[u8]) -> Result<ExportRequest> {
    parse_within(bytes, &Room::unlimited())
}

/// Like [`parse`]. All that it allocates is charged to `room`.
pub fn parse_within(bytes: &[u8], room: &Room) -> Result<ExportRequest> {
    parse_counted(bytes, room, MAX_ITEMS)
}

/// Like [`parse_within`], with no limit on the number of messages, for a request that was once taken.
pub fn parse_trusted_within(bytes: &[u8], room: &Room) -> Result<ExportRequest> {
    parse_counted(bytes, room, usize::MAX)
}

fn parse_counted(bytes: &[u8], room: &Room, max_items: usize) -> Result<ExportRequest> {
    let mut size = Size {
        items: 0,
        max_items,
        bytes: 0,
    };
    count(bytes, Shape::Request, 0, &mut size)?;
    room.take(size.bytes)?;
    ExportRequest::decode(bytes).or_else(|error| {
        invalid(format!(
            "{error}; the sender may use an OTLP layout older than 1.10"
        ))
    })
}

struct Size {
    items: usize,
    max_items: usize,
    bytes: usize,
}

fn count(mut bytes: &[u8], shape: Shape, depth: usize, size: &mut Size) -> Result<()> {
    if depth > MAX_DEPTH {
        return invalid(format!("its messages are nested over {MAX_DEPTH} deep"));
    }
    while !bytes.is_empty() {
        let Some((tag, contents)) = field(&mut bytes) else {
            return invalid("it is not protobuf, or is cut short");
        };
        let holds_numbers = matches!(shape, Shape::Sample | Shape::Stack | Shape::Mapping);
        size.items += usize::from(contents.is_some() && !holds_numbers);
        if size.items > size.max_items {
            return Err(DecodeError::too_large(format!(
                "it has over {MAX_ITEMS} messages and strings; send smaller requests"
            )));
        }
        match (shape.of_field(tag), contents) {
            (Some(inner), Some(contents)) => {
                size.bytes += inner.bytes();
                count(contents, inner, depth + 1, size)?;
            }
            _ => size.bytes += shape.field_bytes(tag, contents),
        }
    }
    Ok(())
}

/// Takes one field off `bytes`: its tag and, if it is length-delimited, its contents.
fn field<'a>(bytes: &mut &'a [u8]) -> Option<(usize, Option<&'a [u8]>)> {
    let varint = |bytes: &mut &[u8]| prost::decode_length_delimiter(bytes).ok();
    let key = varint(bytes)?;
    let wire_type = key & 7;
    let length = match wire_type {
        0 => varint(bytes).map(|_| 0)?,
        1 => 8,
        2 => varint(bytes)?,
        5 => 4,
        _ => return None,
    };
    let contents = bytes.split_off(..length)?;
    Some((key >> 3, (wire_type == 2).then_some(contents)))
}
