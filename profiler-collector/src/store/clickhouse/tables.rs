//! The tables of the present version. `docs/clickhouse.md` describes their columns.

use std::io;

use super::client::Client;
use super::wire::literal;

pub(super) const SAMPLES: &str = "samples_3";
pub(super) const PROFILES: &str = "profiles_3";
pub(super) const SERIES: &str = "series_3";
pub(super) const STACKS: &str = "stacks_3";
pub(super) const LOCATIONS: &str = "locations_3";
pub(super) const MEASURES: &str = "measures_3";
pub(super) const AGENTS: &str = "agents_3";

struct Table {
    name: &'static str,
    columns: &'static str,
    /// The key by which copies of a row are told.
    key: &'static str,
    /// The column that says which copy stays, if that matters.
    version: &'static str,
    partition: &'static str,
    /// Picks the shard. The samples of a profile and its own row lie on one, with all their copies.
    shard: &'static str,
    /// The rows between two marks of its index.
    granularity: u32,
}

const DICTIONARY: Table = Table {
    name: "",
    columns: "",
    key: "id",
    version: "",
    partition: "day",
    shard: "id",
    granularity: 8192,
};

/// In the order in which a day is removed: nothing goes while a sample refers to it.
const TABLES: [Table; 7] = [
    Table {
        name: SAMPLES,
        columns: "day UInt32, arrival UInt32, hour UInt32, mode String, event String, unit String, kind String, \
                  period UInt64, service String, source UInt64, profile UInt64, ordinal UInt32, \
                  series UInt64, rolled_series UInt64, rolled UInt8, gaps Array(Int32), cpus Array(Int32), \
                  stacks Array(UInt64), amounts Array(UInt64), counts Array(UInt64), \
                  trace_ids Array(String), span_ids Array(String)",
        key: "mode, event, service, hour, source, profile, ordinal",
        version: "",
        partition: "(day, arrival)",
        shard: "intHash64(profile)",
        granularity: 512,
    },
    Table {
        name: PROFILES,
        columns: "day UInt32, end_ns UInt64, profile UInt64, arrival UInt32, source UInt64, \
                  mode String, event String, host String, start_ns UInt64, \
                  lost_reasons Array(String), lost_counts Array(UInt64), notes Array(String)",
        key: "end_ns, profile",
        version: "arrival",
        shard: "intHash64(profile)",
        ..DICTIONARY
    },
    Table {
        name: SERIES,
        columns: "day UInt32, id UInt64, process_names Array(String), process_values Array(String), \
                  own_names Array(String), own_values Array(String)",
        ..DICTIONARY
    },
    Table {
        name: STACKS,
        columns: "day UInt32, id UInt64, ending UInt8, reason String, frames Array(UInt64)",
        ..DICTIONARY
    },
    Table {
        name: LOCATIONS,
        columns: "day UInt32, id UInt64, has_module UInt8, module String, build_id String, address UInt64, \
                  language String, runtime_internal UInt8, functions Array(String), files Array(String), \
                  start_lines Array(UInt32), lines Array(UInt32)",
        ..DICTIONARY
    },
    Table {
        name: MEASURES,
        columns: "day UInt32, id UInt64, mode String, event String, unit String, kind String, has_period UInt8",
        ..DICTIONARY
    },
    Table {
        name: AGENTS,
        columns: "day UInt32, id UInt64, seen UInt64, state String",
        version: "seen",
        ..DICTIONARY
    },
];

pub(super) fn names() -> [&'static str; 7] {
    TABLES.map(|table| table.name)
}

impl Table {
    /// Its columns as a server stores them: with zstd, if a column can ask for that there.
    /// Below level 3, it misses many repeats of a stack's id.
    fn stored_columns(&self, client: &Client, server: &str) -> io::Result<String> {
        let probe = "SELECT name FROM system.columns WHERE database = 'system' AND table = 'columns' \
                     AND name = 'compression_codec'";
        Ok(match client.ask::<String>(server, probe)?.len() {
            0 => self.columns.into(),
            _ => self.columns.replace(", ", " CODEC(ZSTD(3)), ") + " CODEC(ZSTD(3))",
        })
    }

    /// `replica` is ZooKeeper's path and the replica's name, as arguments.
    fn engine(&self, replica: &str) -> String {
        let kind = if replica.is_empty() { "" } else { "Replicated" };
        let arguments = [replica, self.version]
            .into_iter()
            .filter(|it| !it.is_empty());
        let (arguments, Self { partition, key, .. }) = (Vec::from_iter(arguments).join(", "), self);
        format!("{kind}ReplacingMergeTree({arguments}) PARTITION BY {partition} ORDER BY ({key})")
    }
}

pub(super) fn create(client: &Client, server: &str) -> io::Result<()> {
    for table in TABLES {
        let mut replica = String::new();
        if let Some(cluster) = client
            .address
            .cluster
            .as_ref()
            .filter(|_| client.cluster.has_replicas())
        {
            let (shard, database) = (client.shard_of(server)? + 1, &client.address.database);
            let path = format!("/pilotlight/{cluster}/{database}/{shard}/{}", table.name);
            let name = server.rsplit('/').next().unwrap_or_default();
            replica = format!("'{path}', {}", literal(name));
        }
        let (stored, engine) = (
            table.stored_columns(client, server)?,
            table.engine(&replica),
        );
        let parts = [table.name, table.columns, &stored, &engine, table.shard];
        create_pair(client, server, parts, table.granularity)?;
    }
    Ok(())
}

/// A table for samples that are to take the place of a partition.
pub(super) fn create_draft(client: &Client, server: &str, name: &str) -> io::Result<()> {
    let [samples, ..] = TABLES;
    let (stored, engine) = (samples.stored_columns(client, server)?, samples.engine(""));
    create_local(
        client,
        server,
        [name, &stored, &engine],
        samples.granularity,
    )
}

fn create_local(
    client: &Client,
    server: &str,
    [table, columns, engine]: [&str; 3],
    granularity: u32,
) -> io::Result<()> {
    let probe = "SELECT name FROM system.merge_tree_settings WHERE name = 'fsync_after_insert'";
    let syncing = match client.ask::<String>(server, probe)?.len() {
        0 => "",
        _ => ", fsync_after_insert = 1, fsync_part_directory = 1",
    };
    let settings = format!("SETTINGS index_granularity = {granularity}{syncing}");
    let sql =
        format!("CREATE TABLE IF NOT EXISTS {table} ({columns}) ENGINE = {engine} {settings}");
    client.execute(server, &sql)
}

/// The server's own table and, in a cluster, the one over all shards.
pub(super) fn create_pair(
    client: &Client,
    server: &str,
    [name, columns, stored, engine, shard]: [&str; 5],
    granularity: u32,
) -> io::Result<()> {
    create_local(
        client,
        server,
        [&client.local(name), stored, engine],
        granularity,
    )?;
    let Some(cluster) = &client.address.cluster else {
        return Ok(());
    };
    let (all, database) = (client.table(name), &client.address.database);
    let engine = format!("Distributed('{cluster}', '{database}', '{name}_local', {shard})");
    client.execute(
        server,
        &format!("CREATE TABLE IF NOT EXISTS {all} ({columns}) ENGINE = {engine}"),
    )
}
