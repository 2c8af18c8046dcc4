//! The largest functions and the calls between them, for Graphviz.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use indexmap::IndexMap;
use profiler_model::{Measure, Profile};
use rustc_hash::FxHashSet;

/// It is empty without samples. An edge leads to the next function that is shown.
pub(super) fn convert(profile: &Profile, max_nodes: usize) -> String {
    let (tables, measure) = (&profile.tables, &profile.measure);
    // Leaf first, with the amount.
    let paths = || {
        profile.samples.iter().map(|sample| {
            let frames = tables[sample.stack].locations.iter();
            let names = frames.flat_map(|&id| tables.frames(id).map(|it| it.name));
            (Vec::from_iter(names), measure.amount(sample.value))
        })
    };
    let mut functions = IndexMap::<Cow<'_, str>, [u64; 2]>::new();
    for (path, amount) in paths() {
        let mut seen = FxHashSet::default();
        for (depth, name) in path.iter().enumerate().filter(|it| seen.insert(it.1)) {
            let [own, total] = functions.entry(name.clone()).or_default();
            *own = own.saturating_add(if depth == 0 { amount } else { 0 });
            *total = total.saturating_add(amount);
        }
    }
    if functions.is_empty() {
        return String::new();
    }
    functions.sort_by_cached_key(|name, sums| (Reverse(sums[1]), name.clone()));
    functions.truncate(max_nodes);
    let mut calls = BTreeMap::<_, u64>::new();
    for (path, amount) in paths() {
        let shown = Vec::from_iter(path.iter().filter_map(|it| functions.get_index_of(it)));
        for call in FxHashSet::from_iter(shown.windows(2).map(|it| (it[1], it[0]))) {
            let sum = calls.entry(call).or_default();
            *sum = sum.saturating_add(amount);
        }
    }
    let all = measure.amount(profile.total()).max(1) as f64;
    let show = |amount| {
        let text = Measure::show(amount, measure.amount_unit());
        format!("{text} ({:.2}%)", 100.0 * amount as f64 / all)
    };
    let mut text = String::from("digraph profile {\nnode [shape=box]\n");
    for (number, (name, &[own, total])) in functions.iter().enumerate() {
        let name = name.replace(char::is_control, " ").replace('\\', "\\\\");
        let (name, own, total) = (name.replace('"', "\\\""), show(own), show(total));
        text += &format!("N{number} [label=\"{name}\\n{own}\\nof {total}\"]\n");
    }
    for ((caller, callee), amount) in calls {
        text += &format!("N{caller} -> N{callee} [label=\"{}\"]\n", show(amount));
    }
    text + "}\n"
}
