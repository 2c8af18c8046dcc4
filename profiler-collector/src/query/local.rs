//! The queries over profiles in memory, with no server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use profiler_model::{Measure, Profile, Signal, Window};
use serde::Serialize;
use serde_json::Value;

use super::{Call, Failure, Grant, diff, functions, regressions, totals};
use crate::api;
use crate::server::Error;
use crate::sources::Sources;
use crate::store::{MILLISECOND, MemoryStore, Query, Store};

const TIME_LIMIT: Duration = Duration::from_secs(24 * 3600);

/// Answers as a collector would that held these profiles and no others.
///
/// A query with no range covers all of them, and one with no mode or event is about the first.
pub struct Local {
    store: Arc<dyn Store>,
    sources: Arc<Sources>,
    span: Window,
    first: Option<Measure>,
}

impl Local {
    pub fn new(profiles: Vec<Profile>) -> Self {
        let starts = profiles.iter().map(|it| it.window.start);
        let ends = profiles.iter().map(|it| it.window.end.max(it.window.start));
        let times = profiles
            .iter()
            .flat_map(|it| &it.samples)
            .filter_map(|it| it.timestamp);
        Self {
            span: Window {
                start: starts.chain(times.clone()).min().unwrap_or(0),
                end: ends.chain(times).max().unwrap_or(0),
            },
            first: profiles.first().map(|it| it.measure.clone()),
            store: Arc::new(MemoryStore(profiles)),
            sources: Arc::default(),
        }
    }

    /// Lets the route `source` read these places.
    pub fn with_sources(mut self, sources: Sources) -> Self {
        self.sources = Arc::new(sources);
        self
    }

    /// The JSON of a route under `/api/v1/`, such as `top` or `labels/host/values`.
    pub fn ask(&self, route: &str, params: &api::Query) -> Result<Value, Error> {
        self.run(params, |call| answer(route, call))
    }

    /// The merged profile, with its runtime frames.
    pub fn profile(&self, params: &api::Query) -> Result<Profile, Error> {
        self.run(params, |call| {
            let call = call.resolved()?;
            call.named_profile(&call.query)
        })
    }

    fn run<T>(
        &self,
        params: &api::Query,
        work: impl FnOnce(Call) -> Result<T, Failure>,
    ) -> Result<T, Error> {
        let mut params = params.clone();
        let [start, end] = [self.span.start, self.span.end].map(|it| it / MILLISECOND);
        for (time, default) in [(&mut params.from, start), (&mut params.to, end + 1)] {
            if time.is_empty() {
                *time = default.to_string();
            }
        }
        if let Some(first) = self.first.as_ref().filter(|_| params.event.is_empty())
            && (params.mode.is_empty()
                || params
                    .mode
                    .parse()
                    .is_ok_and(|it: Signal| it.includes(first)))
        {
            (params.mode, params.event) = (first.mode.to_string(), first.event.clone());
        }
        let grant = Grant {
            store: self.store.clone(),
            sources: self.sources.clone(),
            query: Query::new(Window::default(), Instant::now() + TIME_LIMIT),
        };
        let answer = grant.call(params).and_then(work);
        answer.map_err(|failure| Error(failure.to_string()))
    }
}

/// The JSON of a route under `/api/v1/`.
pub(crate) fn answer(route: &str, mut call: Call) -> Result<Value, Failure> {
    fn json(answer: Result<impl Serialize, Failure>) -> Result<Value, Failure> {
        serde_json::to_value(answer?).map_err(Failure::unavailable)
    }
    match Vec::from_iter(route.split('/'))[..] {
        ["measures"] => json(totals::measures(&call)),
        ["labels"] => json(totals::label_names(&call)),
        ["labels", name, "values"] => {
            call.params.by = name.into();
            json(totals::label_values(&call))
        }
        ["series"] => json(totals::series(&call)),
        ["search"] => json(totals::search(&call)),
        ["threads"] => json(super::threads::threads(&call)),
        ["endpoints"] => json(super::endpoints::endpoints(&call)),
        ["growth"] => json(super::memory::growth(&call)),
        ["oom_kills"] => json(super::memory::oom_kills(&call)),
        ["top"] => json(functions::top(&call)),
        ["calls"] => json(functions::calls(&call)),
        ["source"] => json(super::source::source(&call)),
        ["diff"] => json(diff::diff(&call)),
        ["regressions"] => json(regressions::regressions(&call)),
        _ => Err(Failure::Invalid(format!("there is no route {route:?}"))),
    }
}
