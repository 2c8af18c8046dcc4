//! The parameters of a query that steer its analysis.

use profiler_model::analysis::{Criteria, Ownership, Per, View, Wanted};

use super::Failure;
use crate::api;

/// The most parts of paths in `mine` and `not_mine`. Each is looked for in every frame.
const MAX_PARTS: usize = 64;

/// A selector's condition that the label `name` has this value.
pub(super) fn condition(name: &str, value: &str) -> String {
    let quoted = value.replace('\\', "\\\\").replace('"', "\\\"");
    format!("{name}=\"{quoted}\"")
}

impl api::Query {
    /// What is the user's own code.
    pub fn ownership(&self) -> Ownership {
        let parts = |text: &str| {
            let parts = text.split(',').map(str::trim).filter(|it| !it.is_empty());
            parts.map(String::from).collect()
        };
        Ownership {
            mine: parts(&self.mine),
            not_mine: parts(&self.not_mine),
        }
    }

    /// Which frames to show.
    pub fn view(&self) -> View {
        View {
            no_native: self.no_native,
            no_kernel: self.no_kernel,
            only_mine: self.only_mine,
            ownership: self.ownership(),
            focus: Some(self.focus.clone()).filter(|name| !name.is_empty()),
        }
    }

    /// Which functions `function` means.
    pub fn wanted(&self) -> Wanted<'_> {
        Wanted {
            name: &self.function,
            origin: &self.origin,
            start_line: self.start_line,
        }
    }

    /// `usual`, but for what the query says.
    pub(super) fn criteria(&self, usual: Criteria) -> Criteria {
        let per = Per::ALL.into_iter().find(|it| it.name() == self.per);
        let stated = Some(self.min_change / 100.0).filter(|&it| it > 0.0);
        Criteria {
            per: per.unwrap_or(usual.per),
            min_change: stated.unwrap_or(usual.min_change),
            ownership: self.ownership(),
            ..usual
        }
    }

    pub(super) fn check(&self) -> Result<(), Failure> {
        let is_per = Per::ALL.iter().any(|it| it.name() == self.per);
        let Ownership { mine, not_mine } = self.ownership();
        Err(Failure::Invalid(
            if !matches!(&*self.sort, "" | "self" | "total") {
                format!("`sort` is self or total, not {:?}", self.sort)
            } else if !self.per.is_empty() && !is_per {
                format!("`per` is second, run or share, not {:?}", self.per)
            } else if self.min_change != 0.0 && !(0.01..=100.0).contains(&self.min_change) {
                "`min_change` is a number from 0.01 to 100".into()
            } else if mine.len() + not_mine.len() > MAX_PARTS {
                format!("`mine` and `not_mine` have over {MAX_PARTS} parts")
            } else {
                return Ok(());
            },
        ))
    }
}
