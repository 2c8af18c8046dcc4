//! A dump for the terminal. Threads with one stack, one state and one wait share an entry.

use std::collections::HashMap;

use profiler_collector::text::awaited;

use super::threads::{Dump, Frame, Thread};
use crate::answers::plain;

/// Of the threads that share an entry. The JSON has all.
const MAX_NAMED: usize = 16;

pub fn render(dump: &Dump) -> String {
    let (mut groups, mut places) = (Vec::<Vec<&Thread>>::new(), HashMap::new());
    for thread in &dump.threads {
        let key = (
            &thread.state,
            &thread.wait,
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
    lines.extend(dump.summary.lines().map(String::from));
    for group in groups {
        let first = group[0];
        lines.extend([String::new(), heading(&group)]);
        lines.extend(wait(first, dump));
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

/// What a thread waits for. The holder of its lock has an entry of its own.
fn wait(thread: &Thread, dump: &Dump) -> Option<String> {
    let wait = thread.wait.as_ref().filter(|it| it.kind != "stopped")?;
    let mut text = awaited(&wait.kind, wait.target.as_deref().unwrap_or_default());
    if let Some((id, stack)) = wait.holder.zip(wait.holder_stack.as_ref()) {
        let holder = dump.threads.iter().find(|it| it.id == id);
        let name = holder.map_or(String::new(), |it| format!(" \"{}\"", it.name));
        text += &format!(", held by thread {id}{name} at {stack}");
    }
    Some(format!("  {text}"))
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
