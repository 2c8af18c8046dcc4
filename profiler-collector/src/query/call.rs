//! A query's parameters, read and checked.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::SystemTime;

use profiler_model::{Measure, Price, Profile, Selector, Signal, Window, label};

use super::{Failure, metric};
use crate::api;
use crate::sources::Sources;
use crate::store::{Grouping, MILLISECOND, Metric, Query, Store, Totals};
use crate::time::{parse_time, unix_nanos};

const DEFAULT_RANGE: u64 = 3_600_000 * MILLISECOND;

/// What a worker is given: the store, and a query that has its limits but selects nothing yet.
#[derive(Clone)]
pub(crate) struct Grant {
    pub(super) store: Arc<dyn Store>,
    pub(super) sources: Arc<Sources>,
    pub query: Query,
}

/// One query, and the store that answers it.
#[derive(Clone)]
pub(crate) struct Call {
    pub store: Arc<dyn Store>,
    pub sources: Arc<Sources>,
    pub params: api::Query,
    /// The samples that `params` select. Until [`Self::resolved`], its metric is a guess.
    pub query: Query,
    now: SystemTime,
}

/// `text`, or `default` if it is empty.
pub(super) fn or<'a>(text: &'a str, default: &'a str) -> &'a str {
    if text.is_empty() { default } else { text }
}

/// `query` with another selector, whose patterns are charged to its worker.
pub(crate) fn selecting(query: &Query, text: &str) -> Result<Query, Failure> {
    query.check(0)?;
    let selector: Selector = text.parse().map_err(Failure::invalid)?;
    let query = query.beside(selector.bytes())?;
    Ok(Query { selector, ..query })
}

impl Grant {
    pub fn shared_agents(&self) -> Result<Vec<String>, Failure> {
        let shared = self.store.shared_agents(&self.query)?;
        self.query
            .hold(shared.iter().map(|it| 3 * it.len()).sum())?;
        Ok(shared)
    }

    pub fn call(self, params: api::Query) -> Result<Call, Failure> {
        params.check()?;
        let now = SystemTime::now();
        let signal: Signal = or(&params.mode, "cpu").parse().map_err(Failure::Invalid)?;
        let usual = signal.measure();
        let mut metric = Metric::usual(usual.mode, or(&params.event, &usual.event));
        metric.unit = or(&params.unit, &metric.unit).to_owned();
        let kind = or(&params.kind, metric.kind.name()).parse();
        metric.kind = kind.map_err(Failure::Invalid)?;
        let query = Query {
            range: range(&params.from, &params.to, now)?,
            metric,
            ..self.query
        };
        Ok(Call {
            store: self.store,
            sources: self.sources,
            query: selecting(&query, &params.selector)?,
            params,
            now,
        })
    }
}

impl Call {
    /// The same call, for the stored metric that its parameters mean.
    pub fn resolved(&self) -> Result<Self, Failure> {
        Ok(Self {
            query: self.resolve(&self.query)?,
            ..self.clone()
        })
    }

    /// The same call, [resolved](Self::resolved) for `signal` in place of the measure that it names.
    pub(super) fn of(&self, signal: Signal) -> Result<Self, Failure> {
        let (mut call, usual) = (self.clone(), signal.measure());
        let params = &mut call.params;
        [params.mode, params.event, params.unit, params.kind] =
            [signal.name(), "", "", ""].map(String::from);
        call.query.metric = Metric::usual(usual.mode, &usual.event);
        call.resolved()
    }

    fn resolve(&self, query: &Query) -> Result<Query, Failure> {
        let (mut family, params) = (query.clone(), &self.params);
        // Without resident memory, a runtime's own count of its heap will do.
        let is_any_memory = params.mode == Signal::Memory.name() && params.event.is_empty();
        if is_any_memory {
            family.metric.event = Measure::IN_USE.into();
        }
        let mut candidates = self.store.candidates(&family)?;
        // Whoever names a heap's event does not mean pages.
        let pages = [Measure::RESIDENT, Measure::RESIDENT_GROWTH];
        candidates.retain(|it| {
            is_any_memory || it.event == query.metric.event || !pages.contains(&&*it.event)
        });
        candidates.retain(|it| {
            or(&params.unit, &it.unit) == it.unit
                && or(&params.kind, it.kind.name()) == it.kind.name()
        });
        metric::choose(&*self.store, query, candidates)
    }

    /// What the amounts of its answer are.
    pub(super) fn measure(&self) -> Option<api::MeasureKind> {
        Some(metric::describe(&self.query.metric))
    }

    /// The same call, whose range is this long unless it says otherwise.
    pub(super) fn over(&self, length: u64) -> Self {
        let mut call = self.clone();
        if self.params.from.is_empty() {
            call.query.range.start = call.query.range.end.saturating_sub(length);
        }
        call
    }

    /// The samples that a difference compares with: of the same metric, if they have it.
    pub fn base(&self) -> Result<Query, Failure> {
        let params = &self.params;
        let selector = params.base_selector.as_ref().unwrap_or(&params.selector);
        let (from, to) = (
            or(&params.base_from, &params.from),
            or(&params.base_to, &params.to),
        );
        self.resolve(&Query {
            range: range(from, to, self.now)?,
            ..selecting(&self.query, selector)?
        })
    }

    /// The merged profile, for an output of this `price`. If that is too much, its smallest parts are merged.
    pub fn overview(&self, query: &Query, price: Price) -> Result<Profile, Failure> {
        let query = Query {
            may_merge: true,
            ..query.clone()
        };
        self.profile(&query, price)
    }

    /// The store's merged profile, with the names that debug files add.
    pub(super) fn named_profile(&self, query: &Query) -> Result<Profile, Failure> {
        let mut profile = self.store.profile(query, self.params.all_labels)?;
        self.sources.name_frames(&mut profile, query)?;
        Ok(profile)
    }

    /// The merged profile as it is shown: without runtime frames, unless they were asked for.
    /// The query is charged for it, and for an output of this `price`.
    pub fn profile(&self, query: &Query, price: Price) -> Result<Profile, Failure> {
        let mut profile = self.named_profile(query)?;
        if !self.params.runtime_frames {
            profile.hide_runtime_frames();
        }
        let mut cost = price.of(&profile);
        if cost > query.left() && query.can_merge() {
            query.check(0)?;
            profile.merge_smallest(price, query.left() / 4 * 3);
            query.note(Profile::MERGED_NOTE);
            cost = price.of(&profile);
        }
        query.hold(cost)?;
        profile.notes = self.notes();
        Ok(profile)
    }

    /// The query is charged for them, and for an answer that is made of them.
    pub fn totals(&self, query: &Query, grouping: Grouping<'_>) -> Result<Totals, Failure> {
        let totals = self.store.totals(query, grouping)?;
        query.hold(totals.answer_bytes())?;
        if grouping.function.is_some() {
            self.sources.warn_of_search(query);
        }
        Ok(totals)
    }

    /// What a reader should know about all that has been read.
    pub fn notes(&self) -> Vec<String> {
        self.query.meter.notes()
    }

    pub(crate) fn limit(&self, default: usize) -> usize {
        match self.params.limit {
            0 => default,
            limit => limit as usize,
        }
    }

    /// The label to group by.
    pub(super) fn by(&self) -> Option<Cow<'_, str>> {
        Some(label::normalize(&self.params.by)).filter(|name| !name.is_empty())
    }

    pub(super) fn function(&self) -> Result<&str, Failure> {
        match self.params.function.as_str() {
            "" => Err(Failure::invalid("`function` is missing")),
            function => Ok(function),
        }
    }
}

fn range(from: &str, to: &str, now: SystemTime) -> Result<Window, Failure> {
    let time = |text: &str| {
        let time = parse_time(text, now).map_err(Failure::Invalid)?;
        Ok::<_, Failure>(unix_nanos(time) / MILLISECOND * MILLISECOND)
    };
    let end = time(or(to, "now"))?;
    let start = match from {
        "" => end.saturating_sub(DEFAULT_RANGE),
        from => time(from)?,
    };
    if start >= end {
        return Err(Failure::invalid(
            "the range is empty: `from` must come before `to`",
        ));
    }
    Ok(Window { start, end })
}
