//! What threads and tasks wait for, in words.

use std::cmp::Reverse;

use super::{label, lines, percent};
use crate::api;

/// The most causes in a summary, and the least percentage of each.
const MAIN_CAUSES: usize = 3;
const LEAST_SHARE: f64 = 10.0;
/// A line with this percentage of a cause's time stands for all of it.
const NEARLY_ALL: f64 = 98.0;

/// The labels `wait_kind` and `wait_target` as a phrase, such as "waiting on 127.0.0.1:5432".
pub fn awaited(kind: &str, target: &str) -> String {
    let what = match kind {
        "lock" if !target.is_empty() => return format!("waiting for a lock on {target}"),
        _ if !target.is_empty() && target != "[other]" => return format!("waiting on {target}"),
        "gil" => "for the GIL",
        "condition" => "on a condition",
        "disk" => "for the disk",
        "child" => "for a child process",
        "thread" => "for a thread to end",
        "poll" => "for any of several events",
        "stopped" => return "stopped".into(),
        "unknown" => "for an unknown cause",
        "lock" | "timer" | "signal" | "task" => &format!("for a {kind}"),
        _ => &format!("on a {kind}"),
    };
    format!("waiting {what}")
}

/// The end of a row of the table of waits.
pub(super) fn cause(wait: &api::Wait) -> String {
    let words = [&*wait.kind, &*wait.target, &*wait.reason];
    match Vec::from_iter(words.into_iter().filter(|it| !it.is_empty())).join(" ") {
        words if words.is_empty() => words,
        words => format!("  [{words}]"),
    }
}

/// Shares are of the row's time.
pub(super) fn holders(wait: &api::Wait) -> impl Iterator<Item = String> {
    let all = wait.place.as_ref().map_or(0, |place| place.total);
    wait.holders.iter().filter_map(move |holder| {
        let share = percent(holder.total, all);
        (share >= 1.0).then(|| format!("{share:.0}% held at {}", holder.stack))
    })
}

/// A line for each cause that took much of the time that was not idle, such as "62% waiting on
/// 127.0.0.1:5432, from `Order.load` line 41". Empty if there is none.
pub fn main_waits(answer: &api::TopAnswer) -> String {
    let busy = answer.total.saturating_sub(answer.idle_total);
    // The largest row of each cause.
    let mut causes = Vec::<&api::Wait>::new();
    for wait in &answer.waits {
        let is_known = |it: &&api::Wait| (&it.kind, &it.target) == (&wait.kind, &wait.target);
        let is_large = percent(wait.cause_total, busy) >= LEAST_SHARE;
        if is_large && !wait.kind.is_empty() && !causes.iter().any(is_known) {
            causes.push(wait);
        }
    }
    // What is joined has its own time in the profile, which says more.
    causes.sort_by_key(|it| {
        (
            matches!(&*it.kind, "thread" | "task"),
            Reverse(it.cause_total),
        )
    });
    let mut out = Vec::new();
    for wait in causes.into_iter().take(MAIN_CAUSES) {
        let Some(place) = &wait.place else { continue };
        let share = percent(wait.cause_total, busy);
        let part = match percent(place.total, wait.cause_total) {
            part if part >= NEARLY_ALL => String::new(),
            part => format!("{part:.0}% of it "),
        };
        let from = match place.line {
            0 => format!("`{}`", label(place)),
            line => format!("`{}` line {line}", place.name),
        };
        let what = awaited(&wait.kind, &wait.target);
        out.push(format!("{share:.0}% {what}, {part}from {from}"));
        out.extend(holders(wait).next().map(|line| format!("    {line}")));
    }
    lines(out)
}
