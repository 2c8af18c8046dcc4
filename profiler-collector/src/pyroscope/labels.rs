//! What there is to ask about: types, labels, and the time that is stored.

use std::collections::BTreeSet;

use profiler_model::{Window, label};

use super::messages::{
    Label, Names, NamesQuery, Nothing, Set, Sets, SetsQuery, Stats, Types, TypesQuery, ValuesQuery,
};
use super::select::{By, present, select_any, type_labels};
use super::types::type_of;
use crate::query::{Call, Failure};
use crate::store::MILLISECOND;

pub(super) fn types(call: &Call, _: TypesQuery) -> Result<Types, Failure> {
    let measures = call.store.metrics(&call.query)?;
    let text = measures
        .iter()
        .map(|it| 512 + 6 * (it.event.len() + it.unit.len()));
    call.query.hold(text.sum())?;
    let mut profile_types = Vec::from_iter(measures.iter().map(type_of));
    profile_types.sort_by(|a, b| a.id.cmp(&b.id));
    profile_types.dedup_by(|a, b| a.id == b.id);
    Ok(Types { profile_types })
}

pub(super) fn label_names(call: &Call, request: NamesQuery) -> Result<Names, Failure> {
    let mut names = BTreeSet::new();
    select_any(call, &request.matchers, |query| {
        names.extend(call.store.label_names(&query)?);
        Ok(())
    })?;
    Ok(Names {
        names: names.into_iter().collect(),
    })
}

pub(super) fn label_values(call: &Call, request: ValuesQuery) -> Result<Names, Failure> {
    let (by, mut values) = (By::new([&*request.name])?, BTreeSet::new());
    select_any(call, &request.matchers, |query| {
        let groups = call.totals(&query, by.grouping(None))?.groups.into_keys();
        let labels = groups.flat_map(|group| by.labels(&group, &query.metric));
        values.extend(labels.map(|it| it.value).filter(|it| !it.is_empty()));
        Ok(())
    })?;
    Ok(Names {
        names: values.into_iter().collect(),
    })
}

/// Where no names are asked for, it has all but those of single requests, threads and CPUs.
pub(super) fn label_sets(call: &Call, request: SetsQuery) -> Result<Sets, Failure> {
    let mut sets = BTreeSet::new();
    select_any(call, &request.matchers, |query| {
        let mut names = BTreeSet::from_iter(request.label_names.iter().cloned());
        if names.is_empty() {
            names = call.store.label_names(&query)?;
            names.retain(|name| label::Class::of(name, true).survives_roll_up());
            names.extend(type_labels(&query.metric).map(|it| it.0.into()));
        }
        let by = By::new(names.iter().map(String::as_str))?;
        for group in call.totals(&query, by.grouping(None))?.groups.into_keys() {
            query.hold(by.bytes(&group))?;
            let labels = present(&by.labels(&group, &query.metric)).into_iter();
            sets.insert(Vec::from_iter(labels.map(|it| (it.name, it.value))));
        }
        Ok(())
    })?;
    let sets = sets
        .into_iter()
        .filter(|it| !it.is_empty())
        .map(|labels| Set {
            labels: Vec::from_iter(
                labels
                    .into_iter()
                    .map(|(name, value)| Label { name, value }),
            ),
        });
    Ok(Sets {
        labels_set: sets.collect(),
    })
}

pub(super) fn stats(call: &Call, _: Nothing) -> Result<Stats, Failure> {
    let Window { start, end } = call.store.span(&call.query)?;
    Ok(Stats {
        data_ingested: end > 0,
        oldest_profile_time: (start / MILLISECOND) as i64,
        newest_profile_time: (end / MILLISECOND) as i64,
    })
}
