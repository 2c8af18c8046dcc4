//! V8's `.cpuprofile`: a call tree, and the node of each sample.
//!
//! V8 samples its thread by elapsed time, whether it runs or not, so this is wall time.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::Stacks;
use crate::format::reader::check_depth;
use crate::{LabelsId, Language, Measure, Profile, Room};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct File {
    nodes: Vec<Node>,
    /// In microseconds, as all its times are.
    start_time: f64,
    end_time: f64,
    samples: Vec<u64>,
    /// Of each sample, since the one before.
    time_deltas: Vec<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    id: u64,
    call_frame: CallFrame,
    #[serde(default)]
    children: Vec<u64>,
    parent: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CallFrame {
    function_name: String,
    #[serde(default)]
    url: String,
    /// Where the function starts, from 0.
    line_number: Option<i64>,
}

pub(super) fn read(file: File, room: &Room) -> Result<Vec<Profile>, String> {
    if file.samples.len() != file.time_deltas.len() {
        return Err("the file's samples and timeDeltas differ in number".into());
    }
    let nodes = FxHashMap::from_iter(file.nodes.iter().map(|node| (node.id, node)));
    let mut parents = FxHashMap::default();
    for node in &file.nodes {
        parents.extend(node.children.iter().map(|&child| (child, node.id)));
        parents.extend(node.parent.map(|parent| (node.id, parent)));
    }
    let node = |id| {
        nodes
            .get(&id)
            .ok_or(format!("node {id} is not in the file"))
    };
    let nanos = |micros: f64| (micros * 1e3).round() as u64;
    // A delta may be negative, so the samples are put in order.
    let times = file.time_deltas.iter().scan(0.0, |time, delta| {
        *time += delta;
        Some(nanos(*time))
    });
    let mut samples = Vec::from_iter(times.zip(file.samples));
    samples.sort_by_key(|it| it.0);

    let last = samples.last().map_or(0, |it| it.0);
    let period = last / samples.len().max(1) as u64;
    let mut profile = Profile::new(Measure::wall_clock(period));
    profile.window.end = nanos(file.end_time - file.start_time).max(last.saturating_add(1));
    let (mut stacks, mut idle) = (Stacks::new(room), 0_u64);
    let (mut known, mut locations) = (FxHashMap::default(), FxHashMap::default());
    for (position, &(time, leaf)) in samples.iter().enumerate() {
        // It stands for the time until the next.
        let length = samples.get(position + 1).map_or(period, |it| it.0 - time);
        if node(leaf)?.call_frame.function_name == "(idle)" {
            idle = idle.saturating_add(length);
            continue;
        }
        if let Entry::Vacant(entry) = known.entry(leaf) {
            let mut path = Vec::new();
            for id in std::iter::successors(Some(leaf), |id| parents.get(id).copied()) {
                let frame = &node(id)?.call_frame;
                let name = match &*frame.function_name {
                    "(root)" if !parents.contains_key(&id) => break,
                    "" => "(anonymous)",
                    name => name,
                };
                if let Entry::Vacant(entry) = locations.entry(id) {
                    let file = frame.url.strip_prefix("file://").unwrap_or(&frame.url);
                    let start = frame.line_number.and_then(|it| u32::try_from(it).ok());
                    let lines = [start.map_or(0, |it| it.saturating_add(1)), 0];
                    entry.insert(stacks.location((name, file), lines, Language::JavaScript)?);
                }
                path.push(locations[&id]);
                check_depth(path.len())?;
            }
            entry.insert(stacks.stack(path)?);
        }
        if length > 0 {
            let none = LabelsId::EMPTY;
            profile.add_sample(known[&leaf], none, none, Some(time), length);
        }
    }
    profile.tables = stacks.tables;
    if idle > 0 {
        let idle = Measure::show(idle, Measure::NANOSECONDS);
        profile.add_note(&format!(
            "The thread was idle for {idle}, which is left out."
        ));
    }
    Ok(vec![profile])
}
