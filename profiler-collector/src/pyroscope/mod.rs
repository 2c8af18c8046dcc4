//! Pyroscope's APIs: the push of its SDKs, and the methods that Grafana's data source calls.

mod connect;
mod flame;
mod messages;
mod push;
mod querier;
mod stacks;
mod types;

pub(crate) use self::push::router as writing;
pub(crate) use self::querier::router as reading;
