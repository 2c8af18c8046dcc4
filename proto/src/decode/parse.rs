//! From bytes to a request, without letting few bytes become much memory.
//!
//! An empty message takes two bytes on the wire and up to a hundred times that once parsed, so
//! messages are counted first, in a pass that allocates nothing.

use prost::Message;

use super::{Result, invalid};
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
    /// Its repeated fields hold nothing repeated but numbers.
    Flat,
}

impl Shape {
    fn of_field(self, tag: usize) -> Option<Self> {
        Some(match (self, tag) {
            (Self::Request, 1) => Self::ResourceProfiles,
            (Self::Request, 2) => Self::Dictionary,
            (Self::ResourceProfiles, 1) => Self::Resource,
            (Self::ResourceProfiles, 2) => Self::ScopeProfiles,
            (Self::ScopeProfiles, 1) => Self::Scope,
            // An entity reference, a profile and a location.
            (Self::Resource, 3) | (Self::ScopeProfiles | Self::Dictionary, 2) => Self::Flat,
            (Self::Resource | Self::KeyValueList, 1) | (Self::Scope, 3) | (Self::Dictionary, 6) => {
                Self::KeyValue
            }
            (Self::KeyValue, 2) | (Self::Array, 1) => Self::AnyValue,
            (Self::AnyValue, 5) => Self::Array,
            (Self::AnyValue, 6) => Self::KeyValueList,
            _ => return None,
        })
    }
}

/// Parses a request from a sender that is not trusted. [`decode`](super::decode) checks its meaning.
pub fn parse(bytes: &[u8]) -> Result<ExportRequest> {
    count(bytes, Shape::Request, 0, &mut 0)?;
    ExportRequest::decode(bytes).or_else(|error| {
        invalid(format!(
            "{error}; the sender may use an OTLP layout older than 1.10"
        ))
    })
}

fn count(mut bytes: &[u8], shape: Shape, depth: usize, items: &mut usize) -> Result<()> {
    if depth > MAX_DEPTH {
        return invalid(format!("its messages are nested over {MAX_DEPTH} deep"));
    }
    while !bytes.is_empty() {
        let Some((tag, contents)) = field(&mut bytes) else {
            return invalid("it is not protobuf, or is cut short");
        };
        let Some(contents) = contents else { continue };
        *items += 1;
        if *items > MAX_ITEMS {
            return invalid(format!(
                "it has over {MAX_ITEMS} messages and strings; send smaller requests"
            ));
        }
        if let Some(inner) = shape.of_field(tag) {
            count(contents, inner, depth + 1, items)?;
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
