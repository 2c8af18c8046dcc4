//! The answers that have no stacks: labels, totals over time, and the search.

use std::time::{Duration, UNIX_EPOCH};

use super::{Unit, lines, table};
use crate::api;

fn or_none(value: &str) -> &str {
    if value.is_empty() { "[none]" } else { value }
}

pub fn measures(answer: api::MeasuresAnswer) -> String {
    let rows = answer.measures.iter().map(|kind| match kind.kind.as_str() {
        "" | "sum" => format!("{:<5} {:<12} {}", kind.mode, kind.unit, kind.event),
        other => format!(
            "{:<5} {:<12} {} ({other})",
            kind.mode, kind.unit, kind.event
        ),
    });
    table("MODE  UNIT         EVENT", rows)
}

pub fn label_names(answer: api::LabelNamesAnswer) -> String {
    lines(answer.names)
}

pub fn label_values(answer: api::LabelValuesAnswer, unit: Unit<'_>) -> String {
    let rows = answer
        .values
        .iter()
        .map(|row| format!("{}  {}", unit.cells(row.total, answer.total), row.value));
    table(" TOTAL%      TOTAL  VALUE", rows)
}

/// One row for each step in which a series has samples.
pub fn series(answer: api::SeriesAnswer, unit: Unit<'_>) -> String {
    let mut all = Vec::from_iter(
        answer
            .series
            .iter()
            .map(|series| (series.value.as_str(), &series.values)),
    );
    all.push(("[the rest]", &answer.other));
    let mut rows = Vec::new();
    for step in 0..all[0].1.len() {
        let start =
            UNIX_EPOCH + Duration::from_millis(answer.from_ms + step as u64 * answer.step_ms);
        for (value, amounts) in &all {
            if let Some(&amount @ 1..) = amounts.get(step) {
                rows.push(format!(
                    "{} {:>10}  {value}",
                    humantime::format_rfc3339_millis(start),
                    unit.show(amount)
                ));
            }
        }
    }
    table(
        "START                         TOTAL  VALUE",
        rows.into_iter(),
    )
}

/// A share is of all that was sampled with the value.
pub fn search(answer: api::SearchAnswer, unit: Unit<'_>) -> String {
    let rows = answer
        .matches
        .iter()
        .map(|row| format!("{}  {}", unit.cells(row.total, row.of), or_none(&row.value)));
    table(" SHARE%      TOTAL  VALUE", rows)
}
