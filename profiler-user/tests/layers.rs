//! Imports run down the layers, and never in a circle inside one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each entry at the top of `src`, and those that it may import.
const LAYERS: &[(&str, &[&str])] = &[
    ("host", &[]),
    ("binary", &["host"]),
    ("kernel", &["host"]),
    ("process", &["host", "kernel"]),
    ("runtimes", &["host", "binary", "process"]),
    ("pipeline", BELOW_THE_ROOT.split_at(5).0),
    ("export", &["host"]),
    ("capture", BELOW_THE_ROOT),
    ("doctor", BELOW_THE_ROOT),
    ("profiler", BELOW_THE_ROOT),
];
const BELOW_THE_ROOT: &[&str] = &[
    "host", "binary", "kernel", "process", "runtimes", "pipeline",
];

type Module = Vec<String>;

/// Every file's module, and its code without comments and inline tests.
fn sources(folder: &Path, module: &[String], found: &mut BTreeMap<Module, String>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let own = [module, &[name][..usize::from(!path.ends_with("mod.rs"))]].concat();
        if path.is_dir() {
            sources(&path, &own, found);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(path).unwrap();
            let lines = text.lines().take_while(|line| *line != "mod tests {");
            found.insert(
                own,
                Vec::from_iter(lines.filter(|line| !line.trim().starts_with("//"))).join("\n"),
            );
        }
    }
}

/// The paths that some code names from `crate` or `super`, as seen from the crate's root.
fn imports(module: &[String], code: &str) -> Vec<Module> {
    let is_in_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
    let mut found = Vec::new();
    for (at, _) in code
        .match_indices("crate::")
        .chain(code.match_indices("super::"))
    {
        if code[..at].ends_with(is_in_path) {
            continue;
        }
        let (start, rest) = code[at..].split_at(code[at..].find(|c| !is_in_path(c)).unwrap());
        let group = rest
            .strip_prefix('{')
            .map_or("", |rest| rest.split('}').next().unwrap());
        for member in group.split(',') {
            let mut path = module.to_vec();
            for segment in format!("{start}{}", member.trim()).split("::") {
                match segment {
                    "crate" => path.clear(),
                    "super" => drop(path.pop()),
                    "" | "self" | "seeded" => {}
                    name => path.push(name.into()),
                }
            }
            found.push(path);
        }
    }
    found
}

/// Which module imports which, both cut to this depth.
fn edges(depth: usize) -> BTreeSet<(String, String)> {
    let mut files = BTreeMap::new();
    sources(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        &[],
        &mut files,
    );
    let mut edges = BTreeSet::new();
    for (module, code) in files.iter().filter(|(module, _)| module[0] != "lib") {
        for path in imports(module, code) {
            // At the top, an item of the root is an import too. Further down, a parent's is shared.
            if let (Some(from), Some(to)) = (module.get(..depth), path.get(..depth))
                && from != to
                && (depth == 1 || files.contains_key(to))
            {
                edges.insert((from.join("::"), to.join("::")));
            }
        }
    }
    edges
}

#[test]
fn no_import_runs_upwards() {
    let edges = edges(1);
    assert!(edges.contains(&("pipeline".into(), "kernel".into())));
    let is_allowed = |(from, to): &(String, String)| {
        (LAYERS.iter()).any(|(layer, below)| layer == from && below.contains(&to.as_str()))
    };
    let wrong: Vec<_> = edges.iter().filter(|edge| !is_allowed(edge)).collect();
    assert!(wrong.is_empty(), "{wrong:?}");
}

#[test]
fn no_import_runs_in_a_circle() {
    let mut edges = edges(2);
    assert!(edges.contains(&("pipeline::sampler".into(), "pipeline::raw".into())));
    loop {
        let importers: BTreeSet<_> = edges.iter().map(|(from, _)| from.clone()).collect();
        let before = edges.len();
        edges.retain(|(_, to)| importers.contains(to));
        if edges.len() == before {
            break;
        }
    }
    assert!(edges.is_empty(), "these lead into a circle: {edges:#?}");
}
