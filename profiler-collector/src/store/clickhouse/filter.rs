//! The conditions that pick a query's samples.

use profiler_model::Matcher;

use super::client::Client;
use super::forms;
use super::selection::{Selection, days, label_of_series};
use super::tables::{LOCATIONS, STACKS};
use super::wire::{is_in, literal};
use crate::store::{Query, StoreError};

/// A query's rows.
pub(super) struct Matching {
    /// The samples that it selects.
    pub samples: Selection,
    /// The samples of its metric in its range, whatever their labels.
    pub metric: Selection,
    /// A condition for the profiles of its mode and event, at any time.
    pub profiles: String,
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
    let mut metric = Selection::new(client, query);
    metric.and(&any(forms::samples));
    let (mut samples, mut matchers) = (metric.clone(), Vec::from_iter(query.selector.matchers()));
    matchers.sort_by_key(|it| it.exact().is_none() && it.one_of().is_none());
    for matcher in matchers {
        if let Some(value) = label_of_series(matcher.name()) {
            samples.and_series(&condition(
                client,
                query,
                matcher,
                &value,
                &samples.all_series(),
            )?);
        } else {
            let value = samples.label(matcher.name());
            samples.and(&condition(
                client,
                query,
                matcher,
                &value,
                &samples.copies(),
            )?);
        }
    }
    Ok(Matching {
        samples,
        metric,
        profiles: any(forms::named),
    })
}

/// That `matcher` accepts `value`, whose candidates are found `from` there.
fn condition(
    client: &Client,
    query: &Query,
    matcher: &Matcher,
    value: &str,
    from: &str,
) -> Result<String, StoreError> {
    if let Some((exact, negated)) = matcher.exact() {
        let operator = if negated { "!=" } else { "=" };
        return Ok(format!("{value} {operator} {}", literal(exact)));
    } else if let Some(values) = matcher.one_of() {
        return Ok(is_in(value, values.iter().map(|it| literal(it))));
    }
    let mut accepted = Vec::new();
    for found in distinct(client, query, value, from)? {
        if query.accepts(matcher, &found)? {
            accepted.push(literal(&found));
            // Each statement has a copy or two.
            query.hold(3 * accepted.last().map_or(0, String::len))?;
        }
    }
    Ok(is_in(value, accepted))
}

/// The values that a text `expression` takes in the rows `from` there.
pub(super) fn distinct(
    client: &Client,
    query: &Query,
    expression: &str,
    from: &str,
) -> Result<Vec<String>, StoreError> {
    client.select(
        query,
        &format!("SELECT {expression} AS found {from} GROUP BY found"),
    )
}

/// The samples with a function whose name contains `text`.
pub(super) fn with_function(
    client: &Client,
    query: &Query,
    text: &str,
    pattern: Option<String>,
) -> String {
    let (stacks, locations, days) = (client.table(STACKS), client.table(LOCATIONS), days(query));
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
