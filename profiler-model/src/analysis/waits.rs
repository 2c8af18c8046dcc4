//! Wall time by the line of the user's own code that spent it, with idle threads set aside.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::functions::{Index, Rank, UNNAMED, Unnamed};
use super::idle::is_idle;
use super::{Identity, Ownership, Row, task_frames};
use crate::{Profile, label};

/// The time that threads spent at one line, in one state and one call.
#[derive(Debug)]
pub struct Wait<'a> {
    /// The innermost line of the user's own or, failing that, of a script or a library. `total` is the time.
    pub place: Row<'a>,
    /// Empty if unknown.
    pub state: &'a str,
    /// The function that the line called; empty if none.
    pub call: String,
}

/// Each list is largest first, and each sample is in one of them.
#[derive(Debug, Default)]
pub struct Waits<'a> {
    pub busy: Vec<Wait<'a>>,
    /// Of threads that slept until there was work: in a pool, an event loop or `accept`.
    pub idle: Vec<Wait<'a>>,
}

impl<'a> Waits<'a> {
    pub fn new(profile: &'a Profile, ownership: &Ownership) -> Self {
        let mut sums = FxHashMap::<_, u64>::default();
        for sample in profile.samples.iter().filter(|sample| sample.value > 0) {
            let of = |name| profile.label(sample, name).unwrap_or_default();
            let key = (sample.stack, of(label::STATE), of(label::PROCESS_NAME));
            let sum = sums.entry(key).or_default();
            *sum = sum.saturating_add(profile.measure.amount(sample.value));
        }
        let mut index = Index::default();
        let mut read = index.reader(&profile.tables, ownership, Unnamed::Module);
        let paths = sums.into_iter();
        let paths = Vec::from_iter(paths.map(|(key, sum)| (read(key.0), key.1, key.2, sum)));
        drop(read);

        let frame = |&place: &usize| {
            let function = index.function_of(place);
            (&index.functions[function], index.ranks[function])
        };
        let scripted = paths.iter();
        let scripted = scripted.filter(|it| it.0.iter().any(|place| frame(place).0.is_script()));
        let scripted = FxHashSet::from_iter(scripted.map(|it| it.2));
        let mut sums = FxHashMap::<_, u64>::default();
        for (path, state, process, amount) in &paths {
            let frames = Vec::from_iter(path.iter().map(frame));
            let is_idle =
                matches!(*state, "sleeping" | "") && is_idle(&frames, scripted.contains(process));
            let is_task = profile.measure.is_of_tasks();
            let is_idle =
                is_idle || is_task && *state == "sleeping" && task_frames::is_idle_worker(&frames);
            // A launcher's `main` is on every stack of an idle loop, and says nothing of it.
            let most = if is_idle && !is_task {
                Rank::Script
            } else {
                Rank::Mine
            };
            let worth = |&height: &usize| {
                let (function, rank) = frames[height];
                let says_more = !(is_task && task_frames::is_plumbing(function));
                (
                    function.name != UNNAMED,
                    rank.min(most),
                    says_more,
                    Reverse(height),
                )
            };
            let height = (0..path.len()).max_by_key(worth).unwrap_or(0);
            let mut below = frames[..height].iter();
            let is_shown =
                |it: &&(&Identity<'_>, Rank)| it.1 > Rank::Kernel && it.0.name != UNNAMED;
            // Under a script comes its interpreter's way of calling. The innermost function says more.
            let call = match below.next_back() {
                Some(next) if frames[height].0.is_script() && !next.0.is_script() => {
                    frames[..height].iter().find(is_shown)
                }
                next => next.filter(is_shown),
            };
            // A running line is one row, whatever it calls.
            let call = call.filter(|_| !state.starts_with("runn"));
            let key = (is_idle, path[height], *state, call.map(|it| &*it.0.name));
            let sum = sums.entry(key).or_default();
            *sum = sum.saturating_add(*amount);
        }

        let mut waits = Self::default();
        for ((is_idle, place, state, call), total) in sums {
            let list = match is_idle {
                true => &mut waits.idle,
                false => &mut waits.busy,
            };
            list.push(Wait {
                place: Row {
                    total,
                    ..index.line_row(place)
                },
                state,
                call: call.unwrap_or_default().to_owned(),
            });
        }
        for list in [&mut waits.busy, &mut waits.idle] {
            list.sort_by_cached_key(|it| {
                let place = (it.place.function.clone(), it.place.line);
                (Reverse(it.place.total), place, it.state, it.call.clone())
            });
        }
        waits
    }
}
