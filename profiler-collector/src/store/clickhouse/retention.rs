//! Removes whole days of samples. Any number of collectors may do it at once.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use super::client::Client;
use super::day;
use super::schema::TABLES;

const TOO_LARGE_TO_DROP: &str = "Code: 359";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Retention {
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

    pub(super) fn apply(&self, client: &Client, now: u64) -> io::Result<()> {
        let servers = &client.address.servers;
        let sql = format!(
            "SELECT partition, sum(bytes_on_disk), toUInt64(max(modification_time)) FROM system.parts \
             WHERE active AND database = '{}' AND table IN ('{}_local') GROUP BY partition",
            client.address.database,
            TABLES.join("_local', '"),
        );
        let mut days = BTreeMap::<u32, Day>::new();
        for server in servers {
            for (number, bytes, written) in client.ask::<(String, u64, u64)>(server, &sql)? {
                let day = days
                    .entry(number.parse().map_err(io::Error::other)?)
                    .or_default();
                day.bytes += bytes;
                day.written = day.written.max(Duration::from_secs(written));
            }
        }
        // A day that cannot go does not keep the others. Its stacks stay as long as its samples do.
        let mut outcome = Ok(());
        for day in self.expired(&days, now) {
            let dropped = TABLES.iter().try_for_each(|table| {
                let sql = format!("ALTER TABLE {} DROP PARTITION {day}", client.local(table));
                servers
                    .iter()
                    .try_for_each(|server| client.execute(server, &sql))
            });
            outcome = outcome.and(dropped);
        }
        outcome.map_err(|error| match error.to_string().contains(TOO_LARGE_TO_DROP) {
            true => io::Error::other(format!(
                "a day is too large to drop: set max_partition_size_to_drop to 0 in the server's configuration ({error})"
            )),
            false => error,
        })
    }
}
