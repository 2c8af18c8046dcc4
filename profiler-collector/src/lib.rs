//! Ingest, store, queries and the web UI.

mod time;

pub use time::{parse_time, unix_nanos};
