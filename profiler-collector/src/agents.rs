//! The agents that have reported to this collector since it started, or to another with the same store.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use lru::LruCache;
use profiler_proto::AgentReport;
use serde::{Deserialize, Serialize};

const MAX_AGENTS: usize = 200_000;
/// An entry, besides its text.
const AGENT_BYTES: usize = 448;
const FORGOTTEN_AFTER: Duration = Duration::from_secs(24 * 3600);
/// An agent reports at least once a minute.
const SILENT_AFTER: Duration = Duration::from_secs(180);
/// The least time over which an agent's use of CPU is taken.
const CPU_WINDOW_MS: u64 = 60_000;
/// For so long, an agent may be loading programs and symbols. That is not its present cost.
const START_UP_MS: u64 = 10_000;

#[derive(Clone)]
pub(crate) struct Agent {
    report: AgentReport,
    seen: Instant,
    /// Its uptime and its CPU time at two earlier reports, the older first.
    marks: [(u64, u64); 2],
}

/// An [`Agent`] as other collectors read it.
#[derive(Serialize, Deserialize)]
struct Shared {
    report: AgentReport,
    seen: SystemTime,
    marks: [(u64, u64); 2],
}

#[derive(Serialize)]
pub(crate) struct Row {
    #[serde(flatten)]
    report: AgentReport,
    last_report_ms_ago: u64,
    silent: bool,
    /// Whether it has said that it ended.
    stopped: bool,
    /// Its recent use of CPU. It is 0 while `cores_ms`, the time over which it was taken, is 0.
    cores: f64,
    cores_ms: u64,
}

#[derive(Serialize)]
pub(crate) struct Listing {
    /// All that match, listed or not.
    total: usize,
    agents: Vec<Row>,
    /// Whether an agent must bring a token.
    needs_token: bool,
}

impl Agent {
    pub fn key(&self) -> String {
        format!("{}\0{}", self.report.host, self.report.id)
    }

    pub fn shared(&self) -> String {
        let shared = Shared {
            report: self.report.clone(),
            seen: SystemTime::now() - self.seen.elapsed(),
            marks: self.marks,
        };
        serde_json::to_string(&shared).unwrap_or_default()
    }

    fn of_shared(json: &str) -> Option<Self> {
        let Shared {
            report,
            seen,
            marks,
        } = serde_json::from_str(json).ok()?;
        let age = seen.elapsed().unwrap_or_default();
        let seen = Instant::now().checked_sub(age)?;
        let is_sound = age <= FORGOTTEN_AFTER && marks[0].0 <= report.uptime_ms;
        is_sound.then_some(Self {
            report,
            seen,
            marks,
        })
    }

    fn has_stopped(&self) -> bool {
        self.report.frequency == 0 && self.report.asked_frequency > 0
    }

    fn since_start(&self) -> Duration {
        let uptime = Duration::from_millis(self.report.uptime_ms);
        self.seen.elapsed().saturating_add(uptime)
    }

    fn row(&self) -> Row {
        let (report, (uptime_ms, cpu_ms)) = (self.report.clone(), self.marks[0]);
        let cores_ms = report.uptime_ms - uptime_ms;
        Row {
            last_report_ms_ago: self.seen.elapsed().as_millis() as u64,
            silent: self.seen.elapsed() > SILENT_AFTER,
            stopped: self.has_stopped(),
            cores: match cores_ms {
                0 => 0.0,
                _ => report.cpu_ms.saturating_sub(cpu_ms) as f64 / cores_ms as f64,
            },
            cores_ms,
            report,
        }
    }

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
    needs_token: AtomicBool,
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
            needs_token: false.into(),
        }
    }

    /// Lets the UI tell how to start an agent.
    pub fn set_needs_token(&self, needs_token: bool) {
        self.needs_token.store(needs_token, Relaxed);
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
    pub fn note(&self, header: &[u8]) -> Option<Agent> {
        let report = AgentReport::from_header(header)?;
        let (mut table, key) = (self.lock(), (report.host.clone(), report.id.clone()));
        let same_run = table
            .agents
            .peek(&key)
            .filter(|old| old.report.uptime_ms <= report.uptime_ms);
        let now = (report.uptime_ms, report.cpu_ms);
        let marks = match same_run {
            None => [now; 2],
            Some(old) if old.report.uptime_ms < START_UP_MS => {
                [(old.report.uptime_ms, old.report.cpu_ms), now]
            }
            Some(old) if now.0 - old.marks[1].0 >= CPU_WINDOW_MS => [old.marks[1], now],
            Some(old) if old.marks[0].0 < START_UP_MS => [old.marks[1], old.marks[1]],
            Some(old) => old.marks,
        };
        let seen = Instant::now();
        let agent = Agent {
            report,
            seen,
            marks,
        };
        table.bytes += agent.bytes();
        table.bytes -= table
            .agents
            .put(key, agent.clone())
            .map_or(0, |old| old.bytes());
        Some(agent)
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

    /// Those whose host contains `host`: the silent first, then those that lose samples, then by
    /// host, and the stopped last. One that stopped is left out once another has started on its host.
    ///
    /// Of an agent that is among the `shared` too, the later report counts.
    pub fn list(&self, host: &str, limit: usize, shared: &[String]) -> Listing {
        let shared = Vec::from_iter(shared.iter().filter_map(|it| Agent::of_shared(it)));
        let own = &self.lock().agents;
        let mut latest = HashMap::<_, &Agent>::new();
        let all = own.iter().map(|it| it.1).chain(&shared);
        for agent in all.filter(|it| it.report.host.contains(host)) {
            let kept = latest
                .entry((&agent.report.host, &agent.report.id))
                .or_insert(agent);
            *kept = std::cmp::max_by_key(*kept, agent, |it| it.seen);
        }
        let mut found = Vec::from_iter(latest);
        let mut youngest = HashMap::<&str, Duration>::new();
        for (key, agent) in &found {
            let age = youngest.entry(key.0).or_insert(Duration::MAX);
            *age = agent.since_start().min(*age);
        }
        found.retain(|(key, it)| !it.has_stopped() || youngest[&**key.0] >= it.seen.elapsed());
        found.sort_by_cached_key(|&(key, it)| {
            let is_whole = it.report.lost == 0 && it.report.dropped == 0;
            let is_heard = it.seen.elapsed() <= SILENT_AFTER;
            (it.has_stopped(), is_heard, is_whole, key)
        });
        Listing {
            total: found.len(),
            agents: found.iter().take(limit).map(|it| it.1.row()).collect(),
            needs_token: self.needs_token.load(Relaxed),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cores that are listed after each report, which is an uptime and a CPU time.
    fn cores_after(reports: &[(u64, u64)]) -> Vec<f64> {
        let agents = Agents::new(1 << 20);
        let cores = reports.iter().map(|&(uptime_ms, cpu_ms)| {
            let report = AgentReport {
                uptime_ms,
                cpu_ms,
                ..AgentReport::default()
            };
            agents.note(report.to_header().as_bytes());
            agents.list("", 1, &[]).agents[0].cores
        });
        cores.collect()
    }

    #[test]
    fn start_up_is_not_part_of_the_present_cost() {
        assert_eq!(cores_after(&[(400, 390), (60_400, 450)]), [0.0, 0.001]);
        let busy = [(400, 390), (10_400, 2390), (20_400, 2400), (30_400, 2430)];
        assert_eq!(cores_after(&busy), [0.0, 0.2, 0.001, 0.002]);
    }
}
