//! From a profile type, matchers and a range in Pyroscope's terms to queries of the store.

use profiler_model::{Window, label};

use super::messages::Label;
use super::types::{has_id, is_bare_cpu, type_of};
use crate::query::call::selecting;
use crate::query::{Call, Failure, metric};
use crate::store::{Grouping, MILLISECOND, Metric, Query};

const MAX_MATCHERS: usize = 16;
const MAX_GROUP_LABELS: usize = 64;
const TYPE_LABEL: &str = "__profile_type__";

/// The labels that stand for the profile's type: all of its id, and each part.
pub(super) fn type_labels(metric: &Metric) -> [(&'static str, String); 6] {
    let kind = type_of(metric);
    [
        (TYPE_LABEL, kind.id),
        ("__name__", kind.name),
        ("__type__", kind.sample_type),
        ("__unit__", kind.sample_unit),
        ("__period_type__", kind.period_type),
        ("__period_unit__", kind.period_unit),
    ]
}

pub(super) fn positive(number: i64, default: usize) -> usize {
    let number = usize::try_from(number).ok();
    number.filter(|&it| it > 0).unwrap_or(default)
}

/// The same call for another range, in Unix milliseconds. With 0, an end stays as it is.
pub(super) fn during(call: &Call, ends: [i64; 2]) -> Result<Call, Failure> {
    let mut call = call.clone();
    let Window { start, end } = &mut call.query.range;
    for (time, asked) in [start, end].into_iter().zip(ends).filter(|it| it.1 > 0) {
        *time = (asked as u64).min(u64::MAX / MILLISECOND) * MILLISECOND;
    }
    match call.query.range.duration() {
        0 => Err(Failure::invalid(
            "the range is empty: its start must come before its end",
        )),
        _ => Ok(call),
    }
}

/// Labels to group by.
pub(super) struct By {
    names: Vec<String>,
    joined: String,
}

impl By {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<Self, Failure> {
        let names = Vec::from_iter(
            names
                .into_iter()
                .map(|it| label::normalize(it).into_owned()),
        );
        if names.len() > MAX_GROUP_LABELS {
            let limit = format!("the query groups by over {MAX_GROUP_LABELS} labels");
            return Err(Failure::Limit(limit));
        }
        Ok(Self {
            joined: names.join(","),
            names,
        })
    }

    pub fn grouping(&self, step: Option<u64>) -> Grouping<'_> {
        Grouping {
            label: Some(&*self.joined).filter(|_| !self.names.is_empty()),
            step,
            // Grafana draws cumulative types as rates.
            growth: step.is_some(),
            ..Grouping::default()
        }
    }

    /// One for each name, with or without a value.
    pub fn labels(&self, group: &str, metric: &Metric) -> Vec<Label> {
        let (values, of_type) = (
            group.splitn(self.names.len(), Grouping::SEPARATOR),
            type_labels(metric),
        );
        let labels = self.names.iter().zip(values).map(|(name, value)| {
            let special = of_type.iter().find(|it| it.0 == name);
            Label {
                name: name.clone(),
                value: special.map_or(value, |it| &it.1).into(),
            }
        });
        labels.collect()
    }

    /// What [`Self::labels`] takes, and an answer that repeats it.
    pub fn bytes(&self, group: &str) -> usize {
        2 * (group.len() + self.joined.len()) + 160 * self.names.len()
    }
}

/// Without the labels that have no value.
pub(super) fn present(labels: &[Label]) -> Vec<Label> {
    labels
        .iter()
        .filter(|it| !it.value.is_empty())
        .cloned()
        .collect()
}

/// The query for its samples of one measure, unless its selector asks for another type.
fn select(query: &Query, metric: &Metric) -> Result<Option<Query>, Failure> {
    let mut query = query.clone();
    query.metric = metric.clone();
    for (name, value) in &type_labels(metric) {
        for matcher in query
            .selector
            .matchers()
            .iter()
            .filter(|it| it.name() == *name)
        {
            let holds = match matcher.exact() {
                Some((id, negated)) if *name == TYPE_LABEL => has_id(metric, id) != negated,
                _ => query.accepts(matcher, value)?,
            };
            if !holds {
                return Ok(None);
            }
        }
        query.selector.settle(name, value);
    }
    Ok(Some(query))
}

/// Calls `visit` with a query for each measure and each of `matchers`, which are alternatives.
pub(super) fn select_any(
    call: &Call,
    matchers: &[String],
    mut visit: impl FnMut(Query) -> Result<(), Failure>,
) -> Result<(), Failure> {
    if matchers.len() > MAX_MATCHERS {
        return Err(Failure::Limit(format!(
            "the query has over {MAX_MATCHERS} matchers"
        )));
    }
    let measures = call.store.metrics(&call.query)?;
    let everything = matchers.is_empty().then_some("");
    for selector in matchers.iter().map(String::as_str).chain(everything) {
        let query = selecting(&call.query, selector)?;
        for measure in &measures {
            select(&query, measure)?.map_or(Ok(()), &mut visit)?;
        }
    }
    Ok(())
}

/// The query for one type. `None` if nothing in the range has that type.
pub(super) fn select_type(call: &Call, id: &str, selector: &str) -> Result<Option<Query>, Failure> {
    if id.split(':').count() != 5 {
        let example = type_of(&Metric::cpu_time()).id;
        return Err(Failure::Invalid(format!(
            "a profile type has five parts, such as {example}"
        )));
    }
    let query = selecting(&call.query, selector)?;
    let mut metrics = call.store.metrics(&call.query)?;
    metrics.retain(|metric| has_id(metric, id));
    let Some(first) = metrics.first() else {
        return Ok(None);
    };
    let Some(mut query) = select(&query, first)? else {
        return Ok(None);
    };
    query.metric = Metric::usual(first.mode, first.measure().sample_type());
    let query = metric::choose(&*call.store, &query, metrics)?;
    if is_bare_cpu(&query.metric) {
        query.note("These samples have no period, so their values are counts, not nanoseconds.");
    }
    Ok(Some(query))
}
