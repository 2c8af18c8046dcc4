//! Sums old samples by the minute, on the servers. Any number of collectors may do it at once.
//!
//! A partition holds the samples of one day that arrived in one period. Once no more can come, its
//! sums are written to a draft, which then takes its place in one step. So a query sees a sample
//! just once, and a collector that dies leaves only a draft behind.
//!
//! A retry may put a profile's samples into a second partition. They count in the one that the
//! profile's own row names, and in none if that row was never written.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use super::HOUR;
use super::client::Client;
use super::retention::{drop_partition, numbers};
use super::tables::{self, PROFILES, SAMPLES};
use crate::store::WRITE_TIMEOUT;

const SECOND: u64 = 1_000_000_000;
/// The least and the most seconds of arrivals in one partition.
const PERIODS: [u64; 2] = [60, 24 * 3600];
/// For a write that is under way when its period ends.
const MARGIN: Duration = WRITE_TIMEOUT.saturating_mul(2);
/// Samples that are summed in one statement, which bounds the server's memory.
const SLICE_SAMPLES: u64 = if cfg!(test) { 50 } else { 10_000_000 };
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(3600);
const DRAFT_PREFIX: &str = "roll_up_";
/// A draft of this many seconds has been abandoned.
const DRAFT_AGE: u64 = 2 * 24 * 3600;

/// The end of the period that `now` lies in, in Unix seconds.
pub(super) fn arrival(now: u64, roll_up_after: Duration) -> u32 {
    let period = roll_up_after.as_secs().clamp(PERIODS[0], PERIODS[1]);
    (now / SECOND + 1).next_multiple_of(period) as u32
}

#[derive(Default)]
pub(super) struct RollUp {
    /// Partitions that need no more work: the server, the name and the last block.
    settled: HashSet<(String, String, u64)>,
}

impl RollUp {
    pub fn apply(&mut self, client: &Client, after: Duration, now: u64) -> io::Result<()> {
        let (known, mut outcome) = (std::mem::take(&mut self.settled), Ok(()));
        for replicas in client.shards() {
            let Some(server) = replicas.into_iter().find(|it| is_current(client, it)) else {
                continue;
            };
            drop_drafts(client, server, now)?;
            for (name, block) in partitions(client, server)? {
                let [day, arrival] = numbers(&name)[..] else {
                    continue;
                };
                let age =
                    Duration::from_nanos(now).saturating_sub(Duration::from_secs(arrival.into()));
                // Those of earlier versions were promised to stay as they are.
                if arrival == 0 || age < after.saturating_add(MARGIN) {
                    continue;
                }
                let key = (server.to_owned(), name, block);
                let partition = Partition {
                    client,
                    server,
                    day,
                    arrival,
                };
                match if known.contains(&key) {
                    Ok(())
                } else {
                    partition.roll_up(block, now)
                } {
                    Ok(()) => drop(self.settled.insert(key)),
                    Err(error) => outcome = outcome.and(Err(error)),
                }
            }
        }
        outcome
    }
}

/// A replica that lacks old parts would put less in their place.
fn is_current(client: &Client, server: &str) -> bool {
    let sql = format!(
        "SELECT table FROM system.replicas WHERE database = '{}' AND (is_readonly OR absolute_delay >= {})",
        client.address.database,
        WRITE_TIMEOUT.as_secs(),
    );
    client
        .ask::<String>(server, &sql)
        .is_ok_and(|behind| behind.is_empty())
}

/// Each with the number of its last block, which any insert raises.
fn partitions(client: &Client, server: &str) -> io::Result<Vec<(String, u64)>> {
    let sql = format!(
        "SELECT partition, toUInt64(max(max_block_number)) FROM system.parts \
         WHERE active AND database = '{}' AND table = '{SAMPLES}_local' GROUP BY partition",
        client.address.database,
    );
    client.ask(server, &sql)
}

fn drop_drafts(client: &Client, server: &str, now: u64) -> io::Result<()> {
    let database = &client.address.database;
    let sql = format!(
        "SELECT name FROM system.tables WHERE database = '{database}' AND name LIKE '{DRAFT_PREFIX}%'"
    );
    for name in client.ask::<String>(server, &sql)? {
        if matches!(numbers(&name)[..], [made, _] if u64::from(made) + DRAFT_AGE < now / SECOND) {
            client.execute(server, &format!("DROP TABLE IF EXISTS `{database}`.{name}"))?;
        }
    }
    Ok(())
}

struct Partition<'a> {
    client: &'a Client,
    server: &'a str,
    day: u32,
    arrival: u32,
}

impl Partition<'_> {
    fn run(&self, sql: &str) -> io::Result<()> {
        (self.client).execute_by(self.server, sql, Instant::now() + STATEMENT_TIMEOUT)
    }

    fn roll_up(&self, block: u64, now: u64) -> io::Result<()> {
        let Self {
            client,
            server,
            day,
            arrival,
        } = *self;
        let (samples, own) = (
            client.local(SAMPLES),
            format!("day = {day} AND arrival = {arrival}"),
        );
        let sql = format!(
            "SELECT hour, min(rolled), toUInt64(sum(length(gaps))) FROM {samples} WHERE {own} GROUP BY hour"
        );
        let hours =
            client.ask_by::<(u32, u8, u64)>(server, &sql, Instant::now() + STATEMENT_TIMEOUT)?;
        if hours.iter().all(|it| it.1 > 0) {
            return Ok(());
        }
        let (database, tag) = (&client.address.database, fastrand::u32(..));
        let draft = format!("`{database}`.{DRAFT_PREFIX}{}_{tag}", now / SECOND);
        tables::create_draft(client, server, &draft)?;
        let replace = || {
            for (hour, _, count) in hours {
                let slices = u128::from(count.div_ceil(SLICE_SAMPLES));
                for slice in 0..slices {
                    let [first, next] = [slice, slice + 1].map(|it| (it << 64) / slices);
                    let sources = format!("source >= {first} AND source <= {}", next - 1);
                    self.sum(
                        &draft,
                        hour,
                        &format!("{own} AND hour = {hour} AND {sources}"),
                    )?;
                }
            }
            let name = format!("({day}, {arrival})");
            let is_same = |it: &(String, u64)| numbers(&it.0) == [day, arrival] && it.1 == block;
            if !partitions(client, server)?.iter().any(is_same) {
                // Another collector was first, or a late write has come. The next pass will see.
                Ok(())
            } else if client
                .ask::<u32>(server, &format!("SELECT day FROM {draft} LIMIT 1"))?
                .is_empty()
            {
                drop_partition(client, server, &samples, &name)
            } else {
                self.run(&format!(
                    "ALTER TABLE {samples} REPLACE PARTITION {name} FROM {draft}"
                ))
            }
        };
        let replaced = replace();
        replaced.and(client.execute(server, &format!("DROP TABLE IF EXISTS {draft}")))
    }

    /// Sums that are summed again stay the same. Snapshots are only copied.
    fn sum(&self, draft: &str, hour: u32, slice: &str) -> io::Result<()> {
        const SHARED: &str = "day, arrival, hour, mode, event, unit, kind, period, service, source";
        const ARRAYS: &str = "gaps, cpus, stacks, amounts, counts, trace_ids, span_ids";
        let (samples, profiles) = (self.client.local(SAMPLES), self.client.local(PROFILES));
        let (start, day, arrival) = (u64::from(hour) * HOUR, self.day, self.arrival);
        let owned = format!(
            "SELECT profile FROM {profiles} WHERE day >= {day} AND end_ns >= {start} \
             AND profile IN (SELECT profile FROM {samples} WHERE {slice}) GROUP BY profile HAVING max(arrival) = {arrival}"
        );
        // `FINAL` might prefer the copy in another partition.
        let rows = |kind: &str| {
            format!(
                "SELECT * FROM {samples} WHERE {slice} AND kind {kind} 'sum' AND (rolled > 0 OR profile IN ({owned})) \
                 LIMIT 1 BY mode, event, service, source, profile, ordinal"
            )
        };
        self.run(&format!(
            "INSERT INTO {draft} SELECT {SHARED}, profile, ordinal, series, rolled_series, toUInt8(1), {ARRAYS} FROM ({})",
            rows("!=")
        ))?;
        let sums = format!(
            "SELECT {SHARED}, rolled_series, intDiv(since, 60000) AS minute, stack, {} AS total, {} AS number FROM ({}) \
             ARRAY JOIN arrayCumSum(gaps) AS since, stacks AS stack, amounts AS value, counts AS observations \
             GROUP BY {SHARED}, rolled_series, minute, stack",
            super::filter::sum("value"),
            super::filter::sum("observations"),
            rows("="),
        );
        let lists = format!(
            "SELECT {SHARED}, rolled_series, minute, groupArray(stack) AS ids, groupArray(total) AS totals, \
             groupArray(number) AS numbers FROM ({sums}) GROUP BY {SHARED}, rolled_series, minute \
             ORDER BY source, rolled_series, minute"
        );
        // In one order, the stacks of a row repeat those of the last, which compresses.
        self.run(&format!(
            "INSERT INTO {draft} SELECT {SHARED}, toUInt64(arrival), toUInt32(rowNumberInAllBlocks()), \
             rolled_series AS series, rolled_series, toUInt8(2), \
             arrayResize([toInt32(minute * 60000)], length(ids)), arrayMap(n -> toInt32(-1), ids), \
             arraySort(ids), arraySort((x, id) -> id, totals, ids), arraySort((x, id) -> id, numbers, ids), \
             arrayMap(n -> '', ids) AS no_traces, arrayMap(m -> '', ids) AS no_spans FROM ({lists})"
        ))
    }
}
