//! Attribute keys on the wire, and how they map to the model's labels.

use std::borrow::Cow;

use profiler_model::label;

pub const BUILD_ID: &str = "process.executable.build_id.gnu";
pub const FRAME_TYPE: &str = "profile.frame.type";
/// The type of a last frame that stands for the rest of a stack, which its sender could not walk.
pub const ABORT_MARKER: &str = "abort-marker";
/// On a location: it is one of an interpreter's own dispatch frames.
pub const RUNTIME_INTERNAL: &str = "pilotlight.frame.runtime_internal";
/// On a sample: its stack reached the depth limit.
pub const TRUNCATED: &str = "pilotlight.stack.truncated";
/// On a sample: why its stack stops short of the root.
pub const INCOMPLETE: &str = "pilotlight.stack.incomplete";
/// On a sum: the observations behind it, where its value does not tell.
pub const COUNT: &str = "pilotlight.sample.count";
/// On a profile, followed by a reason: the samples lost for that reason.
pub const LOST: &str = "pilotlight.lost.";
/// On a profile: an array of notes.
pub const NOTES: &str = "pilotlight.notes";
/// On a wall-clock profile: its event, unless that is the usual one.
pub const EVENT: &str = "pilotlight.event";
/// On a profile: `sum`, `level` or `cumulative`, unless that is the usual kind of its event.
pub const KIND: &str = "pilotlight.kind";

const DOTTED: &[(&str, &str)] = &[
    (label::SERVICE_NAME, "service.name"),
    (label::SERVICE_VERSION, "service.version"),
    (label::STAGE, "deployment.environment.name"),
    (label::HOST, "host.name"),
    (label::CONTAINER_ID, "container.id"),
    (label::PROCESS_PID, "process.pid"),
    (label::PROCESS_NAME, "process.name"),
    (label::PROCESS_EXECUTABLE_NAME, "process.executable.name"),
    (label::THREAD_NAME, "thread.name"),
    (label::THREAD_ID, "thread.id"),
    (label::CPU, "cpu.logical_number"),
];

/// The key of a label. [`label::normalize`] is the reverse.
pub fn for_label(name: &str) -> Cow<'_, str> {
    match DOTTED.iter().find(|entry| entry.0 == name) {
        Some(entry) => entry.1.into(),
        None if name.starts_with("k8s_") => name.replace('_', ".").into(),
        None => name.into(),
    }
}

/// Labels, each with what else senders call it, the best first.
pub type Aliases = &'static [(&'static str, &'static [&'static str])];

/// The semantic conventions renamed this attribute.
pub const OTLP_ALIASES: Aliases = &[(label::STAGE, &["deployment.environment"])];
/// Pyroscope's SDKs leave the names of tags to their users.
pub const PYROSCOPE_ALIASES: Aliases = &[
    (label::SERVICE_VERSION, &["version"]),
    (
        label::STAGE,
        &[
            "deployment.environment",
            "deployment_environment",
            "environment",
            "env",
        ],
    ),
];

/// Adds each label that is missing, but is there under another name. That one stays too.
pub fn add_aliased<'a, K, V>(labels: &mut Vec<(K, V)>, aliases: Aliases)
where
    K: AsRef<str> + From<&'a str>,
    V: AsRef<str> + Clone,
{
    for &(name, others) in aliases {
        let set = || {
            labels
                .iter()
                .filter(|(_, value)| !value.as_ref().is_empty())
        };
        let found =
            (others.iter()).find_map(|&other| set().rfind(|(key, _)| key.as_ref() == other));
        if let Some((_, value)) = found
            && !set().any(|(key, _)| label::normalize(key.as_ref()) == name)
            && labels.len() < crate::MAX_ATTRIBUTES
        {
            labels.push((K::from(name), value.clone()));
        }
    }
}

/// The value of a label as an integer, if the conventions type it so and nothing is lost by it.
pub fn integer_label(name: &str, value: &str) -> Option<i64> {
    let typed = [label::PROCESS_PID, label::THREAD_ID, label::CPU].contains(&name);
    value
        .parse()
        .ok()
        .filter(|number: &i64| typed && number.to_string() == value)
}
