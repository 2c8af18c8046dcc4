//! A profile's sums by function and by line: the top ones, and who calls whom.

use std::cmp::Reverse;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Identity, Ownership};
use crate::{Language, LocationId, Profile, StackId, Tables};

/// Stands for all of a module's code that has no name.
pub(crate) const UNNAMED: &str = "[unnamed]";
const SUGGESTIONS: usize = 5;
/// Longer names are not searched for misspellings, which takes the product of both lengths.
const MAX_SPELLED_BYTES: usize = 100;

/// A function or one of its lines, with its amounts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row<'a> {
    pub function: Identity<'a>,
    /// Both are set only in the row of a line.
    pub file: &'a str,
    pub line: u32,
    pub is_mine: bool,
    /// Of the stacks that end here.
    pub own: u64,
    /// Of the stacks that hold it, each counted once.
    pub total: u64,
}

/// Which functions a user means: all of a name, or those of them in one place.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wanted<'a> {
    pub name: &'a str,
    /// The origin or its end, from a `/` on. Empty for any.
    pub origin: &'a str,
    /// 0 for any.
    pub start_line: u32,
}

impl Wanted<'_> {
    pub fn matches(&self, function: &Identity<'_>) -> bool {
        let rest = function.origin.strip_suffix(self.origin);
        let is_there = rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('/'));
        function.name == self.name
            && (self.origin.is_empty() || is_there)
            && (self.start_line == 0 || self.start_line == function.start_line)
    }
}

/// What surrounds the functions that are [`Wanted`]. Each list is largest first.
#[derive(Debug, Default)]
pub struct Calls<'a> {
    pub own: u64,
    pub total: u64,
    pub samples: u64,
    pub functions: Vec<Row<'a>>,
    pub callers: Vec<Row<'a>>,
    pub callees: Vec<Row<'a>>,
    pub lines: Vec<Row<'a>>,
}

/// How much a frame says to the user, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Kernel,
    Native,
    Script,
    Mine,
}

/// How a frame with no name is told from others.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unnamed {
    Function,
    Address,
    /// Addresses mean nothing from one build to the next.
    Module,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Place<'a> {
    /// A position in [`Index::functions`].
    pub function: usize,
    pub file: &'a str,
    pub line: u32,
}

/// Numbers the functions and the lines of one profile or more.
#[derive(Default)]
pub(super) struct Index<'a> {
    pub functions: IndexSet<Identity<'a>, FxBuildHasher>,
    pub ranks: Vec<Rank>,
    pub places: IndexSet<Place<'a>, FxBuildHasher>,
}

impl<'a> Index<'a> {
    /// Gives a function from a stack of `tables` to its places, leaf first.
    pub fn reader<'r>(
        &'r mut self,
        tables: &'a Tables,
        ownership: &'r Ownership,
        unnamed: Unnamed,
    ) -> impl FnMut(StackId) -> Vec<usize> + use<'a, 'r> {
        let mut known = FxHashMap::<LocationId, Vec<usize>>::default();
        move |stack| {
            let mut path = Vec::new();
            for &id in &tables[stack].locations {
                let places = known.entry(id);
                path.extend_from_slice(
                    places.or_insert_with(|| self.location(tables, id, ownership, unnamed)),
                );
            }
            if path.is_empty() {
                let marker = tables.ending_marker(tables[stack].ending);
                let function = Identity {
                    name: marker.unwrap_or("[no stack]".into()).into(),
                    frame_type: "marker",
                    ..Identity::default()
                };
                path.push(self.add(function, Rank::Kernel, "", 0));
            }
            path
        }
    }

    fn location(
        &mut self,
        tables: &'a Tables,
        id: LocationId,
        ownership: &Ownership,
        unnamed: Unnamed,
    ) -> Vec<usize> {
        let frames = tables.places(id, unnamed == Unnamed::Address);
        let frames = frames.zip(tables.identities(id).zip(ownership.of(tables, id)));
        let places = frames.map(|(frame, (mut function, is_mine))| {
            function.name = match unnamed == Unnamed::Module && !tables.is_named(id) {
                true => UNNAMED.into(),
                false => frame.name,
            };
            let rank = match frame.language {
                _ if is_mine => Rank::Mine,
                Language::Kernel => Rank::Kernel,
                language if language.is_script() => Rank::Script,
                _ => Rank::Native,
            };
            self.add(function, rank, frame.file, frame.line)
        });
        places.collect()
    }

    fn add(&mut self, function: Identity<'a>, rank: Rank, file: &'a str, line: u32) -> usize {
        let (function, is_new) = self.functions.insert_full(function);
        if is_new {
            self.ranks.push(rank);
        }
        self.ranks[function] = rank.max(self.ranks[function]);
        let place = Place {
            function,
            file,
            line,
        };
        self.places.insert_full(place).0
    }

    pub fn function_of(&self, place: usize) -> usize {
        self.places[place].function
    }

    /// Without amounts.
    pub fn function_row(&self, function: usize) -> Row<'a> {
        Row {
            function: self.functions[function].clone(),
            is_mine: self.ranks[function] == Rank::Mine,
            ..Row::default()
        }
    }

    /// Without amounts.
    pub fn line_row(&self, place: usize) -> Row<'a> {
        let place = self.places[place];
        Row {
            file: place.file,
            line: place.line,
            ..self.function_row(place.function)
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Tally {
    own: u64,
    total: u64,
    /// The last stack counted in `total`, so that recursion counts once.
    last_stack: Option<usize>,
}

/// By the number of a function or a place.
#[derive(Default)]
struct Tallies(FxHashMap<usize, Tally>);

impl Tallies {
    fn add(&mut self, key: usize, stack: usize, amount: u64, is_leaf: bool) {
        let tally = self.0.entry(key).or_default();
        if tally.last_stack.replace(stack) != Some(stack) {
            tally.total = tally.total.saturating_add(amount);
        }
        if is_leaf {
            tally.own = tally.own.saturating_add(amount);
        }
    }

    fn rows<'a>(self, row: impl Fn(usize) -> Row<'a>) -> Vec<Row<'a>> {
        let mut rows = Vec::from_iter(self.0.into_iter().map(|(key, tally)| Row {
            own: tally.own,
            total: tally.total,
            ..row(key)
        }));
        rows.sort_unstable_by(|a, b| {
            let size = |row: &Row<'_>| Reverse((row.own, row.total));
            (size(a), &a.function, a.file, a.line).cmp(&(size(b), &b.function, b.file, b.line))
        });
        rows
    }
}

struct Path {
    places: Vec<usize>,
    amount: u64,
    samples: u64,
}

/// A profile's stacks as lists of functions and lines. Amounts are in [`crate::Measure::amount_unit`].
pub struct Functions<'a> {
    index: Index<'a>,
    paths: Vec<Path>,
    lines: bool,
}

impl<'a> Functions<'a> {
    /// With `lines`, [`Self::rows`] are lines, and each address of code with no name is its own.
    pub fn new(profile: &'a Profile, ownership: &Ownership, lines: bool) -> Self {
        let mut sums = FxHashMap::<_, (u64, u64)>::default();
        for sample in profile.samples.iter().filter(|sample| sample.value > 0) {
            let (amount, samples) = sums.entry(sample.stack).or_default();
            *amount = amount.saturating_add(profile.measure.amount(sample.value));
            *samples = samples.saturating_add(sample.count);
        }
        let unnamed = match lines {
            true => Unnamed::Address,
            false => Unnamed::Function,
        };
        let mut index = Index::default();
        let mut read = index.reader(&profile.tables, ownership, unnamed);
        let paths = Vec::from_iter(sums.into_iter().map(|(stack, (amount, samples))| Path {
            places: read(stack),
            amount,
            samples,
        }));
        drop(read);
        Self {
            index,
            paths,
            lines,
        }
    }

    pub fn total(&self) -> u64 {
        (self.paths.iter()).fold(0, |sum, path| sum.saturating_add(path.amount))
    }

    /// Every function or line, by its own amount and then its total.
    pub fn rows(&self) -> Vec<Row<'a>> {
        self.rows_by(self.lines)
    }

    fn rows_by(&self, lines: bool) -> Vec<Row<'a>> {
        let (index, mut tallies) = (&self.index, Tallies::default());
        for (number, path) in self.paths.iter().enumerate() {
            for (height, &place) in path.places.iter().enumerate() {
                let key = match lines {
                    true => place,
                    false => index.function_of(place),
                };
                tallies.add(key, number, path.amount, height == 0);
            }
        }
        tallies.rows(|key| match lines {
            true => index.line_row(key),
            false => index.function_row(key),
        })
    }

    pub fn calls(&self, wanted: Wanted<'_>) -> Calls<'a> {
        let (index, mut calls) = (&self.index, Calls::default());
        let is_it = Vec::from_iter(index.functions.iter().map(|it| wanted.matches(it)));
        let [mut functions, mut callers, mut callees, mut lines] =
            [(); 4].map(|()| Tallies::default());
        for (number, path) in self.paths.iter().enumerate() {
            let function = |height: usize| Some(index.function_of(*path.places.get(height)?));
            let heights = (0..path.places.len()).filter_map(|at| Some((at, function(at)?)));
            let mut is_held = false;
            for (height, found) in heights.filter(|it| is_it[it.1]) {
                is_held = true;
                functions.add(found, number, path.amount, height == 0);
                lines.add(path.places[height], number, path.amount, height == 0);
                if let Some(caller) = function(height + 1) {
                    callers.add(caller, number, path.amount, false);
                }
                match height.checked_sub(1).and_then(function) {
                    Some(callee) => callees.add(callee, number, path.amount, false),
                    None => calls.own = calls.own.saturating_add(path.amount),
                }
            }
            if is_held {
                calls.total = calls.total.saturating_add(path.amount);
                calls.samples = calls.samples.saturating_add(path.samples);
            }
        }
        [calls.functions, calls.callers, calls.callees] =
            [functions, callers, callees].map(|it| it.rows(|key| index.function_row(key)));
        calls.functions.sort_by_key(|row| Reverse(row.total));
        calls.lines = lines.rows(|key| index.line_row(key));
        calls
    }

    /// The few functions that a user may have meant by `name`: those that hold it, then misspellings.
    pub fn like(&self, name: &str) -> Vec<Row<'a>> {
        let wanted = name.to_lowercase();
        let distance = |row: &Row<'_>| {
            let name = row.function.name.to_lowercase();
            let last = name.rsplit(['.', ':', '\\']).next().unwrap_or_default();
            if name.contains(&wanted) {
                return Some(usize::from(last != wanted));
            }
            let spelled = [last, &name].into_iter();
            let spelled = spelled.filter(|it| it.len().max(wanted.len()) <= MAX_SPELLED_BYTES);
            let edits = spelled.map(|it| strsim::osa_distance(it, &wanted)).min()?;
            (edits <= wanted.len() / 4).then_some(1 + edits)
        };
        let rows = self.rows_by(false).into_iter();
        let mut rows = Vec::from_iter(rows.filter_map(|row| Some((distance(&row)?, row))));
        rows.sort_by_key(|(distance, row)| (*distance, Reverse(row.total)));
        rows.into_iter().take(SUGGESTIONS).map(|it| it.1).collect()
    }
}
