//! The forms in which a measure is stored. Samples of version 1 have no kind,
//! and their sender's unit. They are converted as they are read.

use std::io;

use profiler_model::Measure;

use super::client::Client;
use super::selection::days;
use super::tables::MEASURES;
use super::wire::literal;
use crate::store::metric::Upgrade;
use crate::store::{Metric, Query, StoreError};

/// The columns of a [`Form`] in the table of samples.
pub(super) const OF_SAMPLES: &str = "mode, event, unit, kind, toUInt8(period > 0)";

/// Mode, event, unit, kind, and whether there is a period.
pub(super) type Form = (String, String, String, String, u8);

/// How to read samples of this form, which have `period`.
pub(super) fn upgrade((mode, event, unit, kind, _): &Form, period: u64) -> io::Result<Upgrade> {
    let measure = Measure {
        mode: mode.parse().map_err(io::Error::other)?,
        event: event.clone(),
        unit: unit.clone(),
        period,
    };
    Ok(match kind.as_str() {
        "" => Upgrade::of(&measure, false),
        kind => Upgrade {
            measure,
            kind: kind.parse().map_err(io::Error::other)?,
            scale: 1,
        },
    })
}

pub(super) fn metric(form: &Form) -> io::Result<Metric> {
    let upgrade = upgrade(form, form.4.into())?;
    Ok(Metric::new(&upgrade.measure, upgrade.kind))
}

/// Those on the days of the range. It reads no samples.
pub(super) fn stored(client: &Client, query: &Query) -> Result<Vec<(Form, Metric)>, StoreError> {
    const COLUMNS: &str = "mode, event, unit, kind, has_period";
    let (table, days) = (client.table(MEASURES), days(query));
    let sql = format!("SELECT {COLUMNS} FROM {table} WHERE {days} GROUP BY {COLUMNS}");
    let forms = client.select::<Form>(query, &sql)?.into_iter();
    forms
        .map(|form| Ok((form.clone(), metric(&form)?)))
        .collect()
}

/// The samples or profiles that have its mode and event.
pub(super) fn named((mode, event, ..): &Form) -> String {
    format!("mode = {} AND event = {}", literal(mode), literal(event))
}

/// The samples that have it.
pub(super) fn samples(form: &Form) -> String {
    let (unit, kind) = (literal(&form.2), literal(&form.3));
    let period = if form.4 == 0 { "= 0" } else { "> 0" };
    format!(
        "{} AND unit = {unit} AND kind = {kind} AND period {period}",
        named(form)
    )
}
