//! Brings the servers up to the present version of the tables.
//!
//! Each server is told directly. Every step can be repeated, so collectors may die half way.

use std::io;
use std::time::Instant;

use super::client::{Client, UNREACHABLE, into_io};
use super::tables::{self, SAMPLES, STACKS};
use super::upgrade::{SCAN_TIMEOUT, STEPS};
use super::wire::literal;

/// Also checks that the shards answer. A replica may be down, unless there is something to change.
pub(super) fn migrate(client: &Client) -> io::Result<()> {
    migrate_to(client, STEPS.len())?;
    let probe = format!("SELECT id FROM {} WHERE id = 0", client.table(STACKS));
    let answer = client.on_any(|server| Ok(client.ask::<u64>(server, &probe)?));
    answer.map(drop).map_err(into_io)
}

pub(super) fn migrate_to(client: &Client, last: usize) -> io::Result<()> {
    let cluster = client.address.cluster.as_deref().unwrap_or_default();
    // Every server is checked before any is changed.
    let (mut versions, mut missing) = (Vec::new(), None);
    for server in &client.address.servers {
        match client
            .survey(server)
            .and_then(|()| version(client, server, cluster))
        {
            Ok(version) => versions.push((server, version)),
            Err(error) if error.kind() == UNREACHABLE => missing = Some(error),
            Err(error) => return Err(error),
        }
    }
    if let Some(error) = missing {
        if !client.cluster.has_replicas() || versions.iter().any(|it| it.1 < last) {
            return Err(error);
        }
        tracing::warn!("a replica is down, so the others are used: {error}");
    }
    for &(server, _) in versions.iter().filter(|it| it.1 == STEPS.len()) {
        check_engine(client, server)?;
    }
    let (table, cluster) = (client.local("versions"), literal(cluster));
    let moves_rows = last == STEPS.len() && versions.iter().any(|it| (1..last).contains(&it.1));
    for (server, done) in versions {
        let record = |version| {
            let sql = format!("INSERT INTO {table} SELECT toUInt32({version}), {cluster}");
            client.execute(server, &sql)
        };
        if done == 0 && last == STEPS.len() {
            tables::create(client, server).and_then(|()| record(last))?;
            continue;
        }
        for (version, step) in (1..).zip(&STEPS[..last]).skip(done) {
            tracing::info!("bringing the tables of {server} to version {version}");
            step(client, server).and_then(|()| record(version))?;
        }
    }
    if moves_rows { catch_up(client) } else { Ok(()) }
}

/// Waits until each replica has what was written to its peers alone.
pub(super) fn catch_up(client: &Client) -> io::Result<()> {
    for server in (client.address.servers.iter()).filter(|_| client.cluster.has_replicas()) {
        for table in tables::names() {
            let sql = format!("SYSTEM SYNC REPLICA {}", client.local(table));
            client.execute_by(server, &sql, Instant::now() + SCAN_TIMEOUT)?;
        }
    }
    Ok(())
}

/// A new replica beside tables that do not replicate would answer with a part of the samples.
fn check_engine(client: &Client, server: &str) -> io::Result<()> {
    let sql = format!(
        "SELECT name FROM system.tables WHERE database = '{}' AND name = '{SAMPLES}_local' \
         AND engine NOT LIKE 'Replicated%'",
        client.address.database
    );
    if client.cluster.has_replicas() && !client.ask::<String>(server, &sql)?.is_empty() {
        return Err(io::Error::other(
            "its tables were made before the cluster had replicas; choose another database",
        ));
    }
    Ok(())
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
    let (version, known) = (version as usize, STEPS.len());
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
