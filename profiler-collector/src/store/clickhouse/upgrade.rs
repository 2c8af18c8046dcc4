//! The tables of earlier versions, and the steps from each to the next.

use std::io;
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_64;

use super::client::Client;
use super::forms::Form;
use super::retention::drop_partition;
use super::rows::KEY_FACTOR;
use super::tables::{self, LOCATIONS, PROFILES, SAMPLES, SERIES, STACKS};
use super::wire::{Put, literal};

type Step = fn(&Client, &str) -> io::Result<()>;

/// Step `n` makes version `n + 1`. A released step is never changed.
pub(super) const STEPS: &[Step] = &[version_1, version_2, version_3];

/// For one pass over a day's samples.
pub(super) const SCAN_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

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
    create_old(client, server, &VERSION_1)
}

/// No stored row is changed. A collector of version 1 can write no more once the columns are
/// there, so the list of measures that follows is whole.
fn version_2(client: &Client, server: &str) -> io::Result<()> {
    add_columns(client, server, "samples_local")?;
    if client.address.cluster.is_some() {
        add_columns(client, server, "samples")?;
    }
    create_old(client, server, &[MEASURES])?;
    for day in days(client, server, "samples_local")? {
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

fn days(client: &Client, server: &str, table: &str) -> io::Result<Vec<String>> {
    let database = &client.address.database;
    let sql = format!(
        "SELECT partition FROM system.parts WHERE active AND database = '{database}' \
         AND table = '{table}' GROUP BY partition"
    );
    client.ask(server, &sql)
}

fn create_old(client: &Client, server: &str, all: &[[&str; 4]]) -> io::Result<()> {
    all.iter().try_for_each(|[name, columns, key, shard]| {
        let engine = format!("ReplacingMergeTree() PARTITION BY day ORDER BY ({key})");
        tables::create_pair(
            client,
            server,
            [name, columns, columns, &engine, shard],
            8192,
        )
    })
}

/// Moves the rows into new tables, a day at a time. A copy has the same keys each time, and a day
/// is dropped only once it has been copied. The old tables are renamed first, so that no earlier
/// collector can add to them.
///
/// Each old sample becomes a row of its own, which is never rolled up.
fn version_3(client: &Client, server: &str) -> io::Result<()> {
    const SERIES_ID: &str = "cityHash64(process_names, process_values, own_names, own_values)";
    // Version 1 took an amount, such as a heap's bytes, for a number of samples too.
    const COUNT: &str = "if(empty(kind) AND mode = 'cpu' AND period = 1 AND unit != 'count' \
         AND observations = value, toUInt64(1), observations)";
    let profile = format!("profile_high * {KEY_FACTOR} + profile_low");
    let samples = format!(
        "day, toUInt32(0), hour, mode, event, unit, kind, period, service, \
         cityHash64(process_names, process_values), {profile}, ordinal, {SERIES_ID}, {SERIES_ID}, toUInt8(0), \
         [toInt32(time - hour * 3600000)], [toInt32(-1)], [stack], [value], [{COUNT}], [trace_id], [span_id]"
    );
    let series =
        format!("DISTINCT day, {SERIES_ID}, process_names, process_values, own_names, own_values");
    let profiles = format!(
        "day, end_ns, {profile}, toUInt32(0), toUInt64(0), mode, event, host, start_ns, lost_reasons, lost_counts, notes"
    );
    let moves: [(&str, &[(&str, &str)]); 5] = [
        ("measures", &[(tables::MEASURES, "*")]),
        ("locations", &[(LOCATIONS, "*")]),
        ("stacks", &[(STACKS, "*")]),
        ("samples", &[(SERIES, &series), (SAMPLES, &samples)]),
        ("profiles", &[(PROFILES, &profiles)]),
    ];
    let database = &client.address.database;
    let sql = format!("SELECT name FROM system.tables WHERE database = '{database}'");
    let present = client.ask::<String>(server, &sql)?;
    for (name, _) in moves
        .iter()
        .filter(|it| present.contains(&format!("{}_local", it.0)))
    {
        let sql = format!(
            "RENAME TABLE {} TO `{database}`.{name}_old",
            client.local(name)
        );
        client.execute(server, &sql)?;
    }
    tables::create(client, server)?;
    for (name, copies) in moves {
        let old = format!("`{database}`.{name}_old");
        for day in days(client, server, &format!("{name}_old"))? {
            for (table, columns) in copies {
                let (table, rows) = (client.local(table), format!("{old} WHERE day = {day}"));
                let sql = format!("INSERT INTO {table} SELECT {columns} FROM {rows}");
                client.execute_by(server, &sql, Instant::now() + SCAN_TIMEOUT)?;
            }
            drop_partition(client, server, &old, &day)?;
        }
        for table in [old, format!("`{database}`.{name}")] {
            client.execute(server, &format!("DROP TABLE IF EXISTS {table}"))?;
        }
    }
    Ok(())
}
