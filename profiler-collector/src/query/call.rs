//! A query's parameters, read and checked.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use profiler_model::{Measure, Mode, Profile, Window, label};

use super::Failure;
use crate::api;
use crate::store::{MILLISECOND, Query, Store};
use crate::time::{parse_time, unix_nanos};

const DEFAULT_RANGE: u64 = 3_600_000 * MILLISECOND;

/// One query, and the store that answers it.
pub(crate) struct Call {
    pub store: Arc<dyn Store>,
    pub params: api::Query,
    /// The samples that `params` select.
    pub query: Query,
    now: SystemTime,
}

/// `text`, or `default` if it is empty.
pub(super) fn or<'a>(text: &'a str, default: &'a str) -> &'a str {
    if text.is_empty() { default } else { text }
}

impl Call {
    pub(super) fn new(
        store: Arc<dyn Store>,
        params: api::Query,
        deadline: Instant,
        max_bytes: usize,
    ) -> Result<Self, Failure> {
        let now = SystemTime::now();
        let mut measure = match or(&params.mode, "cpu").parse().map_err(Failure::Invalid)? {
            Mode::Cpu => Measure::cpu_clock(0),
            Mode::Wall => Measure::wall_clock(0),
        };
        measure.event = or(&params.event, &measure.event).to_owned();
        let query = Query {
            selector: params.selector.parse().map_err(Failure::invalid)?,
            range: range(&params.from, &params.to, now)?,
            measure,
            deadline,
            max_bytes,
        };
        Ok(Self {
            store,
            params,
            query,
            now,
        })
    }

    /// The samples that a difference compares with.
    pub fn base(&self) -> Result<Query, Failure> {
        let params = &self.params;
        let selector = params.base_selector.as_ref().unwrap_or(&params.selector);
        let (from, to) = (
            or(&params.base_from, &params.from),
            or(&params.base_to, &params.to),
        );
        Ok(Query {
            selector: selector.parse().map_err(Failure::invalid)?,
            range: range(from, to, self.now)?,
            ..self.query.clone()
        })
    }

    /// The merged profile as it is shown: without runtime frames, unless they were asked for.
    pub fn profile(&self, query: &Query) -> Result<Profile, Failure> {
        let mut profile = self.store.profile(query, self.params.all_labels)?;
        if !self.params.runtime_frames {
            profile.hide_runtime_frames();
        }
        Ok(profile)
    }

    pub(super) fn limit(&self, default: usize) -> usize {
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
    let time = |text: &str| match text.parse::<u64>() {
        Ok(millis) => millis.checked_mul(MILLISECOND).ok_or_else(|| {
            Failure::Invalid(format!(
                "{text} is too late: a number is read as Unix milliseconds"
            ))
        }),
        Err(_) => parse_time(text, now)
            .map(|time| unix_nanos(time) / MILLISECOND * MILLISECOND)
            .map_err(Failure::Invalid),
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
