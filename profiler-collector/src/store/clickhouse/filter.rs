//! The SQL that picks a query's samples.

use profiler_model::{Link, label};

use super::client::Client;
use super::wire::{is_in, literal};
use super::{day, forms, hour};
use crate::store::{MILLISECOND, Query, StoreError};

/// The rows of any table that lie on the days of the range.
pub(super) fn days(query: &Query) -> String {
    let (first, last) = (day(query.range.start), day(query.range.end));
    format!("day >= {first} AND day <= {last}")
}

/// The samples in the range.
pub(super) fn range(query: &Query) -> String {
    let (start, end) = (query.range.start, query.range.end);
    format!(
        "{} AND hour >= {} AND hour <= {} AND time >= {} AND time < {}",
        days(query),
        hour(start),
        hour(end),
        start.div_ceil(MILLISECOND),
        end.div_ceil(MILLISECOND),
    )
}

/// The names and values of the labels that a sample's link stands for. Unknown ones are empty.
pub(super) const LINK_NAMES: &str =
    "[if(empty(trace_id), '', 'trace_id'), if(empty(span_id), '', 'span_id')]";
pub(super) const LINK_VALUES: &str = "[lower(hex(trace_id)), lower(hex(span_id))]";

/// Conditions for a query's rows.
pub(super) struct Matching {
    /// The samples that it selects.
    pub samples: String,
    /// The samples of its metric in its range, whatever their labels.
    pub metric: String,
    /// The profiles of its mode and event, at any time.
    pub profiles: String,
}

/// A label in the `process` or `own` set of a sample, or `''`.
pub(super) fn label_in(set: &str, name: &str) -> String {
    format!("{set}_values[indexOf({set}_names, {})]", literal(name))
}

/// A sample's value of a label, or `''`.
pub(super) fn label_value(name: &str) -> String {
    if name == label::SERVICE_NAME {
        return "service".into();
    }
    let (own, process) = (label_in("own", name), label_in("process", name));
    let value = format!("if(has(own_names, {}), {own}, {process})", literal(name));
    match Link::LABELS.contains(&name) {
        true => format!("if(empty({name}), {value}, lower(hex({name})))"),
        false => value,
    }
}

/// The samples that match. A regular expression is tried here, on the label's values, so that it
/// means the same in every store and on every version of ClickHouse.
pub(super) fn samples(client: &Client, query: &Query) -> Result<Matching, StoreError> {
    let mut stored = forms::stored(client, query)?;
    stored.retain(|(_, metric)| *metric == query.metric);
    let any = |condition: fn(&forms::Form) -> String| {
        let each = stored
            .iter()
            .map(|(form, _)| format!("({})", condition(form)));
        match Vec::from_iter(each).join(" OR ") {
            // No row has this, and old servers stumble over a constant.
            none if none.is_empty() => "mode = ''".into(),
            some => format!("({some})"),
        }
    };
    let metric = format!("{} AND {}", range(query), any(forms::samples));
    let mut sql = metric.clone();
    for matcher in query.selector.matchers() {
        if let Some((value, negated)) = matcher.exact() {
            let operator = if negated { "!=" } else { "=" };
            sql += &format!(
                " AND {} {operator} {}",
                label_value(matcher.name()),
                literal(value)
            );
        } else if let Some(values) = matcher.one_of() {
            let values = Vec::from_iter(values.iter().map(|it| literal(it)));
            sql += &format!(" AND {}", is_in(&label_value(matcher.name()), values));
        }
    }
    for matcher in query
        .selector
        .matchers()
        .iter()
        .filter(|it| it.exact().is_none() && it.one_of().is_none())
    {
        let value = label_value(matcher.name());
        let mut accepted = Vec::new();
        for found in distinct(client, query, &value, &sql)? {
            if query.accepts(matcher, &found)? {
                accepted.push(literal(&found));
                // Each statement has a copy or two.
                query.hold(3 * accepted.last().map_or(0, String::len))?;
            }
        }
        sql += &format!(" AND {}", is_in(&value, accepted));
    }
    Ok(Matching {
        samples: sql,
        metric,
        profiles: any(forms::named),
    })
}

/// The values that a text `expression` takes in the samples that pass `filter`.
pub(super) fn distinct(
    client: &Client,
    query: &Query,
    expression: &str,
    filter: &str,
) -> Result<Vec<String>, StoreError> {
    let samples = client.table("samples");
    client.select(
        query,
        &format!("SELECT {expression} AS found FROM {samples} WHERE {filter} GROUP BY found"),
    )
}

/// The samples with a function whose name contains `text`.
pub(super) fn with_function(
    client: &Client,
    query: &Query,
    text: &str,
    pattern: Option<String>,
) -> String {
    let (stacks, locations, days) = (
        client.table("stacks"),
        client.table("locations"),
        days(query),
    );
    let named = match (text, pattern) {
        ("", _) => "notEmpty(functions)".into(),
        (_, Some(it)) => format!(
            "arrayExists(name -> match(name, {}), functions)",
            literal(&it)
        ),
        _ => format!(
            "arrayExists(name -> position(name, {}) > 0, functions)",
            literal(text)
        ),
    };
    format!(
        "stack GLOBAL IN (SELECT id FROM {stacks} ARRAY JOIN frames AS frame WHERE {days} \
         AND frame GLOBAL IN (SELECT id FROM {locations} WHERE {days} AND {named}))"
    )
}

/// A sum that stops at the largest number, where ClickHouse's own would wrap.
pub(super) fn sum(column: &str) -> String {
    format!(
        "if(sum(toFloat64({column})) >= 1.8446e19, toUInt64({}), sum({column}))",
        u64::MAX
    )
}
