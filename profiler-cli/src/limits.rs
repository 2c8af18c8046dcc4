//! The collector's options for what it keeps, and for what a query may take.

use std::num::NonZeroUsize;
use std::time::Duration;

use profiler_collector::Config;

use crate::parse;

#[derive(clap::Args)]
pub struct Limits {
    /// Delete data this long after it arrived
    #[arg(long, value_name = "TIME", value_parser = parse::duration, default_value = "30d")]
    retention: Duration,

    /// Delete the oldest data while the segments take more than this [default: 10GiB; no limit with --store]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    retention_size: Option<u64>,

    /// Sum data by the minute this long after it arrived
    #[arg(long, value_name = "TIME", value_parser = parse::duration, default_value = "24h")]
    roll_up_after: Duration,

    /// Turn the log into a segment at this size
    #[arg(long, value_name = "SIZE", value_parser = parse::size, default_value = "16MiB")]
    flush_size: u64,

    /// Turn the log into a segment at this age
    #[arg(long, value_name = "TIME", value_parser = parse::duration, default_value = "10m")]
    flush_interval: Duration,

    /// The label sets that a service on one host may add between two flushes; later ones lose detail
    #[arg(long, value_name = "N", default_value = "2000")]
    max_series: NonZeroUsize,

    /// Refuse a query that takes longer
    #[arg(long, value_name = "TIME", value_parser = parse::duration, default_value = "60s")]
    query_timeout: Duration,

    /// The most memory for one query's sums and answer; past it, small frames are merged or the query is refused
    #[arg(long, value_name = "SIZE", value_parser = parse::size, default_value = "256MiB")]
    query_memory: u64,

    /// Count the CPU time under the function with this whole name in /metrics, for each service. May be repeated
    #[arg(long, value_name = "NAME")]
    count_function: Vec<String>,

    /// The most series of CPU time in /metrics; later ones are summed as overflow
    #[arg(long, value_name = "N", default_value = "2000")]
    max_cpu_series: usize,
}

impl Limits {
    pub fn apply(&self, config: &mut Config) {
        config.storage.retention = self.retention;
        // A limit that suits one disk would delete most of a cluster's history.
        let unlimited = config.clickhouse.as_ref().map(|_| u64::MAX);
        if let Some(size) = self.retention_size.or(unlimited) {
            config.storage.retention_size = size;
        }
        config.storage.roll_up_after = self.roll_up_after;
        config.storage.flush_size = self.flush_size;
        config.storage.flush_interval = self.flush_interval;
        config.storage.max_series = self.max_series.get();
        config.query_timeout = self.query_timeout;
        config.query_memory = self.query_memory;
        config.counters.functions = self.count_function.clone();
        config.counters.max_series = self.max_cpu_series;
    }
}
