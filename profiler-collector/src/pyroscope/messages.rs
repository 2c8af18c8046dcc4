//! The fields that we use of the packages `push.v1`, `querier.v1` and `types.v1`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use prost::Message;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($(#[$meta:meta])* $field:ident: $kind:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Message, Serialize, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub(super) struct $name {
            $($(#[$meta])* pub $field: $kind,)*
        }
    )*};
}

messages! {
    Label {
        #[prost(string, tag = "1")] name: String,
        #[prost(string, tag = "2")] value: String,
    }
    Push {
        #[prost(message, repeated, tag = "1")] series: Vec<PushedSeries>,
    }
    PushedSeries {
        #[prost(message, repeated, tag = "1")] labels: Vec<Label>,
        #[prost(message, repeated, tag = "2")] samples: Vec<PushedProfile>,
    }
    PushedProfile {
        #[prost(bytes = "vec", tag = "1")] #[serde(alias = "raw_profile", deserialize_with = "bytes")] raw_profile: Vec<u8>,
    }

    TypesQuery {
        #[prost(int64, tag = "1")] #[serde(deserialize_with = "integer")] start: i64,
        #[prost(int64, tag = "2")] #[serde(deserialize_with = "integer")] end: i64,
    }
    Types {
        #[prost(message, repeated, tag = "1")] profile_types: Vec<Type>,
    }
    Type {
        #[prost(string, tag = "1")] #[serde(rename = "ID")] id: String,
        #[prost(string, tag = "2")] name: String,
        #[prost(string, tag = "4")] sample_type: String,
        #[prost(string, tag = "5")] sample_unit: String,
        #[prost(string, tag = "6")] period_type: String,
        #[prost(string, tag = "7")] period_unit: String,
    }

    NamesQuery {
        #[prost(string, repeated, tag = "1")] matchers: Vec<String>,
        #[prost(int64, tag = "2")] #[serde(deserialize_with = "integer")] start: i64,
        #[prost(int64, tag = "3")] #[serde(deserialize_with = "integer")] end: i64,
    }
    ValuesQuery {
        #[prost(string, tag = "1")] name: String,
        #[prost(string, repeated, tag = "2")] matchers: Vec<String>,
        #[prost(int64, tag = "3")] #[serde(deserialize_with = "integer")] start: i64,
        #[prost(int64, tag = "4")] #[serde(deserialize_with = "integer")] end: i64,
    }
    /// The answer to both of those.
    Names {
        #[prost(string, repeated, tag = "1")] names: Vec<String>,
    }

    SeriesQuery {
        #[prost(string, tag = "1")] #[serde(rename = "profileTypeID", alias = "profile_typeID")] kind: String,
        #[prost(string, tag = "2")] #[serde(alias = "label_selector")] label_selector: String,
        #[prost(int64, tag = "3")] #[serde(deserialize_with = "integer")] start: i64,
        #[prost(int64, tag = "4")] #[serde(deserialize_with = "integer")] end: i64,
        #[prost(string, repeated, tag = "5")] #[serde(alias = "group_by")] group_by: Vec<String>,
        /// In seconds.
        #[prost(double, tag = "6")] step: f64,
        #[prost(message, optional, tag = "8")] #[serde(alias = "stack_trace_selector")] stack_trace_selector: Option<StackSelector>,
        #[prost(int64, tag = "9")] #[serde(deserialize_with = "integer")] limit: i64,
    }
    AllSeries {
        #[prost(message, repeated, tag = "1")] series: Vec<Series>,
    }
    Series {
        #[prost(message, repeated, tag = "1")] labels: Vec<Label>,
        #[prost(message, repeated, tag = "2")] points: Vec<Point>,
    }
    Point {
        #[prost(double, tag = "1")] value: f64,
        #[prost(int64, tag = "2")] timestamp: i64,
    }

    /// Only ever refused, so its content does not matter.
    StackSelector {}
    StacksQuery {
        #[prost(string, tag = "1")] #[serde(rename = "profileTypeID", alias = "profile_typeID")] kind: String,
        #[prost(string, tag = "2")] #[serde(alias = "label_selector")] label_selector: String,
        #[prost(int64, tag = "3")] #[serde(deserialize_with = "integer")] start: i64,
        #[prost(int64, tag = "4")] #[serde(deserialize_with = "integer")] end: i64,
        #[prost(int64, tag = "5")] #[serde(alias = "max_nodes", deserialize_with = "integer")] max_nodes: i64,
        #[prost(message, optional, tag = "7")] #[serde(alias = "stack_trace_selector")] stack_trace_selector: Option<StackSelector>,
        /// Only ever refused.
        #[prost(string, repeated, tag = "8")] #[serde(alias = "profile_id_selector")] profile_id_selector: Vec<String>,
        #[prost(string, repeated, tag = "10")] #[serde(alias = "trace_id_selector")] trace_id_selector: Vec<String>,
        #[prost(string, repeated, tag = "11")] #[serde(alias = "span_selector")] span_selector: Vec<String>,
    }
    SpansQuery {
        #[prost(string, tag = "1")] #[serde(rename = "profileTypeID", alias = "profile_typeID")] kind: String,
        #[prost(string, tag = "2")] #[serde(alias = "label_selector")] label_selector: String,
        #[prost(string, repeated, tag = "3")] #[serde(alias = "span_selector")] span_selector: Vec<String>,
        #[prost(int64, tag = "4")] #[serde(deserialize_with = "integer")] start: i64,
        #[prost(int64, tag = "5")] #[serde(deserialize_with = "integer")] end: i64,
        #[prost(int64, tag = "6")] #[serde(alias = "max_nodes", deserialize_with = "integer")] max_nodes: i64,
    }
    /// The answer to both of those.
    Stacks {
        #[prost(message, optional, tag = "1")] flamegraph: Option<Flame>,
    }
    Flame {
        #[prost(string, repeated, tag = "1")] names: Vec<String>,
        #[prost(message, repeated, tag = "2")] levels: Vec<Level>,
        #[prost(int64, tag = "3")] total: i64,
        #[prost(int64, tag = "4")] max_self: i64,
    }
    Level {
        #[prost(int64, repeated, tag = "1")] values: Vec<i64>,
    }
}

/// Protobuf's JSON has a 64-bit integer as a string or as a number.
fn integer<'de, D: Deserializer<'de>>(input: D) -> Result<i64, D::Error> {
    let value = serde_json::Value::deserialize(input)?;
    let number = value.as_i64().or_else(|| value.as_str()?.parse().ok());
    number.ok_or_else(|| D::Error::custom("expected an integer"))
}

fn bytes<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u8>, D::Error> {
    let text = String::deserialize(input)?
        .replace('-', "+")
        .replace('_', "/");
    BASE64_STANDARD_NO_PAD
        .decode(text.trim_end_matches('='))
        .map_err(D::Error::custom)
}
