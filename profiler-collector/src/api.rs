//! The messages of the query API, generated from `proto/query.proto`. Their serde form is its JSON.

include!(concat!(env!("OUT_DIR"), "/pilotlight.query.v1.rs"));
