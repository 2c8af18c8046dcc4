//! The stored losses and notes that are about a query's samples.

use profiler_model::label::{self, Class};
use profiler_model::{Profile, Window};

use super::client::Client;
use super::filter::Matching;
use super::selection::label_of_series;
use super::tables::PROFILES;
use super::wire::{is_in, literal};
use super::{day, filter};
use crate::store::detail::IDS_ARE_LOST;
use crate::store::{Query, StoreError};

/// More than an answer takes, so that it can say that there are more.
const MAX_NOTES: usize = 101;

/// Whether there is a host; reasons and counts; how many profiles have just these, and their span.
type LossRow = (u8, Vec<String>, Vec<u64>, (u64, u64, u64));

/// The stored profiles of the measure whose window overlaps the range.
fn overlapping(query: &Query, matching: &Matching) -> String {
    let Window { start, end } = query.range;
    format!(
        "day >= {} AND end_ns >= {start} AND start_ns < {end} AND (end_ns > {start} OR start_ns >= {start}) AND {}",
        day(start),
        matching.profiles,
    )
}

/// The stored profiles that have a matching sample or, after roll-up, whose process has one. It
/// takes another pass over the samples.
fn with_samples(matching: &Matching) -> String {
    let samples = matching.samples.copies();
    let ids = format!("SELECT if(rolled = 2, source, profile) AS owner {samples} GROUP BY owner");
    format!("(profile GLOBAL IN ({ids}) OR source GLOBAL IN ({ids}))")
}

/// Says so if the query is about ids that roll-up has dropped. It groups `by` those names.
fn note_lost_ids(
    client: &Client,
    query: &Query,
    matching: &Matching,
    by: Option<&str>,
) -> Result<(), StoreError> {
    let selected = query.selector.matchers().iter().map(|it| it.name());
    let mut names = selected.chain(by.into_iter().flat_map(|it| it.split(',')));
    if names.any(|name| Class::known(name) == Some(Class::Request)) {
        let sql = format!(
            "SELECT day {} AND rolled = 2 LIMIT 1",
            matching.metric.copies()
        );
        if !client.select::<u32>(query, &sql)?.is_empty() {
            query.note(IDS_ARE_LOST);
        }
    }
    Ok(())
}

/// Gives `query` the notes of the profiles that have a matching sample.
pub(super) fn notes(
    client: &Client,
    query: &Query,
    matching: &Matching,
    by: Option<&str>,
) -> Result<(), StoreError> {
    note_lost_ids(client, query, matching, by)?;
    let profiles = client.table(PROFILES);
    let noted = format!(
        "FROM {profiles} WHERE {} AND notEmpty(notes)",
        overlapping(query, matching)
    );
    if client
        .select::<u32>(query, &format!("SELECT day {noted} LIMIT 1"))?
        .is_empty()
    {
        return Ok(());
    }
    let sql = format!(
        "SELECT notes, min(start_ns) AS first {noted} AND {} GROUP BY notes ORDER BY first LIMIT {MAX_NOTES}",
        with_samples(matching),
    );
    for (notes, _) in client.select::<(Vec<String>, u64)>(query, &sql)? {
        notes.iter().for_each(|note| query.relay(note));
    }
    Ok(())
}

/// Adds the losses and the window of the profiles that the matching samples' hosts sent. Without a
/// host, a loss goes with its own profile's samples.
pub(super) fn losses(
    client: &Client,
    query: &Query,
    matching: &Matching,
    profile: &mut Profile,
) -> Result<(), StoreError> {
    let host = label_of_series(label::HOST).unwrap_or_default();
    let hosts = filter::distinct(client, query, &host, &matching.samples.found_series())?;
    query.hold(hosts.iter().map(|host| 64 + 8 * host.len()).sum())?;
    let read = |condition: &str| {
        let sql = format!(
            "SELECT notEmpty(host) AS named, lost_reasons, lost_counts, count(), min(start_ns), max(end_ns) \
             FROM {} FINAL WHERE {} AND {condition} GROUP BY named, lost_reasons, lost_counts",
            client.table(PROFILES),
            overlapping(query, matching),
        );
        client.select::<LossRow>(query, &sql)
    };
    let mut rows = read(&is_in("host", hosts.iter().map(|host| literal(host))))?;
    let is_loose = |row: &LossRow| row.0 == 0 && !row.1.is_empty();
    if rows.iter().any(is_loose) {
        rows.retain(|row| !is_loose(row));
        let own = with_samples(matching);
        rows.extend(read(&format!(
            "empty(host) AND notEmpty(lost_reasons) AND {own}"
        ))?);
    }
    for (_, reasons, counts, (times, first, last)) in rows {
        for (reason, count) in reasons.iter().zip(counts) {
            profile.add_lost(reason, count.saturating_mul(times));
        }
        profile.window = profile.window.union(Window {
            start: first.max(query.range.start),
            end: last.min(query.range.end),
        });
    }
    query.hold(
        profile
            .lost
            .keys()
            .map(|reason| 128 + 2 * reason.len())
            .sum(),
    )
}
