//! What `query.proto` declares, with its comments, and the JSON Schema of each field.

use serde_json::{Value, json};

pub(crate) struct Method {
    pub name: &'static str,
    pub comment: &'static str,
    /// The name of a message.
    pub answer: &'static str,
}

pub(crate) struct Message {
    pub name: &'static str,
    pub comment: &'static str,
    pub fields: &'static [Field],
}

pub(crate) struct Field {
    pub name: &'static str,
    pub comment: &'static str,
    shape: Shape,
    /// A scalar type of protobuf, or the name of a message.
    kind: &'static str,
}

enum Shape {
    One,
    /// It is `null` where it is not set.
    Optional,
    List,
    Map,
}

// `METHODS` and `MESSAGES`.
include!(concat!(env!("OUT_DIR"), "/schema.rs"));

pub(crate) fn query_fields() -> &'static [Field] {
    let query = MESSAGES.iter().find(|it| it.name == "Query");
    query.map_or(&[], |it| it.fields)
}

/// # Panics
/// If `Query` has no such field.
pub(crate) fn query_field(name: &str) -> &'static Field {
    let field = query_fields().iter().find(|it| it.name == name);
    field.unwrap_or_else(|| panic!("Query has no field {name}"))
}

/// To a message in the OpenAPI description.
pub(crate) fn reference(message: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{message}") })
}

pub(crate) fn described(mut schema: Value, comment: &str) -> Value {
    if !comment.is_empty() {
        schema["description"] = comment.into();
    }
    schema
}

impl Field {
    /// Of one of its values.
    pub fn value_schema(&self) -> Value {
        match self.kind {
            "string" => json!({ "type": "string" }),
            "bool" => json!({ "type": "boolean" }),
            "double" => json!({ "type": "number" }),
            "uint32" | "uint64" => json!({ "type": "integer", "minimum": 0 }),
            message => reference(message),
        }
    }

    pub fn schema(&self) -> Value {
        let value = self.value_schema();
        let schema = match self.shape {
            Shape::One => value,
            Shape::Optional => json!({ "anyOf": [value, { "type": "null" }] }),
            Shape::List => json!({ "type": "array", "items": value }),
            Shape::Map => json!({ "type": "object", "additionalProperties": value }),
        };
        described(schema, self.comment)
    }
}
