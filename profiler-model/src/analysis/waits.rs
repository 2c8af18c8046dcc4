//! Wall time by the line of the user's own code that spent it, with idle threads set aside.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::functions::{Index, Rank, UNNAMED, Unnamed};
use super::identity::file_name;
use super::idle::is_idle;
use super::{Identity, Ownership, Row};
use crate::{Profile, StackId, Tables, label};

const MAX_HOLDERS: usize = 3;

/// The time that threads spent at one line, in one state and one call, for one cause.
#[derive(Debug)]
pub struct Wait<'a> {
    /// The innermost line of the user's own or, failing that, of a script or a library. `total` is the time.
    pub place: Row<'a>,
    /// Empty if unknown.
    pub state: &'a str,
    /// The function that the line called; empty if none.
    pub call: String,
    /// The labels `wait_kind`, `wait_target` and `wait_reason`; each empty if unknown.
    pub kind: &'a str,
    pub target: &'a str,
    pub reason: &'a str,
    /// The time of all rows in its list that have this kind and target.
    pub cause_total: u64,
    /// For a lock, the commonest values of `wait_holder` with their parts of the time, largest first.
    pub holders: Vec<(&'a str, u64)>,
}

fn add(sum: &mut u64, amount: u64) {
    *sum = sum.saturating_add(amount);
}

/// For each frame of a stack, leaf first.
fn in_c_library(tables: &Tables, stack: StackId) -> Vec<bool> {
    const FILES: [&str; 4] = ["libc.so", "libc-2.", "libpthread", "ld-musl-"];
    let frames = tables[stack].locations.iter().flat_map(|&id| {
        let module = file_name(tables.module_path(id));
        let is_library = FILES.iter().any(|start| module.starts_with(start));
        (tables.frames(id)).map(move |frame| is_library || frame.name == "_start")
    });
    frames.collect()
}

/// Each list is largest first, and each sample is in one of them.
#[derive(Debug, Default)]
pub struct Waits<'a> {
    pub busy: Vec<Wait<'a>>,
    /// Of threads that slept until there was work: in a pool, an event loop or `accept`.
    pub idle: Vec<Wait<'a>>,
}

impl<'a> Waits<'a> {
    /// The labels of samples that it draws on.
    pub const LABELS: &'static [&'static str] = &[
        label::STATE,
        label::WAIT_KIND,
        label::WAIT_TARGET,
        label::WAIT_REASON,
        label::WAIT_HOLDER,
    ];

    pub fn new(profile: &'a Profile, ownership: &Ownership) -> Self {
        let mut sums = FxHashMap::<_, u64>::default();
        for sample in profile.samples.iter().filter(|sample| sample.value > 0) {
            let of = |name| profile.label(sample, name).unwrap_or_default();
            let cause = [label::WAIT_KIND, label::WAIT_TARGET, label::WAIT_REASON].map(of);
            let doing = (of(label::STATE), cause, of(label::WAIT_HOLDER));
            let key = (sample.stack, doing, of(label::PROCESS_NAME));
            add(
                sums.entry(key).or_default(),
                profile.measure.amount(sample.value),
            );
        }
        let mut index = Index::default();
        let mut read = index.reader(&profile.tables, ownership, Unnamed::Module);
        let paths = sums.into_iter();
        let paths = Vec::from_iter(paths.map(|(key, sum)| (read(key.0), key, sum)));
        drop(read);

        let frame = |&place: &usize| {
            let function = index.function_of(place);
            (&index.functions[function], index.ranks[function])
        };
        let scripted = paths.iter();
        let scripted = scripted.filter(|it| it.0.iter().any(|place| frame(place).0.is_script()));
        let scripted = FxHashSet::from_iter(scripted.map(|it| it.1.2));
        let mut sums = FxHashMap::<_, FxHashMap<&str, u64>>::default();
        let mut causes = FxHashMap::<_, u64>::default();
        for (path, (stack, (state, cause, holder), process), amount) in &paths {
            let frames = Vec::from_iter(path.iter().map(frame));
            // An event loop that waits for the GIL has work.
            let is_idle = matches!(*state, "sleeping" | "")
                && cause[0] != "gil"
                && is_idle(&frames, scripted.contains(process));
            // A launcher's `main` is on every stack of an idle loop, and says nothing of it.
            let most = if is_idle { Rank::Script } else { Rank::Mine };
            // Where no code is the user's own, `PQgetResult` says more of a wait than `poll` does.
            let is_plumbing = match is_idle || state.starts_with("runn") {
                true => Vec::new(),
                false => in_c_library(&profile.tables, *stack),
            };
            let worth = |&height: &usize| {
                let (function, rank) = frames[height];
                let says_more = is_plumbing.get(height) != Some(&true);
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
            let key = (
                is_idle,
                path[height],
                *state,
                call.map(|it| &*it.0.name),
                *cause,
            );
            add(
                sums.entry(key).or_default().entry(holder).or_default(),
                *amount,
            );
            add(
                causes.entry((is_idle, cause[0], cause[1])).or_default(),
                *amount,
            );
        }

        let mut waits = Self::default();
        for ((is_idle, place, state, call, [kind, target, reason]), holders) in sums {
            let total = holders.values().fold(0, |sum, it| it.saturating_add(sum));
            let mut holders = Vec::from_iter(holders.into_iter().filter(|it| !it.0.is_empty()));
            holders.sort_by_key(|&(stack, amount)| (Reverse(amount), stack));
            holders.truncate(MAX_HOLDERS);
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
                kind,
                target,
                reason,
                cause_total: causes[&(is_idle, kind, target)],
                holders,
            });
        }
        for list in [&mut waits.busy, &mut waits.idle] {
            list.sort_by_cached_key(|it| {
                let place = (it.place.function.clone(), it.place.line);
                let cause = (it.kind, it.target, it.reason);
                (
                    Reverse(it.place.total),
                    place,
                    it.state,
                    it.call.clone(),
                    cause,
                )
            });
        }
        waits
    }
}
