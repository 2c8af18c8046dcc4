//! The call tree that the viewer draws.

use serde::Serialize;

use super::Options;
use super::paths::{Kind, Paths};
use crate::{Profile, Quality};

/// A profile as the viewer takes it, once serialized to JSON.
#[derive(Debug, Serialize)]
pub struct FlameGraph {
    event: String,
    unit: String,
    /// What a value of 1 amounts to, in `unit`; 0 if unknown.
    scale: u64,
    total: u64,
    frames: Vec<Frame>,
    /// `[depth, frame, total]`, each node before its children.
    nodes: Vec<(usize, usize, u64)>,
    quality: Quality,
    notes: Vec<String>,
}

#[derive(Debug, Serialize)]
struct Frame {
    name: String,
    /// A frame type, `process` or `marker`.
    kind: &'static str,
}

impl FlameGraph {
    pub fn new(profile: &Profile, options: Options) -> Self {
        let paths = Paths::new(profile, options);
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
        let frames = paths.steps.iter().map(|step| Frame {
            name: step.label(),
            kind: match step.kind {
                Kind::Code(language) => language.frame_type(),
                Kind::Process => "process",
                Kind::Marker => "marker",
            },
        });
        Self {
            event: profile.measure.event.clone(),
            unit: profile.measure.unit.clone(),
            scale: profile.measure.weight(1),
            total: profile.total(),
            frames: frames.collect(),
            nodes,
            quality: profile.quality(),
            notes: profile.notes.clone(),
        }
    }
}
