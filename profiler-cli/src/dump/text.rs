//! A dump for the terminal. Threads with one stack and one state share an entry.

use std::collections::HashMap;

use super::threads::{Dump, Frame, Thread};
use crate::answers::plain;

/// Of the threads that share an entry. The JSON has all.
const MAX_NAMED: usize = 16;

pub fn render(dump: &Dump) -> String {
    let (mut groups, mut places) = (Vec::<Vec<&Thread>>::new(), HashMap::new());
    for thread in &dump.threads {
        let key = (
            &thread.state,
            &thread.frames,
            &thread.incomplete,
            thread.unseen,
        );
        let place = *places.entry(key).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(thread);
    }
    let count = dump.threads.len();
    let plural = if count == 1 { "" } else { "s" };
    let title = format!(
        "Process {} \"{}\", {count} thread{plural}",
        dump.pid, dump.name
    );
    let mut lines = vec![title];
    for group in groups {
        let first = group[0];
        lines.extend([String::new(), heading(&group)]);
        lines.extend(first.frames.iter().map(line));
        lines.extend(
            first
                .incomplete
                .iter()
                .map(|why| format!("    [incomplete: {why}]")),
        );
        lines.extend(first.unseen.map(|why| format!("    [not seen: {why}]")));
    }
    lines.extend((!dump.notes.is_empty()).then(String::new));
    lines.extend(dump.notes.iter().map(|note| format!("note: {note}")));
    lines.iter().map(|line| plain(line) + "\n").collect()
}

fn heading(group: &[&Thread]) -> String {
    let (count, state) = (group.len(), &group[0].state);
    let names = group.iter().take(MAX_NAMED);
    let names = Vec::from_iter(names.map(|it| format!("{} \"{}\"", it.id, it.name))).join(", ");
    match count {
        1 => format!("Thread {names}: {state}"),
        2..=MAX_NAMED => format!("{count} threads, {state}: {names}"),
        _ => format!(
            "{count} threads, {state}: {names} and {} more",
            count - MAX_NAMED
        ),
    }
}

fn line(frame: &Frame) -> String {
    let module = frame.module.as_deref().and_then(|it| it.rsplit('/').next());
    let place = match (&frame.file, frame.line, module) {
        _ if frame.kind == "kernel" => " [kernel]".into(),
        (Some(file), Some(line), _) => format!(" ({file}:{line})"),
        (Some(file), None, _) => format!(" ({file})"),
        (None, _, Some(module)) if !frame.function.contains("+0x") => format!(" ({module})"),
        _ => String::new(),
    };
    let inlined = if frame.inlined { " [inlined]" } else { "" };
    format!("    {}{place}{inlined}", frame.function)
}
