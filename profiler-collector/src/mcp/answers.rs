//! What each tool asks the routes, and which of the terminal's tables it shows.

use profiler_model::{Signal, label};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::reply::{MAX_ROWS, Reply};
use crate::api;
use crate::query::Failure;
use crate::text::{self, Unit};

const NO_SAMPLES: &str = "No samples match. Check `selector` and `mode`, or widen `from`; `services` lists what there is.";

pub(super) type Ask<'a> = &'a dyn Fn(&str, &api::Query) -> Result<Value, Failure>;

fn get<T: DeserializeOwned>(ask: Ask<'_>, route: &str, query: &api::Query) -> Result<T, Failure> {
    serde_json::from_value(ask(route, query)?)
        .map_err(|error| Failure::Invalid(format!("the collector's answer is damaged: {error}")))
}

/// Asks for a row more than is shown, which tells whether a list goes on.
fn one_more(query: &api::Query) -> api::Query {
    api::Query {
        limit: query.limit + 1,
        ..query.clone()
    }
}

/// Returns whether the list was longer than the query's limit.
fn shorten<T>(list: &mut Vec<T>, query: &api::Query) -> bool {
    let length = list.len();
    list.truncate(query.limit as usize);
    list.len() < length
}

fn cut(is_cut: bool, query: &api::Query) -> Vec<String> {
    let limit = query.limit;
    let advice = format!(
        "Cut: lists end after {limit} rows. Raise `limit` (up to {MAX_ROWS}), or select less."
    );
    Vec::from_iter(is_cut.then_some(advice))
}

/// Such as `1.20 s of CPU time in 119 samples`.
fn amount(measure: &Option<api::MeasureKind>, total: u64, samples: u64) -> String {
    let measure = measure.clone().unwrap_or_default();
    let what = match &*measure.quantity {
        "cpu" => "CPU time",
        "wall" => "wall time, summed over threads,",
        "tasks" => "wall time, summed over tasks,",
        _ => &measure.event,
    };
    match &*measure.unit {
        "samples" => format!("{samples} samples of an unknown period"),
        unit => format!("{} of {what} in {samples} samples", Unit(unit).show(total)),
    }
}

/// What the whole selection amounts to, and how much of it was seen.
fn whole(top: &api::TopAnswer) -> String {
    let quality = top.quality.clone().unwrap_or_default();
    let mut out = amount(&top.measure, top.total, quality.samples);
    if quality.complete < quality.samples {
        let incomplete = quality.samples - quality.complete;
        out += &format!(", {incomplete} of them with an incomplete stack");
    }
    if quality.lost > 0 {
        out += &format!("; {} more were lost", quality.lost);
    }
    let caption = top.measure.as_ref();
    let caption = caption.and_then(|measure| text::caption(measure, top.total));
    format!("Selected: {out}. {}", caption.unwrap_or_default())
        .trim_end()
        .into()
}

fn nothing(notes: Vec<String>) -> Reply {
    Reply {
        head: "Selected: 0 samples.".into(),
        notes,
        advice: vec![NO_SAMPLES.into()],
        ..Reply::default()
    }
}

pub(super) fn services(ask: Ask<'_>, query: &api::Query) -> Result<Reply, Failure> {
    let by = match &*query.by {
        "" => label::SERVICE_NAME.into(),
        by => label::normalize(by),
    };
    let measures = text::measures(get(ask, "measures", query)?);
    let route = format!("labels/{by}/values");
    let mut values: api::LabelValuesAnswer = get(ask, &route, &one_more(query))?;
    if values.total == 0 {
        return Ok(Reply {
            tables: format!("Sampled in this range:\n{measures}"),
            ..nothing(values.notes)
        });
    }
    let top: api::TopAnswer = get(ask, "top", query)?;
    let labels: api::LabelNamesAnswer = get(ask, "labels", query)?;
    let labels = text::plain(&labels.names.join(", "));
    let mut advice = cut(shorten(&mut values.values, query), query);
    if values.values.is_empty() {
        advice.push("No sample has that label: give `by` one of those listed.".into());
    }
    let notes = std::mem::take(&mut values.notes);
    let values = text::label_values(values, Unit(&top.unit));
    Ok(Reply {
        head: whole(&top),
        tables: format!(
            "By {by}:\n{values}\nLabels: {labels}\n\nSampled in this range:\n{measures}"
        ),
        notes,
        advice,
    })
}

pub(super) fn hot_spots(ask: Ask<'_>, query: &api::Query) -> Result<Reply, Failure> {
    let mut top: api::TopAnswer = get(ask, "top", &one_more(query))?;
    if top.total == 0 {
        return Ok(nothing(top.notes));
    }
    // The table of native code that follows a script's is drawn from all of `rows`.
    let is_cut = match top.script_rows.is_empty() {
        true => shorten(&mut top.rows, query),
        false => shorten(&mut top.script_rows, query),
    };
    let mut advice = cut(is_cut, query);
    if !top.waits.is_empty() {
        advice.push("Of the lines that wait, only the first few are listed.".into());
    }
    Ok(Reply {
        head: whole(&top),
        tables: text::top(&top, query.lines, query.limit as usize),
        notes: top.notes,
        advice,
    })
}

fn not_found(query: &api::Query, like: &[api::Row], notes: Vec<String>) -> Reply {
    Reply {
        head: "Found in 0 samples.".into(),
        tables: text::not_found(&query.function, like),
        notes,
        advice: vec!["`function` is a name without the file that follows it in a table; `origin` takes that.".into()],
    }
}

pub(super) fn callers(ask: Ask<'_>, query: &api::Query) -> Result<Reply, Failure> {
    let mut calls: api::CallsAnswer = get(ask, "calls", &one_more(query))?;
    if calls.total == 0 {
        return Ok(not_found(query, &calls.suggestions, calls.notes));
    }
    let lists = [&mut calls.callers, &mut calls.callees, &mut calls.lines];
    let is_cut = lists.map(|list| shorten(list, query)).contains(&true);
    let total = amount(&calls.measure, calls.total, calls.samples);
    let own = Unit(&calls.unit).show(calls.self_);
    Ok(Reply {
        head: format!("The function has {total}, {own} of it in itself. Shares are of its total."),
        tables: text::calls(&calls),
        notes: calls.notes,
        advice: cut(is_cut, query),
    })
}

pub(super) fn source(ask: Ask<'_>, query: &api::Query) -> Result<Reply, Failure> {
    let answer: api::SourceAnswer = get(ask, "source", query)?;
    let Some(function) = &answer.function else {
        return Ok(not_found(query, &answer.others, answer.notes));
    };
    let total = amount(&answer.measure, function.total, answer.samples);
    Ok(Reply {
        head: format!("The function has {total}. The shares of lines are of that."),
        tables: text::source(&answer),
        notes: answer.notes,
        advice: Vec::new(),
    })
}

pub(super) fn compare(ask: Ask<'_>, query: &api::Query) -> Result<Reply, Failure> {
    if query.base_selector.is_none() && query.base_from.is_empty() && query.base_to.is_empty() {
        let reason = "nothing to compare with: give `base_selector`, or `base_from` and `base_to`";
        return Err(Failure::invalid(reason));
    }
    let mut diff: api::DiffAnswer = get(ask, "diff", &one_more(query))?;
    let mut comparison = diff.comparison.take().unwrap_or_default();
    let [base, new] = [comparison.base, comparison.new].map(Option::unwrap_or_default);
    let head = format!(
        "Base: {}. New: {}.",
        amount(&diff.base_measure, diff.base_total, base.samples),
        amount(&diff.measure, diff.total, new.samples)
    );
    if diff.base_total == 0 || diff.total == 0 {
        return Ok(Reply {
            head,
            ..nothing(diff.notes)
        });
    }
    let is_cut = shorten(&mut diff.rows, query) | shorten(&mut comparison.causes, query);
    diff.comparison = Some(comparison);
    Ok(Reply {
        head,
        tables: text::diff(&diff),
        notes: diff.notes,
        advice: cut(is_cut, query),
    })
}

pub(super) fn endpoints(ask: Ask<'_>, query: &api::Query) -> Result<Reply, Failure> {
    let answer: api::EndpointsAnswer = get(ask, "endpoints", query)?;
    let first = answer.rankings.iter().flat_map(|it| &it.endpoints).next();
    let advice = first.map(|it| {
        format!(
            "For one endpoint's code, give `hot_spots` the selector {{{}=\"...\"}} and the mode cpu, wall or tasks.",
            label::normalize(&it.label)
        )
    });
    Ok(Reply {
        head: "Shares are of the time that has an endpoint.".into(),
        tables: text::endpoints(&answer),
        notes: answer.notes,
        advice: Vec::from_iter(advice),
    })
}

pub(super) fn memory(ask: Ask<'_>, query: &api::Query) -> Result<Reply, Failure> {
    let mut query = api::Query {
        by: label::SERVICE_NAME.into(),
        ..query.clone()
    };
    if query.mode.is_empty() {
        query.mode = Signal::Memory.to_string();
    }
    let growth: api::GrowthAnswer = get(ask, "growth", &query)?;
    if growth.base_total == 0 && growth.total == 0 {
        return Ok(nothing(growth.notes));
    }
    let series: api::SeriesAnswer = get(ask, "series", &query)?;
    let kills: api::OomKillsAnswer = get(ask, "oom_kills", &query)?;
    let caption = series.measure.as_ref();
    let tables = [
        text::levels(&series),
        text::oom_kills(&kills),
        text::growth(&growth),
    ];
    Ok(Reply {
        head: (caption.and_then(|it| text::caption(it, series.total))).unwrap_or_default(),
        tables: tables.join("\n"),
        notes: growth.notes,
        advice: vec![
            "For what is held, or was before a kill, give `hot_spots` the mode memory and the selector.".into(),
        ],
    })
}

pub(super) fn regressions(ask: Ask<'_>, query: &api::Query) -> Result<Reply, Failure> {
    let answer: api::RegressionsAnswer = get(ask, "regressions", query)?;
    if answer.services.is_empty() {
        return Ok(nothing(answer.notes));
    }
    let comparisons = answer.services.iter().flat_map(|it| &it.comparison);
    let sides = comparisons.flat_map(|it| [it.base, it.new]).flatten();
    let (total, samples) = sides.fold((0u64, 0u64), |sum, side| {
        let total = sum.0.saturating_add(side.total);
        (total, sum.1.saturating_add(side.samples))
    });
    Ok(Reply {
        head: format!("Compared: {}.", amount(&answer.measure, total, samples)),
        tables: text::regressions(&answer),
        notes: answer.notes,
        advice: Vec::new(),
    })
}
