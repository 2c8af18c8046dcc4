//! Removes whole days of samples. Any number of collectors may do it at once.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use super::client::Client;
use super::day;
use super::tables;

const TOO_LARGE_TO_DROP: &str = "Code: 359";

#[derive(Clone, Copy, Debug)]
pub(super) struct Retention {
    /// Counts from the last write to a day, so that an old file that is imported stays as long.
    pub age: Duration,
    /// Of all shards together.
    pub bytes: u64,
}

#[derive(Clone, Copy, Default)]
struct Day {
    bytes: u64,
    /// Since the Unix epoch.
    written: Duration,
}

impl Retention {
    /// The days to remove. Today stays, whatever it takes.
    fn expired(&self, days: &BTreeMap<u32, Day>, now: u64) -> Vec<u32> {
        let mut total: u64 = days.values().map(|day| day.bytes).sum();
        let is_old = |day: &Day| Duration::from_nanos(now).saturating_sub(day.written) > self.age;
        let mut candidates = Vec::from_iter(days.iter().filter(|it| *it.0 != day(now)));
        candidates.sort_by_key(|(_, day)| !is_old(day));
        let expired = candidates.into_iter().take_while(|(_, day)| {
            let over = total > self.bytes;
            total -= day.bytes;
            over || is_old(day)
        });
        expired.map(|(&number, _)| number).collect()
    }

    pub fn apply(&self, client: &Client, now: u64) -> io::Result<()> {
        let sql = format!(
            "SELECT table, partition, sum(bytes_on_disk), toUInt64(max(modification_time)) FROM system.parts \
             WHERE active AND database = '{}' AND table IN ('{}_local') GROUP BY table, partition",
            client.address.database,
            tables::names().join("_local', '"),
        );
        let (mut days, mut partitions) = (BTreeMap::<u32, Day>::new(), Vec::new());
        for replicas in client.shards() {
            // What one replica drops, the others drop too.
            let mut answer = Err(io::Error::other("a shard has never answered"));
            for server in replicas {
                answer = answer.or_else(|_| {
                    Ok((
                        server,
                        client.ask::<(String, String, u64, u64)>(server, &sql)?,
                    ))
                });
            }
            let (server, rows) = answer?;
            for (table, name, bytes, written) in rows {
                let Some(&number) = numbers(&name).first() else {
                    continue;
                };
                let day = days.entry(number).or_default();
                day.bytes += bytes;
                day.written = day.written.max(Duration::from_secs(written));
                let order = tables::names().iter().position(|it| table.starts_with(it));
                partitions.extend(order.map(|order| (number, order, server, name)));
            }
        }
        partitions.sort();
        // A day that cannot go does not keep the others. Its stacks stay as long as its samples do.
        let mut outcome = Ok(());
        for day in self.expired(&days, now) {
            let mut own = partitions.iter().filter(|it| it.0 == day);
            outcome = outcome.and(own.try_for_each(|(_, order, server, name)| {
                drop_partition(client, server, &client.local(tables::names()[*order]), name)
            }));
        }
        outcome
    }
}

/// Those in the name of a partition or a table.
pub(super) fn numbers(name: &str) -> Vec<u32> {
    let parts = name.split(|c: char| !c.is_ascii_digit());
    parts.filter_map(|it| it.parse().ok()).collect()
}

pub(super) fn drop_partition(
    client: &Client,
    server: &str,
    table: &str,
    name: &str,
) -> io::Result<()> {
    let dropped = client.execute(
        server,
        &format!("ALTER TABLE {table} DROP PARTITION {name}"),
    );
    dropped.map_err(|error| match error.to_string().contains(TOO_LARGE_TO_DROP) {
        true => io::Error::other(format!(
            "a day is too large to drop: set max_partition_size_to_drop to 0 in the server's configuration ({error})"
        )),
        false => error,
    })
}
