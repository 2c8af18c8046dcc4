//! The collector: takes OTLP Profiles over gRPC, stores them, and answers queries and the web UI.

mod http;
mod ingest;
mod server;
mod store;
mod time;

pub use server::{Collector, Config, Error};
pub use time::{parse_time, unix_nanos};
