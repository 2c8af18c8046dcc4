//! The messages of Pyroscope's APIs. A query has every field that Pyroscope defines for it, so that
//! one which is not honoured can be refused.

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use prost::Message;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::pprof::Pprof;

/// `#[attribute]` goes on each message.
macro_rules! messages {
    (#[$all:meta] $($(#[$doc:meta])* $name:ident { $($(#[$meta:meta])* $field:ident: $kind:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Message, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase")]
        #[$all]
        pub(super) struct $name {
            $($(#[$meta])* pub $field: $kind,)*
        }
    )*};
}
pub(super) use messages;

messages! {
    #[serde(default, deny_unknown_fields)]
    Nothing {}
    TypesQuery {
        #[prost(int64, tag = "1")] #[serde(deserialize_with = "integer")] start: i64,
        #[prost(int64, tag = "2")] #[serde(deserialize_with = "integer")] end: i64,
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
    /// Of the method `Series`.
    SetsQuery {
        #[prost(string, repeated, tag = "1")] matchers: Vec<String>,
        #[prost(string, repeated, tag = "2")] #[serde(alias = "label_names")] label_names: Vec<String>,
        #[prost(int64, tag = "3")] #[serde(deserialize_with = "integer")] start: i64,
        #[prost(int64, tag = "4")] #[serde(deserialize_with = "integer")] end: i64,
    }
    /// Its step is in seconds.
    SeriesQuery {
        #[prost(string, tag = "1")] #[serde(rename = "profileTypeID", alias = "profile_typeID")] kind: String,
        #[prost(string, tag = "2")] #[serde(alias = "label_selector")] label_selector: String,
        #[prost(int64, tag = "3")] #[serde(deserialize_with = "integer")] start: i64,
        #[prost(int64, tag = "4")] #[serde(deserialize_with = "integer")] end: i64,
        #[prost(string, repeated, tag = "5")] #[serde(alias = "group_by")] group_by: Vec<String>,
        #[prost(double, tag = "6")] #[serde(deserialize_with = "real")] step: f64,
        #[prost(int32, tag = "7")] #[serde(deserialize_with = "choice")] aggregation: i32,
        #[prost(message, optional, tag = "8")] #[serde(alias = "stack_trace_selector")] stack_trace_selector: Option<StackSelector>,
        #[prost(int64, tag = "9")] #[serde(deserialize_with = "integer")] limit: i64,
        #[prost(int32, tag = "10")] #[serde(alias = "exemplar_type", deserialize_with = "choice")] exemplar_type: i32,
    }
    HeatmapQuery {
        #[prost(string, tag = "1")] #[serde(rename = "profileTypeID", alias = "profile_typeID")] kind: String,
        #[prost(string, tag = "2")] #[serde(alias = "label_selector")] label_selector: String,
        #[prost(int64, tag = "3")] #[serde(deserialize_with = "integer")] start: i64,
        #[prost(int64, tag = "4")] #[serde(deserialize_with = "integer")] end: i64,
        #[prost(double, tag = "5")] #[serde(deserialize_with = "real")] step: f64,
        #[prost(string, repeated, tag = "6")] #[serde(alias = "group_by")] group_by: Vec<String>,
        #[prost(int32, tag = "7")] #[serde(alias = "query_type", deserialize_with = "choice")] query_type: i32,
        #[prost(int32, tag = "8")] #[serde(alias = "exemplar_type", deserialize_with = "choice")] exemplar_type: i32,
        #[prost(int64, tag = "9")] #[serde(deserialize_with = "integer")] limit: i64,
    }
    StackSelector {
        #[prost(message, repeated, tag = "1")] #[serde(alias = "call_site")] call_site: Vec<Frame>,
        #[prost(message, optional, tag = "2")] #[serde(alias = "go_pgo")] go_pgo: Option<GoPgo>,
    }
    Frame {
        #[prost(string, tag = "1")] name: String,
    }
    GoPgo {
        #[prost(uint32, tag = "1")] #[serde(alias = "keep_locations")] keep_locations: u32,
        #[prost(bool, tag = "2")] #[serde(alias = "aggregate_callees")] aggregate_callees: bool,
    }
    Async {
        #[prost(string, tag = "1")] #[serde(alias = "request_id")] request_id: String,
        #[prost(int32, tag = "2")] #[serde(rename = "type", deserialize_with = "choice")] kind: i32,
    }
    StacksQuery {
        #[prost(string, tag = "1")] #[serde(rename = "profileTypeID", alias = "profile_typeID")] kind: String,
        #[prost(string, tag = "2")] #[serde(alias = "label_selector")] label_selector: String,
        #[prost(int64, tag = "3")] #[serde(deserialize_with = "integer")] start: i64,
        #[prost(int64, tag = "4")] #[serde(deserialize_with = "integer")] end: i64,
        #[prost(int64, tag = "5")] #[serde(alias = "max_nodes", deserialize_with = "integer")] max_nodes: i64,
        #[prost(int32, tag = "6")] #[serde(deserialize_with = "choice")] format: i32,
        #[prost(message, optional, tag = "7")] #[serde(alias = "stack_trace_selector")] stack_trace_selector: Option<StackSelector>,
        #[prost(string, repeated, tag = "8")] #[serde(alias = "profile_id_selector")] profile_id_selector: Vec<String>,
        #[prost(message, optional, tag = "9")] #[serde(rename = "async")] later: Option<Async>,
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
        #[prost(int32, tag = "7")] #[serde(deserialize_with = "choice")] format: i32,
    }
    ProfileQuery {
        #[prost(string, tag = "1")] #[serde(rename = "profileTypeID", alias = "profile_typeID")] kind: String,
        #[prost(string, tag = "2")] #[serde(alias = "label_selector")] label_selector: String,
        #[prost(int64, tag = "3")] #[serde(deserialize_with = "integer")] start: i64,
        #[prost(int64, tag = "4")] #[serde(deserialize_with = "integer")] end: i64,
        #[prost(int64, tag = "5")] #[serde(alias = "max_nodes", deserialize_with = "integer")] max_nodes: i64,
        #[prost(message, optional, tag = "6")] #[serde(alias = "stack_trace_selector")] stack_trace_selector: Option<StackSelector>,
        #[prost(string, repeated, tag = "7")] #[serde(alias = "profile_id_selector")] profile_id_selector: Vec<String>,
        #[prost(string, repeated, tag = "8")] #[serde(alias = "trace_id_selector")] trace_id_selector: Vec<String>,
    }
    DiffQuery {
        #[prost(message, optional, tag = "1")] left: Option<StacksQuery>,
        #[prost(message, optional, tag = "2")] right: Option<StacksQuery>,
    }
}

messages! {
    #[serde(default)]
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
    Names {
        #[prost(string, repeated, tag = "1")] names: Vec<String>,
    }
    Sets {
        #[prost(message, repeated, tag = "2")] labels_set: Vec<Set>,
    }
    Set {
        #[prost(message, repeated, tag = "1")] labels: Vec<Label>,
    }
    Stats {
        #[prost(bool, tag = "1")] data_ingested: bool,
        #[prost(int64, tag = "2")] oldest_profile_time: i64,
        #[prost(int64, tag = "3")] newest_profile_time: i64,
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
        #[prost(message, repeated, tag = "4")] #[serde(skip_serializing_if = "Vec::is_empty")] exemplars: Vec<Exemplar>,
    }
    Exemplar {
        #[prost(int64, tag = "1")] timestamp: i64,
        #[prost(string, tag = "2")] profile_id: String,
        #[prost(string, tag = "3")] span_id: String,
        #[prost(int64, tag = "4")] value: i64,
        #[prost(message, repeated, tag = "5")] labels: Vec<Label>,
        #[prost(string, tag = "6")] trace_id: String,
    }
    Heatmaps {
        #[prost(message, repeated, tag = "1")] series: Vec<Heatmap>,
    }
    Heatmap {
        #[prost(message, repeated, tag = "1")] labels: Vec<Label>,
        #[prost(message, repeated, tag = "2")] slots: Vec<Slot>,
    }
    Slot {
        #[prost(int64, tag = "1")] timestamp: i64,
        #[prost(double, repeated, tag = "2")] y_min: Vec<f64>,
        #[prost(int32, repeated, tag = "3")] counts: Vec<i32>,
        #[prost(message, repeated, tag = "4")] exemplars: Vec<Exemplar>,
    }
    Stacks {
        #[prost(message, optional, tag = "1")] #[serde(skip_serializing_if = "Option::is_none")] flamegraph: Option<Flame>,
        #[prost(string, tag = "3")] #[serde(skip_serializing_if = "String::is_empty")] dot: String,
        #[prost(message, optional, tag = "5")] #[serde(skip_serializing_if = "Option::is_none")] pprof: Option<Wrapped>,
    }
    Wrapped {
        #[prost(message, optional, tag = "1")] profile: Option<Pprof>,
    }
    /// Only that of a difference has ticks.
    Flame {
        #[prost(string, repeated, tag = "1")] names: Vec<String>,
        #[prost(message, repeated, tag = "2")] levels: Vec<Level>,
        #[prost(int64, tag = "3")] total: i64,
        #[prost(int64, tag = "4")] max_self: i64,
        #[prost(int64, tag = "5")] #[serde(skip_serializing_if = "is_zero")] left_ticks: i64,
        #[prost(int64, tag = "6")] #[serde(skip_serializing_if = "is_zero")] right_ticks: i64,
    }
    Level {
        #[prost(int64, repeated, tag = "1")] values: Vec<i64>,
    }
}

/// The values of the enumerations above, whose JSON is a number or a name.
pub(super) mod choices {
    pub const FLAMEGRAPH: i32 = 1;
    pub const DOT: i32 = 3;
    pub const PPROF: i32 = 4;
    pub const AVERAGE: i32 = 1;
    pub const PROFILE_EXEMPLARS: i32 = 2;
    pub const SPAN_EXEMPLARS: i32 = 3;
    pub const SPAN_HEATMAP: i32 = 2;

    pub(super) const NAMES: &[(&str, &[&str])] = &[
        (
            "PROFILE_FORMAT_",
            &["UNSPECIFIED", "FLAMEGRAPH", "TREE", "DOT", "PPROF"],
        ),
        ("TIME_SERIES_AGGREGATION_TYPE_", &["SUM", "AVERAGE"]),
        (
            "EXEMPLAR_TYPE_",
            &["UNSPECIFIED", "NONE", "INDIVIDUAL", "SPAN"],
        ),
        (
            "HEATMAP_QUERY_TYPE_",
            &["UNSPECIFIED", "INDIVIDUAL", "SPAN"],
        ),
        ("ASYNC_QUERY_TYPE_", &["DISABLED", "FORCE"]),
    ];
}

fn choice<'de, D: Deserializer<'de>>(input: D) -> Result<i32, D::Error> {
    let value = serde_json::Value::deserialize(input)?;
    let named = choices::NAMES.iter().find_map(|(prefix, names)| {
        let name = value.as_str()?.strip_prefix(prefix)?;
        names.iter().position(|it| *it == name)?.try_into().ok()
    });
    let number = named.or_else(|| value.as_i64()?.try_into().ok());
    (number.or(value.is_null().then_some(0))).ok_or_else(|| D::Error::custom("an unknown choice"))
}

fn is_zero(number: &i64) -> bool {
    *number == 0
}

fn real<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    let value = serde_json::Value::deserialize(input)?;
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
    (number.or(value.is_null().then_some(0.0))).ok_or_else(|| D::Error::custom("expected a number"))
}

/// Protobuf's JSON has a 64-bit integer as a string or as a number.
fn integer<'de, D: Deserializer<'de>>(input: D) -> Result<i64, D::Error> {
    let value = serde_json::Value::deserialize(input)?;
    let number = value.as_i64().or_else(|| value.as_str()?.parse().ok());
    (number.or(value.is_null().then_some(0))).ok_or_else(|| D::Error::custom("expected an integer"))
}

fn bytes<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u8>, D::Error> {
    let text = String::deserialize(input)?
        .replace('-', "+")
        .replace('_', "/");
    BASE64_STANDARD_NO_PAD
        .decode(text.trim_end_matches('='))
        .map_err(D::Error::custom)
}
