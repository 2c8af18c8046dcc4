//! The agents that have reported to this collector since it started.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use lru::LruCache;
use profiler_proto::AgentReport;
use serde::Serialize;

const MAX_AGENTS: usize = 200_000;
/// An entry, besides its text.
const AGENT_BYTES: usize = 448;
const FORGOTTEN_AFTER: Duration = Duration::from_secs(24 * 3600);
/// An agent reports at least once a minute.
const SILENT_AFTER: Duration = Duration::from_secs(180);
/// The least time over which an agent's use of CPU is taken.
const CPU_WINDOW_MS: u64 = 60_000;

struct Agent {
    report: AgentReport,
    seen: Instant,
    /// Its uptime and its CPU time at two earlier reports, the older first.
    marks: [(u64, u64); 2],
}

#[derive(Serialize)]
pub(crate) struct Row {
    #[serde(flatten)]
    report: AgentReport,
    last_report_ms_ago: u64,
    silent: bool,
    /// Its recent use of CPU.
    cores: f64,
}

#[derive(Serialize)]
pub(crate) struct Listing {
    /// All that match, listed or not.
    total: usize,
    agents: Vec<Row>,
}

impl Agent {
    fn bytes(&self) -> usize {
        let report = &self.report;
        AGENT_BYTES + 2 * (report.host.len() + report.id.len()) + report.version.len()
    }
}

struct Table {
    /// By host and id.
    agents: LruCache<(String, String), Agent>,
    bytes: usize,
}

pub(crate) struct Agents {
    table: Mutex<Table>,
    max_bytes: usize,
}

impl Agents {
    /// Past `max_bytes`, those that reported longest ago are forgotten.
    pub fn new(max_bytes: usize) -> Self {
        let table = Table {
            agents: LruCache::unbounded(),
            bytes: 0,
        };
        Self {
            table: table.into(),
            max_bytes,
        }
    }

    fn lock(&self) -> MutexGuard<'_, Table> {
        let mut table = self.table.lock().unwrap_or_else(PoisonError::into_inner);
        while let Some((_, oldest)) = table.agents.peek_lru()
            && (oldest.seen.elapsed() > FORGOTTEN_AFTER
                || table.bytes > self.max_bytes
                || table.agents.len() > MAX_AGENTS)
        {
            table.bytes -= oldest.bytes();
            table.agents.pop_lru();
        }
        table
    }

    /// Takes the value of a request's [`AgentReport::HEADER`], if it makes sense.
    pub fn note(&self, header: &[u8]) {
        let Some(report) = AgentReport::from_header(header) else {
            return;
        };
        let (mut table, key) = (self.lock(), (report.host.clone(), report.id.clone()));
        let same_run = table
            .agents
            .peek(&key)
            .filter(|old| old.report.uptime_ms <= report.uptime_ms);
        let mut marks =
            same_run.map_or([(0, 0), (report.uptime_ms, report.cpu_ms)], |old| old.marks);
        // The second report ends the window that holds its start-up.
        if same_run.is_some() && marks[0].0 == 0 {
            marks[0] = marks[1];
        }
        if report.uptime_ms - marks[1].0 >= CPU_WINDOW_MS {
            marks = [marks[1], (report.uptime_ms, report.cpu_ms)];
        }
        let seen = Instant::now();
        let agent = Agent {
            report,
            seen,
            marks,
        };
        table.bytes += agent.bytes();
        table.bytes -= table.agents.put(key, agent).map_or(0, |old| old.bytes());
    }

    /// How many are reporting, and how many have fallen silent.
    pub fn count(&self) -> (usize, usize) {
        let agents = &self.lock().agents;
        let live = agents
            .iter()
            .take_while(|(_, it)| it.seen.elapsed() <= SILENT_AFTER)
            .count();
        (live, agents.len() - live)
    }

    /// Those whose host contains `host`: the silent first, then those that lose samples, then by host.
    pub fn list(&self, host: &str, limit: usize) -> Listing {
        let agents = &self.lock().agents;
        let mut found = Vec::from_iter(agents.iter().filter(|(key, _)| key.0.contains(host)));
        found.sort_by_cached_key(|&(key, it)| {
            let is_whole = it.report.lost == 0 && it.report.dropped == 0;
            (it.seen.elapsed() <= SILENT_AFTER, is_whole, key)
        });
        let rows = found.iter().take(limit).map(
            |(
                _,
                Agent {
                    report,
                    seen,
                    marks,
                },
            )| Row {
                last_report_ms_ago: seen.elapsed().as_millis() as u64,
                silent: seen.elapsed() > SILENT_AFTER,
                cores: report.cpu_ms.saturating_sub(marks[0].1) as f64
                    / (report.uptime_ms - marks[0].0).max(1) as f64,
                report: report.clone(),
            },
        );
        Listing {
            total: found.len(),
            agents: rows.collect(),
        }
    }
}
