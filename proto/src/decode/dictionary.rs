//! Checked reads of a request's dictionary.
//!
//! A few bytes of a request can refer to a long string or a deep stack many times over, so every
//! read is charged to a budget.

use std::borrow::Cow;
use std::cell::Cell;

use profiler_model::Room;

use super::{DecodeError, Result, invalid};
use crate::common::{AnyValue, KeyValue, any_value::Value};
use crate::{MAX_ATTRIBUTES, MAX_STRING_BYTES, wire};

/// What any read costs, besides its bytes.
const READ_COST: usize = 16;

pub(super) type Attributes<'a> = Vec<(&'a str, Option<&'a AnyValue>)>;

pub(super) struct Dictionary<'a> {
    pub tables: &'a wire::ProfilesDictionary,
    /// Bounds the work: a text counts each time that it is read.
    budget: Cell<usize>,
    /// Bounds the memory.
    pub room: &'a Room,
}

impl<'a> Dictionary<'a> {
    pub fn new(
        tables: &'a wire::ProfilesDictionary,
        budget: usize,
        room: &'a Room,
    ) -> Result<Self> {
        fn starts_with_zero<T: Default + PartialEq>(table: &[T]) -> bool {
            table.first().is_none_or(|first| *first == T::default())
        }
        let no_link = |link: &wire::Link| {
            link.trace_id
                .iter()
                .chain(&link.span_id)
                .all(|&byte| byte == 0)
        };
        // An empty value may be spelled out.
        let no_attribute = |attribute: &wire::KeyValueAndUnit| {
            attribute.key_strindex == 0
                && attribute
                    .value
                    .as_ref()
                    .is_none_or(|any| any.value.is_none())
        };
        let checks = [
            ("string", starts_with_zero(&tables.string_table)),
            ("mapping", starts_with_zero(&tables.mapping_table)),
            ("location", starts_with_zero(&tables.location_table)),
            ("function", starts_with_zero(&tables.function_table)),
            ("stack", starts_with_zero(&tables.stack_table)),
            (
                "attribute",
                tables.attribute_table.first().is_none_or(no_attribute),
            ),
            ("link", tables.link_table.first().is_none_or(no_link)),
        ];
        match checks.iter().find(|(_, passed)| !passed) {
            Some((name, _)) => {
                invalid(format!("entry 0 of the {name} table is not the zero value"))
            }
            None => Ok(Self {
                tables,
                budget: Cell::new(budget),
                room,
            }),
        }
    }

    pub fn charge(&self, bytes: usize) -> Result<()> {
        let Some(left) = self.budget.get().checked_sub(bytes) else {
            return Err(DecodeError::too_large(
                "it is too large once its indices are expanded; send smaller requests",
            ));
        };
        self.budget.set(left);
        Ok(())
    }

    pub fn entry<T>(&self, name: &str, table: &'a [T], index: i32) -> Result<&'a T> {
        self.charge(READ_COST)?;
        match usize::try_from(index)
            .ok()
            .and_then(|index| table.get(index))
        {
            Some(entry) => Ok(entry),
            None => invalid(format!(
                "{name} index {index} is outside a table of {}",
                table.len()
            )),
        }
    }

    pub fn string(&self, index: i32) -> Result<&'a str> {
        self.bounded(self.entry("string", &self.tables.string_table, index)?)
    }

    fn bounded(&self, text: &'a str) -> Result<&'a str> {
        if text.len() > MAX_STRING_BYTES {
            return invalid(format!(
                "a string has {} bytes, over the limit of {MAX_STRING_BYTES}",
                text.len()
            ));
        }
        self.charge(text.len())?;
        Ok(text)
    }

    pub fn attributes(&self, indices: &[i32]) -> Result<Attributes<'a>> {
        self.collect(indices, |&index| {
            let attribute = self.entry("attribute", &self.tables.attribute_table, index)?;
            Ok((
                self.string(attribute.key_strindex)?,
                attribute.value.as_ref(),
            ))
        })
    }

    pub fn inline_attributes(&self, attributes: &'a [KeyValue]) -> Result<Attributes<'a>> {
        self.collect(attributes, |attribute| {
            let key = match attribute.key_strindex {
                0 => self.bounded(&attribute.key)?,
                index => self.string(index)?,
            };
            Ok((key, attribute.value.as_ref()))
        })
    }

    fn collect<'b, T, U>(
        &self,
        items: &'b [T],
        read: impl Fn(&'b T) -> Result<U>,
    ) -> Result<Vec<U>> {
        if items.len() > MAX_ATTRIBUTES {
            return invalid(format!(
                "{} attributes in one place are over the limit of {MAX_ATTRIBUTES}",
                items.len()
            ));
        }
        items.iter().map(read).collect()
    }

    /// A scalar as text. Anything else is empty.
    pub fn text(&self, value: Option<&'a AnyValue>) -> Result<Cow<'a, str>> {
        self.charge(READ_COST)?;
        Ok(match value.and_then(|any| any.value.as_ref()) {
            Some(Value::StringValue(text)) => self.bounded(text)?.into(),
            Some(&Value::StringValueStrindex(index)) => self.string(index)?.into(),
            Some(Value::IntValue(number)) => number.to_string().into(),
            Some(Value::DoubleValue(number)) => number.to_string().into(),
            Some(Value::BoolValue(flag)) => flag.to_string().into(),
            _ => "".into(),
        })
    }

    pub fn count(&self, key: &str, value: Option<&'a AnyValue>) -> Result<u64> {
        self.text(value)?
            .parse()
            .or_else(|_| invalid(format!("{key:?} is not a count")))
    }
}
