//! Rewrites OTLP's JSON as protobuf, by the descriptors of its messages. The result is then parsed
//! and charged like any other request.

use std::collections::HashMap;
use std::fmt;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{FieldDescriptorProto, FileDescriptorSet};
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::{DecodeError, invalid};

const REQUEST: &str =
    ".opentelemetry.proto.collector.profiles.v1development.ExportProfilesServiceRequest";

/// The fields of each message.
static MESSAGES: LazyLock<HashMap<String, Vec<FieldDescriptorProto>>> = LazyLock::new(|| {
    let set = FileDescriptorSet::decode(opentelemetry_proto::DESCRIPTORS).unwrap_or_default();
    let messages = set.file.iter().flat_map(|file| {
        let named = |it: &prost_types::DescriptorProto| {
            (
                format!(".{}.{}", file.package(), it.name()),
                it.field.clone(),
            )
        };
        file.message_type.iter().map(named)
    });
    messages.collect()
});

/// The most bytes of protobuf, and of copies on the way, for a byte of JSON.
pub const JSON_GROWTH: usize = 6;

/// The same request as protobuf. Keys that are not known are skipped, as OTLP demands.
pub fn from_json(json: &[u8]) -> Result<Vec<u8>, DecodeError> {
    let request = FieldDescriptorProto {
        r#type: Some(Type::Message.into()),
        type_name: Some(REQUEST.into()),
        ..FieldDescriptorProto::default()
    };
    let (mut input, mut out) = (serde_json::Deserializer::from_slice(json), Vec::new());
    let written = input.deserialize_map(Slot::new(&request, &mut out));
    match written.and_then(|()| input.end()) {
        Ok(()) => Ok(out),
        // It may quote the request.
        Err(error) => invalid(format!("{:.300}", error.to_string())),
    }
}

/// Where the value of one field goes. The request itself is a field without a number.
struct Slot<'a> {
    field: &'a FieldDescriptorProto,
    out: &'a mut Vec<u8>,
    is_item: bool,
}

impl<'a> Slot<'a> {
    fn new(field: &'a FieldDescriptorProto, out: &'a mut Vec<u8>) -> Self {
        Self {
            field,
            out,
            is_item: false,
        }
    }

    fn is_packed(&self) -> bool {
        self.field.label() == Label::Repeated
            && !matches!(
                self.field.r#type(),
                Type::Message | Type::String | Type::Bytes
            )
    }

    fn key(&mut self, wire_type: WireType) {
        if !(self.is_item && self.is_packed()) {
            encode_key(self.field.number() as u32, wire_type, self.out);
        }
    }

    /// Puts the key and the length before what has been written since `start`.
    fn wrap(self, start: usize) {
        if let Some(number) = self.field.number {
            let mut head = Vec::new();
            encode_key(number as u32, WireType::LengthDelimited, &mut head);
            encode_varint((self.out.len() - start) as u64, &mut head);
            self.out.splice(start..start, head);
        }
    }

    fn wrong<E: Error>(&self) -> E {
        E::custom(format!(
            "{} has a value of the wrong type or size",
            self.field.json_name()
        ))
    }

    fn bytes(self, bytes: &[u8]) {
        let start = self.out.len();
        self.out.extend(bytes);
        self.wrap(start);
    }

    fn fixed(mut self, bits: u64) {
        self.key(WireType::SixtyFourBit);
        self.out.extend(bits.to_le_bytes());
    }

    fn integer<E: Error>(mut self, number: i128) -> Result<(), E> {
        let fits = match self.field.r#type() {
            Type::Double => return self.visit_f64(number as f64),
            Type::Int32 | Type::Enum => i32::try_from(number).is_ok(),
            Type::Uint32 => u32::try_from(number).is_ok(),
            Type::Int64 => i64::try_from(number).is_ok(),
            Type::Uint64 | Type::Fixed64 => u64::try_from(number).is_ok(),
            _ => false,
        };
        if !fits {
            return Err(self.wrong());
        } else if self.field.r#type() == Type::Fixed64 {
            self.fixed(number as u64);
        } else {
            self.key(WireType::Varint);
            encode_varint(number as u64, self.out);
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Slot<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Slot<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        // An item that is left out would shift the indices of the rest.
        if self.is_item {
            Err(self.wrong())
        } else {
            Ok(())
        }
    }

    fn visit_bool<E: Error>(mut self, value: bool) -> Result<(), E> {
        if self.field.r#type() != Type::Bool {
            return Err(self.wrong());
        }
        self.key(WireType::Varint);
        self.out.push(value.into());
        Ok(())
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<(), E> {
        self.integer(number.into())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<(), E> {
        self.integer(number.into())
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<(), E> {
        match self.field.r#type() {
            Type::Double => self.fixed(number.to_bits()),
            _ if number.fract() == 0.0 => return self.integer(number as i128),
            _ => return Err(self.wrong()),
        }
        Ok(())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        let wrong = || self.wrong();
        // Ids are hexadecimal, though some senders follow protobuf's own rule.
        let is_id = self.field.name().ends_with("_id") && [16, 32].contains(&text.len());
        let bytes = match self.field.r#type() {
            Type::String => Some(text.into()),
            Type::Bytes if is_id => hex::decode(text).ok(),
            Type::Bytes => {
                let text = text
                    .trim_end_matches('=')
                    .replace('-', "+")
                    .replace('_', "/");
                BASE64_STANDARD_NO_PAD.decode(text).ok()
            }
            Type::Double => {
                let number = text.parse().map_err(|_| wrong())?;
                return self.visit_f64(number);
            }
            _ => {
                let number = text.parse().map_err(|_| wrong())?;
                return self.integer(number);
            }
        };
        let bytes = bytes.ok_or_else(wrong)?;
        self.bytes(&bytes);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if self.field.label() != Label::Repeated || self.is_item {
            return Err(self.wrong());
        }
        let start = self.out.len();
        loop {
            let item = Slot {
                is_item: true,
                ..Slot::new(self.field, self.out)
            };
            if items.next_element_seed(item)?.is_none() {
                break;
            }
        }
        if self.is_packed() {
            self.wrap(start);
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let fields = MESSAGES.get(self.field.type_name());
        let (fields, start) = (fields.ok_or_else(|| self.wrong())?, self.out.len());
        while let Some(key) = entries.next_key::<String>()? {
            match fields
                .iter()
                .find(|it| key == it.json_name() || key == it.name())
            {
                Some(field) => entries.next_value_seed(Slot::new(field, self.out))?,
                None => entries.next_value::<IgnoredAny>().map(drop)?,
            }
        }
        self.wrap(start);
        Ok(())
    }
}
