//! The collector: takes OTLP Profiles over gRPC, stores them, and answers queries and the web UI.

pub mod api;
mod http;
mod ingest;
mod peers;
mod query;
mod server;
mod store;
mod time;
mod viewer;

pub use query::functions::difference;
pub use server::{Collector, Config, Error};
pub use store::ClickHouseAddress;
pub use store::Settings;
pub use time::{parse_time, unix_nanos};
pub use viewer::Viewer;
