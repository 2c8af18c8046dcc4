//! The agents that have reported to this collector since it started.

use std::num::NonZeroUsize;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use lru::LruCache;
use profiler_proto::AgentReport;
use serde::Serialize;

const MAX_AGENTS: NonZeroUsize = NonZeroUsize::new(200_000).unwrap();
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

/// By host and id.
pub(crate) struct Agents(Mutex<LruCache<(String, String), Agent>>);

impl Default for Agents {
    fn default() -> Self {
        let mut agents = LruCache::unbounded();
        agents.resize(MAX_AGENTS);
        Self(Mutex::new(agents))
    }
}

impl Agents {
    fn lock(&self) -> MutexGuard<'_, LruCache<(String, String), Agent>> {
        let mut agents = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        while agents
            .peek_lru()
            .is_some_and(|(_, it)| it.seen.elapsed() > FORGOTTEN_AFTER)
        {
            agents.pop_lru();
        }
        agents
    }

    /// Takes the value of a request's [`AgentReport::HEADER`], if it makes sense.
    pub fn note(&self, header: &[u8]) {
        let Some(report) = AgentReport::from_header(header) else {
            return;
        };
        let (mut agents, key) = (self.lock(), (report.host.clone(), report.id.clone()));
        let same_run = agents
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
        agents.put(
            key,
            Agent {
                report,
                seen,
                marks,
            },
        );
    }

    /// How many are reporting, and how many have fallen silent.
    pub fn count(&self) -> (usize, usize) {
        let agents = self.lock();
        let live = agents
            .iter()
            .take_while(|(_, it)| it.seen.elapsed() <= SILENT_AFTER)
            .count();
        (live, agents.len() - live)
    }

    /// Those whose host contains `host`: the silent first, then those that lose samples, then by host.
    pub fn list(&self, host: &str, limit: usize) -> Listing {
        let agents = self.lock();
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
