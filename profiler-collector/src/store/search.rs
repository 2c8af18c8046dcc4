//! Finds the stacks that hold a function: by a part of its name, or by a pattern in any case.

use profiler_model::{LocationId, Selector, StackId, StrId, Tables};
use rustc_hash::FxHashMap;

use super::{Query, StoreError};

pub(super) struct Search<'a> {
    text: &'a str,
    is_regex: bool,
    /// One condition, since a selector's patterns are compiled and run at a bounded cost.
    pattern: Option<Selector>,
}

/// What a search has found out about one set of tables.
#[derive(Default)]
pub(super) struct Verdicts {
    names: FxHashMap<StrId, bool>,
    locations: FxHashMap<LocationId, bool>,
}

impl<'a> Search<'a> {
    pub fn new(text: &'a str, is_regex: bool, query: &Query) -> Result<Self, StoreError> {
        let mut search = Self {
            text,
            is_regex,
            pattern: None,
        };
        if let Some(pattern) = search.expression() {
            let quoted = pattern.replace('\\', "\\\\").replace('"', "\\\"");
            let selector = format!("function=~\".*{quoted}.*\"").parse::<Selector>();
            let selector = selector.map_err(|error| {
                let error = error.to_string();
                let cause = error.trim_start_matches("bad selector: ").split(';').next();
                StoreError::Refused(cause.unwrap_or_default().into())
            })?;
            query.check(selector.bytes())?;
            search.pattern = Some(selector);
        }
        Ok(search)
    }

    /// The regular expression, unless it is plain text. Old ClickHouse servers miss a flag outside a group.
    pub fn expression(&self) -> Option<String> {
        self.is_regex.then(|| format!("(?i:{})", self.text))
    }

    fn finds(&self, name: &str, query: &Query) -> Result<bool, StoreError> {
        match &self.pattern {
            Some(selector) => query.accepts(&selector.matchers()[0], name),
            None => Ok(name.contains(self.text)),
        }
    }

    /// Whether it finds a function of the stack, inlined or not.
    pub fn is_in(
        &self,
        (tables, stack): (&Tables, StackId),
        known: &mut Verdicts,
        query: &Query,
    ) -> Result<bool, StoreError> {
        for &location in &tables[stack].locations {
            let mut found = known.locations.get(&location).copied();
            if found.is_none() {
                let mut any = false;
                for line in &tables[location].lines {
                    let name = tables[line.function].name;
                    let verdict = match known.names.get(&name) {
                        Some(&verdict) => verdict,
                        None => self.finds(&tables[name], query)?,
                    };
                    known.names.insert(name, verdict);
                    any |= verdict;
                }
                known.locations.insert(location, any);
                found = Some(any);
            }
            if found == Some(true) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
