//! A merged profile as the pprof message that Pyroscope answers with: one sample type, under its
//! type's names.

use profiler_model::Profile;
use profiler_model::format::plain_pprof;
use prost::Message;
use serde::{Deserialize, Serialize};

use super::messages::{Type, messages};
use crate::query::Failure;

messages! {
    #[serde(default)]
    Pprof {
        #[prost(message, repeated, tag = "1")] sample_type: Vec<ValueType>,
        #[prost(message, repeated, tag = "2")] sample: Vec<Sample>,
        #[prost(message, repeated, tag = "3")] mapping: Vec<Mapping>,
        #[prost(message, repeated, tag = "4")] location: Vec<Location>,
        #[prost(message, repeated, tag = "5")] function: Vec<Function>,
        #[prost(string, repeated, tag = "6")] string_table: Vec<String>,
        #[prost(int64, tag = "9")] time_nanos: i64,
        #[prost(int64, tag = "10")] duration_nanos: i64,
        #[prost(message, optional, tag = "11")] period_type: Option<ValueType>,
        #[prost(int64, tag = "12")] period: i64,
        #[prost(int64, repeated, tag = "13")] comment: Vec<i64>,
    }
    ValueType {
        #[prost(int64, tag = "1")] #[serde(rename = "type")] name: i64,
        #[prost(int64, tag = "2")] unit: i64,
    }
    Sample {
        #[prost(uint64, repeated, tag = "1")] location_id: Vec<u64>,
        #[prost(int64, repeated, tag = "2")] value: Vec<i64>,
    }
    Mapping {
        #[prost(uint64, tag = "1")] id: u64,
        #[prost(uint64, tag = "3")] memory_limit: u64,
        #[prost(int64, tag = "5")] filename: i64,
        #[prost(int64, tag = "6")] build_id: i64,
        #[prost(bool, tag = "7")] has_functions: bool,
    }
    Location {
        #[prost(uint64, tag = "1")] id: u64,
        #[prost(uint64, tag = "2")] mapping_id: u64,
        #[prost(uint64, tag = "3")] address: u64,
        #[prost(message, repeated, tag = "4")] line: Vec<Line>,
    }
    Line {
        #[prost(uint64, tag = "1")] function_id: u64,
        #[prost(int64, tag = "2")] line: i64,
    }
    Function {
        #[prost(uint64, tag = "1")] id: u64,
        #[prost(int64, tag = "2")] name: i64,
        #[prost(int64, tag = "4")] filename: i64,
        #[prost(int64, tag = "5")] start_line: i64,
    }
}

pub(super) fn convert(profile: &Profile, kind: &Type) -> Result<Pprof, Failure> {
    let mut pprof = Pprof::decode(&*plain_pprof(profile)).map_err(Failure::unavailable)?;
    for sample in &mut pprof.sample {
        sample.value.drain(..pprof.sample_type.len() - 1);
    }
    let mut value_type = |name: &String, unit: &String| {
        let first = pprof.string_table.len() as i64;
        pprof.string_table.extend([name, unit].map(String::clone));
        ValueType {
            name: first,
            unit: first + 1,
        }
    };
    pprof.sample_type = vec![value_type(&kind.sample_type, &kind.sample_unit)];
    pprof.period_type = Some(value_type(&kind.period_type, &kind.period_unit));
    Ok(pprof)
}
