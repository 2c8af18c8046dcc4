//! The tables, and the steps that bring a database of any earlier version up to them.
//!
//! Nothing here needs ZooKeeper: each server is told directly. Every step can be repeated, so
//! collectors may start together, or die half way.

use std::io;
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_64;

use super::client::Client;
use super::forms::Form;
use super::wire::{Put, literal};

/// In the order in which a day is removed: nothing goes while a sample refers to it.
pub(super) const TABLES: [&str; 5] = ["samples", "profiles", "stacks", "locations", "measures"];

/// Step `n` makes version `n + 1`. A released step is never changed.
const MIGRATIONS: &[fn(&Client, &str) -> io::Result<()>] = &[version_1, version_2];

/// For one pass over four small columns of a day's samples.
const SCAN_TIMEOUT: Duration = Duration::from_secs(3600);

/// Name, columns, the key by which copies of a row are told, and what picks the shard.
///
/// All copies of a row must meet on one shard, so the shard follows from the key. The ids of one
/// request count up from a random one, so leaving out their low bits keeps a request together.
const VERSION_1: [[&str; 4]; 4] = [
    [
        "samples",
        "day UInt32, hour UInt32, time UInt64, profile_high UInt64, profile_low UInt64, ordinal UInt32, \
         mode String, event String, unit String, period UInt64, service String, \
         process_names Array(String), process_values Array(String), \
         own_names Array(String), own_values Array(String), \
         stack UInt64, value UInt64, observations UInt64, amount UInt64",
        "mode, event, service, hour, profile_high, profile_low, ordinal",
        "intHash64(bitXor(profile_high, bitShiftRight(profile_low, 32)))",
    ],
    [
        "profiles",
        "day UInt32, profile_high UInt64, profile_low UInt64, mode String, event String, \
         host String, start_ns UInt64, end_ns UInt64, \
         lost_reasons Array(String), lost_counts Array(UInt64), notes Array(String)",
        "profile_high, profile_low",
        "intHash64(bitXor(profile_high, bitShiftRight(profile_low, 32)))",
    ],
    [
        "stacks",
        "day UInt32, id UInt64, ending UInt8, reason String, frames Array(UInt64)",
        "id",
        "id",
    ],
    [
        "locations",
        "day UInt32, id UInt64, has_module UInt8, module String, build_id String, address UInt64, \
         language String, runtime_internal UInt8, functions Array(String), files Array(String), \
         start_lines Array(UInt32), lines Array(UInt32)",
        "id",
        "id",
    ],
];

/// What version 2 adds to the samples. Older rows read as empty or 0 there.
///
/// `series` is a hash of the measure and of the labels but the CPU and the link, and `received` is
/// in Unix seconds. With them, tables of series or of sums can be kept beside the samples.
const SAMPLES_2: [&str; 5] = [
    "kind String",
    "series UInt64",
    "received UInt32",
    "trace_id String",
    "span_id String",
];

const MEASURES: [&str; 4] = [
    "measures",
    "day UInt32, id UInt64, mode String, event String, unit String, kind String, has_period UInt8",
    "id",
    "id",
];

fn version_1(client: &Client, server: &str) -> io::Result<()> {
    create_tables(client, server, &VERSION_1)
}

/// No stored row is changed. A collector of version 1 can write no more once the columns are
/// there, so the list of measures that follows is whole.
fn version_2(client: &Client, server: &str) -> io::Result<()> {
    add_columns(client, server, "samples_local")?;
    if client.address.cluster.is_some() {
        add_columns(client, server, "samples")?;
    }
    create_tables(client, server, &[MEASURES])?;
    let sql = format!(
        "SELECT partition FROM system.parts WHERE active AND database = '{}' \
         AND table = 'samples_local' GROUP BY partition",
        client.address.database
    );
    for day in client.ask::<String>(server, &sql)? {
        list_measures(client, server, day.parse().map_err(io::Error::other)?)?;
    }
    Ok(())
}

/// One statement adds them all or none. Old servers have no `IF NOT EXISTS` for it.
fn add_columns(client: &Client, server: &str, table: &str) -> io::Result<()> {
    let database = &client.address.database;
    let probe = format!(
        "SELECT name FROM system.columns WHERE database = '{database}' AND table = '{table}' AND name = 'kind'"
    );
    let is_done = || io::Result::Ok(!client.ask::<String>(server, &probe)?.is_empty());
    if is_done()? {
        return Ok(());
    }
    let columns = SAMPLES_2.join(", ADD COLUMN ");
    let sql = format!("ALTER TABLE `{database}`.{table} ADD COLUMN {columns}");
    match client.execute(server, &sql) {
        // Another collector was first.
        Err(_) if is_done()? => Ok(()),
        outcome => outcome,
    }
}

fn list_measures(client: &Client, server: &str, day: u32) -> io::Result<()> {
    const FORM: &str = "mode, event, unit, kind, toUInt8(period > 0)";
    let samples = client.local("samples");
    let sql = format!("SELECT {FORM} FROM {samples} WHERE day = {day} GROUP BY {FORM}");
    let forms = client.ask_by::<Form>(server, &sql, Instant::now() + SCAN_TIMEOUT)?;
    let rows = Vec::from_iter(forms.iter().map(|form| {
        let mut content = Vec::new();
        form.put(&mut content);
        let texts = [&form.0, &form.1, &form.2, &form.3].map(|text| literal(text));
        format!(
            "({day}, {}, {}, {})",
            xxh3_64(&content),
            texts.join(", "),
            form.4
        )
    }));
    if rows.is_empty() {
        return Ok(());
    }
    let table = client.local("measures");
    client.execute(
        server,
        &format!("INSERT INTO {table} VALUES {}", rows.join(", ")),
    )
}

fn create_tables(client: &Client, server: &str, tables: &[[&str; 4]]) -> io::Result<()> {
    let probe = "SELECT name FROM system.merge_tree_settings WHERE name = 'fsync_after_insert'";
    let settings = match client.ask::<String>(server, probe)?.len() {
        0 => "",
        _ => "SETTINGS fsync_after_insert = 1, fsync_part_directory = 1",
    };
    for [name, columns, key, shard] in tables {
        let (local, all) = (client.local(name), client.table(name));
        client.execute(
            server,
            &format!(
                "CREATE TABLE IF NOT EXISTS {local} ({columns}) \
             ENGINE = ReplacingMergeTree() PARTITION BY day ORDER BY ({key}) {settings}"
            ),
        )?;
        if let Some(cluster) = &client.address.cluster {
            let database = &client.address.database;
            client.execute(
                server,
                &format!(
                    "CREATE TABLE IF NOT EXISTS {all} ({columns}) \
                 ENGINE = Distributed('{cluster}', '{database}', '{name}_local', {shard})"
                ),
            )?;
        }
    }
    Ok(())
}

/// Brings every server up to date, and checks that the shards answer.
pub(super) fn migrate(client: &Client) -> io::Result<()> {
    migrate_to(client, MIGRATIONS.len())
}

pub(super) fn migrate_to(client: &Client, last: usize) -> io::Result<()> {
    let cluster = client.address.cluster.as_deref().unwrap_or_default();
    // Every server is checked before any is changed.
    let mut versions = Vec::new();
    for server in &client.address.servers {
        check_cluster(client, server)?;
        versions.push(version(client, server, cluster)?);
    }
    let (table, cluster) = (client.local("versions"), literal(cluster));
    for (server, done) in client.address.servers.iter().zip(versions) {
        for (version, step) in (1..).zip(&MIGRATIONS[..last]).skip(done) {
            step(client, server)?;
            let record = format!("INSERT INTO {table} SELECT toUInt32({version}), {cluster}");
            client.execute(server, &record)?;
        }
    }
    let probe = format!("SELECT id FROM {} WHERE id = 0", client.table("stacks"));
    client.ask::<u64>(client.any_server(), &probe).map(drop)
}

fn check_cluster(client: &Client, server: &str) -> io::Result<()> {
    let Some(cluster) = &client.address.cluster else {
        return Ok(());
    };
    let sql =
        format!("SELECT toUInt32(replica_num) FROM system.clusters WHERE cluster = '{cluster}'");
    let replicas = client.ask::<u32>(server, &sql)?;
    let (shards, listed) = (replicas.len(), client.address.servers.len());
    let fault = if shards == 0 {
        format!("{server} has no cluster {cluster} in its `remote_servers`")
    } else if replicas.iter().any(|&replica| replica > 1) {
        format!("the cluster {cluster} has replicas; give it one server for each shard")
    } else if shards != listed {
        format!(
            "the cluster {cluster} has {shards} shards, but the URL lists {listed}; list the HTTP address of each, with commas"
        )
    } else {
        return Ok(());
    };
    Err(io::Error::other(fault))
}

/// How many steps `server` has had.
fn version(client: &Client, server: &str, wanted: &str) -> io::Result<usize> {
    let (database, table) = (&client.address.database, client.local("versions"));
    let exists = format!("SELECT name FROM system.databases WHERE name = '{database}'");
    if client.ask::<String>(server, &exists)?.is_empty() {
        client.execute(
            server,
            &format!("CREATE DATABASE IF NOT EXISTS `{database}`"),
        )?;
    }
    client.execute(
        server,
        &format!(
            "CREATE TABLE IF NOT EXISTS {table} (version UInt32, cluster String) \
         ENGINE = ReplacingMergeTree() ORDER BY version"
        ),
    )?;
    let rows =
        client.ask::<(u32, String)>(server, &format!("SELECT version, cluster FROM {table}"))?;
    let Some((version, cluster)) = rows.into_iter().max() else {
        return Ok(0);
    };
    let (version, known) = (version as usize, MIGRATIONS.len());
    let fault = if version > known {
        format!(
            "its tables are of version {version}, and this collector knows only up to {known}; upgrade it"
        )
    } else if cluster == wanted {
        return Ok(version);
    } else if cluster.is_empty() {
        "its tables were made for one server; choose another database for a cluster".into()
    } else {
        // One shard alone would answer with a part of the samples.
        format!(
            "its tables are shared by the cluster {cluster}; list all of its servers, and add ?cluster={cluster}"
        )
    };
    Err(io::Error::other(fault))
}
