//! Compares two profiles: which functions explain the change, and whether it is real.
//!
//! A function has grown if it took more than the rest of its program's change accounts for. So with
//!
//! ```text
//!          base   new
//! render     60    72
//! query      40    48
//! audit       0    30
//! ```
//!
//! the load has risen by a fifth, and the cause is `audit` alone. Each service is compared by itself.

mod causes;
mod change_point;
mod noise;
mod units;

use std::fmt;

use self::causes::{Found, Search};
pub use self::change_point::change_point;
pub use self::units::INSTANCE_LABELS;
use self::units::Stratum;
use super::functions::Index;
use super::{Ownership, Row};
use crate::Profile;

/// The most causes of each kind: growth, savings, and changes that are not real.
const CAUSES: [usize; 3] = [20, 10, 3];
/// The part of a new function's cost that a neighbour must have lost for it to have moved there.
const MOVED: f64 = 0.7;

/// What the two sides have in common, by which their amounts are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Per {
    /// Each is a stretch of a program that goes on running.
    Second,
    /// Each is the same job, from its start to its end, or a level.
    Run,
    /// Nothing.
    Share,
}

impl Per {
    pub const ALL: [Self; 3] = [Self::Second, Self::Run, Self::Share];

    pub fn name(self) -> &'static str {
        match self {
            Self::Second => "second",
            Self::Run => "run",
            Self::Share => "share",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Verdict {
    Real,
    /// Real, but it is a new function's, whose caller has lost as much elsewhere.
    Moved,
    Noise,
    /// A far larger change would not have shown either.
    TooLittleData,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Real => "real",
            Self::Moved => "moved",
            Self::Noise => "noise",
            Self::TooLittleData => "too little data",
        })
    }
}

/// One side of a comparison. If it has few instances, samples' times cut it into windows.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub profile: &'a Profile,
    /// How long it ran, in nanoseconds; 0 if unknown.
    pub duration: u64,
}

#[derive(Clone, Debug)]
pub struct Criteria {
    pub per: Per,
    /// The least change that counts, as a part of its service (0 to 1).
    pub min_change: f64,
    /// The chance that an unchanged program is said to have grown.
    pub false_alarms: f64,
    /// Whether a burst in one window is noise.
    pub sustained: bool,
    /// Whether it counts that all of the work grew alike, which more load does too.
    pub even_growth: bool,
    /// Whether the sides may hold the same work, done at different speeds. Their totals then have to differ too.
    pub may_be_runs: bool,
    pub ownership: Ownership,
}

impl Criteria {
    pub fn new(per: Per) -> Self {
        Self {
            per,
            min_change: 0.01,
            false_alarms: 0.01,
            sustained: false,
            even_growth: true,
            may_be_runs: false,
            ownership: Ownership::default(),
        }
    }
}

/// The size of a side.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    pub total: u64,
    pub samples: u64,
    pub instances: usize,
}

/// A function that explains a change.
#[derive(Debug)]
pub struct Cause<'a> {
    /// With its amounts on the new side.
    pub function: Row<'a>,
    pub base_total: u64,
    /// The amount on the new side beyond what the rest of the change accounts for. For a saving it
    /// is negative, and an amount of the base.
    pub excess: f64,
    pub verdict: Verdict,
    /// Whether it only holds work that changed as a whole. Such a cause follows the others.
    pub is_even: bool,
    /// The line that calls it, and the function that it calls, where one has most of the change.
    pub caller: Option<Row<'a>>,
    pub callee: Option<Row<'a>>,
    /// Empty if the sides have no service in common.
    pub service: &'a str,
}

#[derive(Debug)]
pub struct Comparison<'a> {
    /// Of growth.
    pub verdict: Verdict,
    pub sides: [Extent; 2],
    /// Real growth, then real savings, then the rest; each largest first.
    pub causes: Vec<Cause<'a>>,
}

/// `base` should be [aligned](super::align) with `new`.
pub fn compare<'a>(base: Side<'a>, new: Side<'a>, criteria: &Criteria) -> Comparison<'a> {
    let mut index = Index::default();
    let (strata, sides) = units::split(&mut index, [base, new], criteria);
    let false_alarms = criteria.false_alarms / strata.len().max(1) as f64;
    let mut comparison = Comparison {
        verdict: Verdict::TooLittleData,
        sides,
        causes: Vec::new(),
    };
    for stratum in &strata {
        let search = |to| Search::new(&index, stratum, to, criteria, false_alarms);
        let (mut growth, mut saving) = (search(1), search(0));
        let (mut grown, mut saved) = (growth.real(CAUSES[0]), saving.real(CAUSES[1]));
        if grown.iter().any(|it| it.is_new) {
            find_moves(&mut grown, &mut saved, search(0));
        }
        let mut verdict = growth.sensitivity();
        if criteria.even_growth && growth.is_even(&grown) {
            verdict = Verdict::Real;
            grown.extend(growth.bulk());
        } else if criteria.even_growth && saving.is_even(&saved) {
            saved.extend(saving.bulk());
        } else {
            grown.extend(growth.doubtful(CAUSES[2]));
        }
        if grown.iter().any(|it| it.verdict == Verdict::Real) {
            verdict = Verdict::Real;
        }
        comparison.verdict = comparison.verdict.min(verdict);
        let found = grown.iter().chain(&saved);
        (comparison.causes).extend(found.map(|found| cause(&index, stratum, found)));
    }
    comparison.causes.sort_by(|a, b| {
        let kind = |it: &Cause<'_>| (it.verdict.min(Verdict::Noise), it.excess < 0.0, it.is_even);
        let size = b.excess.abs().total_cmp(&a.excess.abs());
        kind(a).cmp(&kind(b)).then(size)
    });
    comparison
}

/// A function that was renamed, split off or is no longer inlined is new and has cost nothing. Apart
/// from it, its caller or that one's other callees have then lost as much. `rest` looks for savings.
fn find_moves(grown: &mut [Found], saved: &mut [Found], mut rest: Search<'_>) {
    let mut new = Vec::from_iter(grown.iter_mut().filter(|it| it.is_new));
    new.iter().for_each(|it| rest.take_out(it.function));
    let lost = rest.real(CAUSES[1]);
    for parent in Vec::from_iter(new.iter().filter_map(|it| it.parent)) {
        let size = |it: &Found| {
            if it.is_near(parent) { it.size } else { 0.0 }
        };
        let more: f64 = new.iter().map(|it| size(it)).sum();
        let less: f64 = lost.iter().map(size).sum();
        if less < MOVED * more {
            continue;
        }
        let givers = saved.iter_mut().filter(|_| more >= MOVED * less);
        let both = new.iter_mut().map(|it| &mut **it).chain(givers);
        both.filter(|it| it.is_near(parent))
            .for_each(|it| it.verdict = Verdict::Moved);
    }
}

fn cause<'a>(index: &Index<'a>, stratum: &Stratum<'a>, found: &Found) -> Cause<'a> {
    let (mut own, mut totals) = (0_u64, [0_u64; 2]);
    for path in &stratum.paths {
        let mut functions = path.places.iter().map(|&it| index.function_of(it));
        if let Some(height) = functions.position(|it| it == found.function) {
            totals[path.side] = totals[path.side].saturating_add(path.amount);
            if height == 0 && path.side == 1 {
                own = own.saturating_add(path.amount);
            }
        }
    }
    Cause {
        function: Row {
            own,
            total: totals[1],
            ..index.function_row(found.function)
        },
        base_total: totals[0],
        excess: found.excess,
        verdict: found.verdict,
        is_even: found.is_even,
        caller: found.caller.map(|place| index.line_row(place)),
        callee: found.callee.map(|function| index.function_row(function)),
        service: stratum.service,
    }
}
