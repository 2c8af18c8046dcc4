//! What a suspended task waits for, from its innermost frame and its future.

use super::heap::{Class, Kind};
use crate::runtimes::NamedFrame;
use crate::runtimes::tasks::Wait;

/// The start of the name of a function in asyncio, and its kind of wait.
const KINDS: &[(&str, &str)] = &[
    ("sleep", "timer"),
    ("Lock.", "lock"),
    ("Semaphore.", "lock"),
    ("Condition.", "condition"),
    ("Event.", "condition"),
    ("Queue.", "channel"),
    ("TaskGroup.", "task"),
    ("_wait", "task"),
    ("wait_for", "task"),
    ("BaseSelectorEventLoop.sock_", "socket"),
    ("BaseSubprocessTransport.", "child"),
    ("FlowControlMixin.", "stream"),
    ("StreamReader.", "stream"),
    ("to_thread", "thread"),
];

pub(super) fn wait(leaf: Option<&NamedFrame>, future: &Class) -> Wait {
    let (kind, reason) = match (future.kind, &*future.name) {
        (Kind::Task, _) => ("task", "Task"),
        (_, "_GatheringFuture") => ("task", "gather"),
        _ => ("unknown", "Future"),
    };
    let folder = |frame: &&NamedFrame| frame.file.rsplit('/').nth(1) == Some("asyncio");
    let known = leaf.filter(folder).and_then(|leaf| {
        let row = KINDS.iter().find(|row| leaf.function.starts_with(row.0))?;
        Some(Wait {
            kind: row.1,
            reason: leaf.function.clone(),
        })
    });
    known.unwrap_or_else(|| Wait {
        kind,
        reason: reason.into(),
    })
}
