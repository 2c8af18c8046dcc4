//! Finds a function again in another build, whose folder has another name or whose lines have shifted.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::identity::file_name;
use super::{Functions, Ownership, Row};
use crate::{Language, Location, LocationId, Profile, Tables};

/// The most parts at the end of two paths that are compared.
const PATH_DEPTH: usize = 8;
/// A closure that starts further away is another.
const MAX_SHIFT: i64 = 500;
/// The most distinct shifts in one file.
const MAX_SHIFTS: usize = 8;
/// The most closures of one name in one file that have a say in a shift.
const MAX_CLOSURES: usize = 32;

/// From the base's to the new side's.
#[derive(Default)]
struct Moves {
    origins: FxHashMap<String, String>,
    /// By name, the base's origin and its line.
    start_lines: FxHashMap<(String, String, u32), u32>,
}

/// Gives the functions of `base` the [identity](super::Identity) that they have in `new`.
///
/// Only a file or module that one side has and the other lacks is paired with another.
pub fn align(base: &mut Profile, new: &Profile) {
    let moves = {
        let sides = [&*base, new].map(|it| Functions::new(it, &Ownership::default(), false));
        let rows = sides.each_ref().map(Functions::rows);
        let origins = pair_origins(&rows);
        let totals = sides.each_ref().map(|it| it.total().max(1) as f64);
        Moves {
            start_lines: pair_closures(&rows, totals, &origins),
            origins: FxHashMap::from_iter(origins.iter().map(|(&a, &b)| (a.into(), b.into()))),
        }
    };
    if moves.origins.is_empty() && moves.start_lines.is_empty() {
        return;
    }
    rewrite(base, |tables, id| moves.apply(tables, id));
}

/// Takes from one side what the other's format has no place for: modules, or files and languages.
/// Folded text then compares with any other profile. Call it before [`align`].
pub fn level(sides: [&mut Profile; 2]) {
    let has = |test: fn(&Tables, LocationId) -> bool| {
        sides.each_ref().map(|side| {
            let mut stacks = side.samples.iter().map(|it| &side.tables[it.stack]);
            stacks.any(|stack| stack.locations.iter().any(|&id| test(&side.tables, id)))
        })
    };
    let modules = has(|tables, id| tables[id].module.is_some());
    let files = has(|tables, id| tables.frames(id).any(|frame| !frame.file.is_empty()));
    // A program with no debug information has no files either, and does have modules.
    let is_bare = |side: usize| !modules[side] && !files[side];
    let is_empty = sides.iter().any(|side| side.samples.is_empty());
    for (side, profile) in sides.into_iter().enumerate().filter(|_| !is_empty) {
        let is_other_bare = is_bare(1 - side) && !is_bare(side);
        if !(is_other_bare || modules[side] && !modules[1 - side]) {
            continue;
        }
        rewrite(profile, |tables, id| {
            let mut location = tables[id].clone();
            if !tables.is_named(id) {
                let name = tables.frames(id).map(|it| it.name).collect::<String>();
                let function = tables.add_function(&name, "", 0);
                location = Location::named(function, 0, location.language);
            }
            location.module = None;
            if !is_other_bare {
                return tables.add_variant(id, location);
            }
            for line in &mut location.lines {
                let name = tables[tables[line.function].name].to_owned();
                (line.function, line.line) = (tables.add_function(&name, "", 0), 0);
            }
            if location.language != Language::Kernel {
                location.language = Language::Native;
            }
            tables.add_location(location)
        });
    }
}

fn rewrite(profile: &mut Profile, change: impl Fn(&mut Tables, LocationId) -> LocationId) {
    let tables = &mut profile.tables;
    let (mut stacks, mut locations) = (FxHashMap::default(), FxHashMap::default());
    for sample in &mut profile.samples {
        sample.stack = *stacks.entry(sample.stack).or_insert_with_key(|&id| {
            let mut stack = tables[id].clone();
            for id in &mut stack.locations {
                let known = locations.entry(*id);
                *id = *known.or_insert_with_key(|&id| change(tables, id));
            }
            tables.add_stack(stack.locations, stack.ending)
        });
    }
}

/// The end of a path, with at most this many parts.
fn tail(path: &str, parts: usize) -> &str {
    let start = path.rmatch_indices('/').nth(parts - 1);
    &path[start.map_or(0, |it| it.0 + 1)..]
}

/// The values of the keys that each side has exactly once.
fn unique_pairs<'a>(sides: [Vec<(&str, &'a str)>; 2]) -> Vec<[&'a str; 2]> {
    let mut groups = BTreeMap::<_, [Vec<_>; 2]>::new();
    for (side, entries) in sides.into_iter().enumerate() {
        for (key, value) in entries {
            groups.entry(key).or_default()[side].push(value);
        }
    }
    let unique = groups
        .into_values()
        .filter_map(|[base, new]| match (&base[..], &new[..]) {
            (&[base], &[new]) => Some([base, new]),
            _ => None,
        });
    unique.collect()
}

/// By the end of their paths, and then by the names of their functions.
fn pair_origins<'a>(rows: &[Vec<Row<'a>>; 2]) -> BTreeMap<&'a str, &'a str> {
    let all =
        (rows.each_ref()).map(|it| BTreeSet::from_iter(it.iter().map(|it| it.function.origin)));
    let mut left = [0, 1].map(|side| &all[side] - &all[1 - side]);
    left.iter_mut().for_each(|it| _ = it.remove(""));
    let mut pairs = BTreeMap::new();
    for parts in (1..=PATH_DEPTH).rev() {
        let tails =
            (left.each_ref()).map(|it| Vec::from_iter(it.iter().map(|&it| (tail(it, parts), it))));
        for [base, new] in unique_pairs(tails) {
            left[0].remove(base);
            left[1].remove(new);
            pairs.insert(base, new);
        }
    }

    let names = [0, 1].map(|side| {
        let functions = rows[side].iter().map(|row| &row.function);
        let functions = functions.filter(|it| left[side].contains(it.origin));
        Vec::from_iter(functions.map(|it| (&*it.name, it.origin)))
    });
    let mut sizes = FxHashMap::<_, usize>::default();
    (names.iter().flatten()).for_each(|it| *sizes.entry(it.1).or_default() += 1);
    let mut votes = BTreeMap::<_, usize>::new();
    (unique_pairs(names).into_iter()).for_each(|pair| *votes.entry(pair).or_default() += 1);
    for ([base, new], count) in votes {
        // Any two scripts have a `<module>` in common.
        let is_enough = count > 1 || !base.contains('/');
        if is_enough && 2 * count > sizes[base].min(sizes[new]) && left[1].remove(new) {
            pairs.entry(base).or_insert(new);
        }
    }
    pairs
}

/// Lines that are added or removed shift all closures below them alike. So it takes the shift that
/// brings most of the samples together, and then the best one for those that are left.
fn pair_closures(
    rows: &[Vec<Row<'_>>; 2],
    totals: [f64; 2],
    origins: &BTreeMap<&str, &str>,
) -> FxHashMap<(String, String, u32), u32> {
    let mut groups = BTreeMap::<_, [Vec<&Row<'_>>; 2]>::new();
    for (side, rows) in rows.iter().enumerate() {
        for row in rows.iter().filter(|row| row.function.start_line > 0) {
            let origin = row.function.origin;
            let key = (&row.function.name, *origins.get(origin).unwrap_or(&origin));
            groups.entry(key).or_default()[side].push(row);
        }
    }
    let mut moves = FxHashMap::default();
    for mut sides in groups.into_values() {
        let line = |row: &Row<'_>| row.function.start_line;
        let all = sides[0].clone();
        let mut targets = BTreeMap::new();
        sides
            .iter_mut()
            .for_each(|rows| rows.sort_by_key(|row| Reverse(row.total)));
        for _ in 0..MAX_SHIFTS {
            let mut scores = BTreeMap::<i64, f64>::new();
            for base in sides[0].iter().take(MAX_CLOSURES) {
                for new in sides[1].iter().take(MAX_CLOSURES) {
                    let common = (base.total as f64 / totals[0]).min(new.total as f64 / totals[1]);
                    let shift = i64::from(line(new)) - i64::from(line(base));
                    // The root gives small closures a say: one that has grown must not attract another.
                    *scores.entry(shift).or_default() += common.powf(0.25);
                }
            }
            scores.retain(|shift, _| shift.abs() <= MAX_SHIFT);
            let scores = scores.into_iter();
            let best = scores.max_by(|a, b| a.1.total_cmp(&b.1).then(b.0.abs().cmp(&a.0.abs())));
            let Some((shift, _)) = best else {
                break;
            };
            let mut free = BTreeSet::from_iter(sides[1].iter().map(|row| line(row)));
            sides[0].retain(|row| {
                let target = u32::try_from(i64::from(line(row)) + shift).ok();
                let target = target.filter(|target| free.remove(target));
                targets.extend(target.map(|target| (line(row), target)));
                target.is_none()
            });
            sides[1].retain(|row| free.contains(&line(row)));
        }
        let taken = BTreeSet::from_iter(targets.values().copied());
        for row in all {
            // One that is gone must not pass for the closure that now has its line.
            let kept = if taken.contains(&line(row)) {
                0
            } else {
                line(row)
            };
            let target = targets.get(&line(row)).copied().unwrap_or(kept);
            if target != line(row) {
                let function = &row.function;
                moves.insert(
                    (function.name.to_string(), function.origin.into(), line(row)),
                    target,
                );
            }
        }
    }
    moves
}

impl Moves {
    fn apply(&self, tables: &mut Tables, id: LocationId) -> LocationId {
        let mut location: Location = tables[id].clone();
        let closures = tables.identities(id).map(|it| {
            let key = (it.name.into_owned(), it.origin.to_owned(), it.start_line);
            self.start_lines.get(&key).copied()
        });
        for (line, start_line) in location.lines.iter_mut().zip(Vec::from_iter(closures)) {
            let function = tables[line.function];
            let (name, file) = (tables[function.name].to_owned(), &tables[function.file]);
            let file = self.origins.get(file).map_or(file, |it| it).to_owned();
            let start_line = start_line.unwrap_or(function.start_line);
            line.function = tables.add_function(&name, &file, start_line);
        }
        // The name of a frame that has none is made of its module's.
        if let Some(module) = self.origins.get(file_name(tables.module_path(id)))
            && tables.is_named(id)
        {
            location.module = Some(tables.add_module(module, ""));
        }
        tables.add_variant(id, location)
    }
}
