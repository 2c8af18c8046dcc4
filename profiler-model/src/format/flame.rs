//! The call tree that the viewer draws.

use std::borrow::Cow;
use std::num::NonZeroU32;

use serde::Serialize;

use super::Options;
use super::paths::{Kind, Paths};
use crate::analysis::Ownership;
use crate::{Mode, Profile, Quality};

/// A profile as the viewer takes it, once serialized to JSON.
#[derive(Debug, Serialize)]
pub struct FlameGraph {
    mode: String,
    event: String,
    unit: String,
    /// A [`crate::Kind`] and a [`crate::Quantity`].
    kind: &'static str,
    quantity: &'static str,
    /// What a value of 1 amounts to, in `unit`; 0 if unknown.
    scale: u64,
    total: u64,
    /// The length of the profile's window; 0 if unknown.
    duration_nanos: u64,
    frames: Vec<Frame>,
    /// `[depth, frame, total]`, each node before its children.
    nodes: Vec<(usize, usize, u64)>,
    quality: Quality,
    /// The values are times whose samples nobody counted, as in folded text.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    uncounted: bool,
    notes: Vec<String>,
}

#[derive(Debug, Serialize)]
struct Frame {
    name: String,
    /// A frame type, `process` or `marker`.
    kind: Cow<'static, str>,
    /// Its function's file or module.
    #[serde(skip_serializing_if = "String::is_empty")]
    origin: String,
    /// Of a closure.
    #[serde(skip_serializing_if = "Option::is_none")]
    start_line: Option<NonZeroU32>,
    /// The user's own code.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    mine: bool,
    /// The file and line, when lines were asked for and there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<(String, u32)>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    inlined: bool,
    /// Part of an interpreter's own dispatch.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    runtime: bool,
}

impl FlameGraph {
    /// The depth, name and total value of each node, each before its children.
    pub fn nodes(&self) -> impl Iterator<Item = (usize, &str, u64)> {
        let nodes = self.nodes.iter();
        nodes.map(|&(depth, frame, total)| (depth, self.frames[frame].name.as_str(), total))
    }

    /// With the usual rules for which code is the user's own.
    pub fn new(profile: &Profile, options: Options) -> Self {
        Self::with_ownership(profile, options, &Ownership::default())
    }

    pub fn with_ownership(profile: &Profile, options: Options, ownership: &Ownership) -> Self {
        let paths = Paths::with_marks(profile, options, ownership);
        let mut nodes: Vec<(usize, usize, u64)> = Vec::new();
        // The nodes of the previous path. Paths are sorted, so each shares a prefix only with that.
        let mut open: Vec<usize> = Vec::new();
        for (path, &value) in &paths.values {
            let shared = open
                .iter()
                .zip(path)
                .take_while(|&(&node, &step)| nodes[node].1 == step)
                .count();
            open.truncate(shared);
            for (depth, &step) in path.iter().enumerate().skip(shared) {
                open.push(nodes.len());
                nodes.push((depth, step, 0));
            }
            for &node in &open {
                nodes[node].2 = nodes[node].2.saturating_add(value);
            }
        }
        let frames = paths.steps.into_iter().map(|step| Frame {
            name: step.name,
            origin: step.origin,
            start_line: NonZeroU32::new(step.start_line),
            mine: step.mine,
            source: step.source,
            inlined: step.marks.inlined,
            runtime: step.marks.runtime,
            kind: match (step.kind, step.marks.foreign) {
                (_, Some(text)) => profile.tables[text].to_owned().into(),
                (Kind::Code(language), _) => language.frame_type().into(),
                (Kind::Process, _) => "process".into(),
                (Kind::Marker, _) => "marker".into(),
            },
        });
        Self {
            mode: profile.measure.mode.to_string(),
            event: profile.measure.event.clone(),
            unit: profile.measure.unit.clone(),
            kind: profile.kind().name(),
            quantity: profile.measure.quantity().name(),
            scale: profile.measure.weight(1),
            total: profile.total(),
            duration_nanos: profile.window.duration(),
            frames: frames.collect(),
            nodes,
            // The viewer hides runtime frames and its downloads lack them.
            quality: profile.quality_without_runtime(),
            uncounted: profile.measure.mode == Mode::Wall && profile.measure.period == 0,
            notes: profile.notes.clone(),
        }
    }
}
