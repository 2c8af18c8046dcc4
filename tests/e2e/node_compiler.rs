//! The TypeScript compiler at work, as Pilotlight and as `node --cpu-prof` see it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use pilotlight_tests::machine::scratch;
use pilotlight_tests::workload::source;
use pilotlight_tests::{Process, Stacks, cmd, needs_root, recorder};
use serde_json::Value;

use crate::node::{is_unnamed_script, node, parts};

/// Stacks of the compiler's own functions, root first, and their counts.
struct Profile(Vec<(Vec<String>, u64)>);

impl Profile {
    /// Counts as V8 does, which charges a collection to no function, and skips the caller of a
    /// builtin that makes no frame.
    fn ours(stacks: &Stacks) -> Self {
        let collects = |frame: &String| frame.contains("Heap::CollectGarbage");
        let stacks = stacks
            .iter()
            .filter(|stack| !stack.user.iter().any(collects));
        Self::of(stacks.map(|stack| {
            let seen = match &stack.user[..] {
                [rest @ .., _, leaf] if leaf.starts_with("Builtins_") => rest,
                all => all,
            };
            let frames = seen.iter().filter_map(|frame| parts(frame));
            (
                frames.map(|(name, file, _)| (name, file)).collect(),
                stack.count,
            )
        }))
    }

    fn v8s(path: &Path) -> Self {
        let profile: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
        let (mut by_id, mut parents) = (BTreeMap::new(), BTreeMap::new());
        for node in profile["nodes"].as_array().unwrap() {
            by_id.insert(node["id"].as_u64(), &node["callFrame"]);
            for child in node["children"].as_array().into_iter().flatten() {
                parents.insert(child.as_u64(), node["id"].as_u64());
            }
        }
        Self::of(profile["samples"].as_array().unwrap().iter().map(|leaf| {
            let ids = std::iter::successors(Some(leaf.as_u64()), |id| parents.get(id).copied());
            let text = |id, key: &str| by_id[&id][key].as_str().unwrap();
            let mut frames: Vec<_> = ids
                .map(|id| (text(id, "functionName"), text(id, "url")))
                .collect();
            frames.reverse();
            (frames, 1)
        }))
    }

    fn of<'a>(stacks: impl Iterator<Item = (Vec<(&'a str, &'a str)>, u64)>) -> Self {
        let is_compiler = |file: &str| file.ends_with("tsc.js");
        let stacks =
            stacks.filter(|(frames, _)| frames.last().is_some_and(|leaf| is_compiler(leaf.1)));
        let named = stacks.map(|(frames, count)| {
            let frames = frames.into_iter().filter(|(_, file)| is_compiler(file));
            let name = |(name, _): (&str, _)| {
                if name.is_empty() { "(anonymous)" } else { name }.to_owned()
            };
            (frames.map(name).collect(), count)
        });
        Self(named.collect())
    }

    /// Each function's share of the samples that `choose` counts for it, the largest first.
    fn shares(&self, choose: impl Fn(&[String]) -> &[String]) -> Vec<(&str, f64)> {
        let total: u64 = self.0.iter().map(|(_, count)| count).sum();
        let mut shares = BTreeMap::new();
        for (frames, count) in &self.0 {
            for name in BTreeSet::from_iter(choose(frames)) {
                *shares.entry(name.as_str()).or_default() += *count as f64 / total as f64;
            }
        }
        let mut shares = Vec::from_iter(shares);
        shares.sort_by(|a: &(_, f64), b| b.1.total_cmp(&a.1));
        shares
    }
}

/// The largest difference in share among the top functions of either profile.
fn largest_gap<'a>(a: &[(&'a str, f64)], b: &[(&'a str, f64)], top: usize) -> (&'a str, f64) {
    let share =
        |all: &[(&str, f64)], name| all.iter().find(|row| row.0 == name).map_or(0., |row| row.1);
    let names = a[..top].iter().chain(&b[..top]).map(|row| row.0);
    let gaps = names.map(|name| (name, (share(a, name) - share(b, name)).abs()));
    gaps.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap()
}

fn check_compiler(version: u32) {
    // With no more than this file, the compiler parses and checks its own libraries.
    let folder = scratch();
    let (input, theirs) = (
        folder.path().join("input.ts"),
        folder.path().join("v8.json"),
    );
    fs::write(&input, "export const title: string = document.title;").unwrap();
    let compiler = node(26).with_file_name("../lib/node_modules/typescript/lib/tsc.js");
    let mut command = cmd!(node(version), "--cpu-prof", "--cpu-prof-name=v8.json");
    command.arg(source("node/compiler.js")).arg(compiler);
    command
        .args(["--noEmit", "--strict", "--target", "esnext"])
        .arg(input);
    command.current_dir(folder.path());
    let stacks = recorder()
        .options(&["--lines"])
        .follow(Process::gated(command))
        .stacks;
    stacks.assert_complete(0.98);

    let frames = |test: &dyn Fn(&str) -> bool| -> u64 {
        let count = |frames: &[String]| frames.iter().filter(|frame| test(frame)).count() as u64;
        stacks
            .iter()
            .map(|stack| count(&stack.user) * stack.count)
            .sum()
    };
    let named = frames(&|frame| frame.contains("tsc.js:"));
    let unnamed = frames(&|frame| is_unnamed_script(frame) || frame.starts_with("[anonymous]"));
    println!("{named} frames with a name and a line, {unnamed} without a name");
    assert!(
        named > 5000 && unnamed * 49 <= named,
        "{unnamed} and {named}:\n{stacks}"
    );

    let (ours, theirs) = (Profile::ours(&stacks), Profile::v8s(&theirs));
    let [own_ours, own_theirs] = [&ours, &theirs].map(|it| it.shares(|all| &all[all.len() - 1..]));
    let [all_ours, all_theirs] = [&ours, &theirs].map(|it| it.shares(|all| all));
    let own_gap = largest_gap(&own_ours, &own_theirs, 10);
    let all_gap = largest_gap(&all_ours, &all_theirs, 50);
    let report = format!(
        "{own_gap:.3?} {all_gap:.3?}\n{:.3?}\n{:.3?}",
        &own_ours[..10],
        &own_theirs[..10]
    );
    println!("{report}");
    assert!(own_gap.1 < 0.05 && all_gap.1 < 0.15, "{report}");
    let is_ours = |name| own_ours[..50].iter().any(|row| row.0 == name);
    let common = own_theirs[..10].iter().filter(|row| is_ours(row.0));
    assert!(common.count() >= 5, "{report}");
}

#[test]
fn the_oldest_version_agrees_with_its_own_profiler() {
    needs_root!();
    check_compiler(20);
}

#[test]
fn the_newest_version_agrees_with_its_own_profiler() {
    needs_root!();
    check_compiler(26);
}
