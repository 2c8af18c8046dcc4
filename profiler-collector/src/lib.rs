//! The collector: takes OTLP Profiles, stores them, and answers queries and the web UI.

mod access;
mod agents;
pub mod api;
mod bind;
mod budget;
mod connections;
mod counters;
#[doc(hidden)]
pub mod fuzzing;
mod grpc;
mod health;
mod http;
mod ingest;
pub mod mcp;
mod port;
mod pyroscope;
mod query;
mod schema;
mod server;
mod sources;
pub mod status;
mod store;
pub mod text;
mod time;
mod viewer;

pub use access::{Access, Tls};
pub use counters::CounterSettings;
pub use query::diff::{diff_of, diff_with, difference};
pub use query::functions::top_of;
pub use query::local::Local;
pub use server::{Collector, Config, Error};
pub use sources::{NamedFrame, Namer, Sources};
pub use store::ClickHouseAddress;
pub use store::Settings;
pub use time::{parse_time, unix_nanos};
pub use viewer::Viewer;
