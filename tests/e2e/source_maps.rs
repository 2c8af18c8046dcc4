//! TypeScript and minified JavaScript show the files, lines and names that their author wrote.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use pilotlight_tests::machine::{node_module, scratch};
use pilotlight_tests::workload::source;
use pilotlight_tests::{Recorder, Recording, Stack, cmd, needs_root, pilotlight, run};
use tempfile::TempDir;

use crate::node::{node, parts};

/// Outermost first.
pub const CALLS: [(&str, &str); 6] = [
    ("main.ts", "checkout"),
    ("main.ts", "Order"),
    ("main.ts", "settle"),
    ("main.ts", "apply"),
    ("prices.ts", "discount"),
    ("prices.ts", "price"),
];

/// A copy of the workload, in a folder whose name has to be escaped in a URL.
struct Project(TempDir);

impl Project {
    fn new() -> Self {
        let project = Self(scratch());
        run(cmd!("cp", "-r", source("typescript"), project.path("")));
        std::os::unix::fs::symlink(node_module(""), project.path("node_modules")).unwrap();
        project
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join("my shöp").join(file)
    }

    fn build(&self, tool: &Path, options: &str) {
        let mut command = cmd!(tool, "main.ts");
        command.args(options.split(' ')).current_dir(self.path(""));
        run(command);
    }

    fn tsc(&self, options: &str) {
        let common = "--noCheck --module commonjs --target es2022 --outDir dist";
        self.build(&node_module(".bin/tsc"), &format!("{common} {options}"));
    }

    fn esbuild(&self, options: &str) {
        let common = "--bundle --minify --platform=node --log-level=warning";
        self.build(&node_module(".bin/esbuild"), &format!("{common} {options}"));
    }

    fn record(&self, version: u32, arguments: &[&str]) -> Recording {
        let mut command = Command::new(node(version));
        command.args(arguments).env("TSX_DISABLE_CACHE", "1");
        let mut pilotlight = cmd!(pilotlight());
        pilotlight.current_dir(self.path(""));
        Recorder::with(pilotlight)
            .options(&["--lines"])
            .command(command)
    }

    #[track_caller]
    fn assert_original(&self, version: u32, arguments: &[&str]) {
        let expected = CALLS.map(|(file, function)| {
            let (path, comment) = (self.path(file), format!("// {function}"));
            let text = fs::read_to_string(&path).unwrap();
            let line = text
                .lines()
                .position(|line| line.ends_with(&comment))
                .unwrap()
                + 1;
            format!("{function} ({}:{line})", path.display())
        });
        let Recording { stacks, output, .. } = self.record(version, arguments);
        let is_in_price = |stack: &Stack| stack.leaf().starts_with("price (");
        let hot = stacks.assert_often("price", is_in_price);
        let wrong = hot.filter(|stack| !stack.user.ends_with(&expected));
        assert!(
            wrong.total() * 10 <= hot.total(),
            "Node.js {version}, of {}:\n{wrong}",
            hot.total()
        );
        assert!(!output.stderr.contains("source map"), "{}", output.stderr);
    }

    /// Asserts that `price` is at its line in the compiled file, and that a note says why.
    #[track_caller]
    fn assert_compiled(&self, why: &str) {
        let path = self.path("dist/prices.js");
        let text = fs::read_to_string(&path).unwrap();
        let line = text
            .lines()
            .position(|line| line.ends_with("// price"))
            .unwrap()
            + 1;
        let Recording { stacks, output, .. } = self.record(22, &["dist/main.js"]);
        let frame = format!("price ({}:{line})", path.display());
        stacks.assert_often(&frame, |stack| stack.leaf() == frame);
        stacks.assert_never("the original", |stack| {
            stack.user.iter().any(|frame| frame.contains("prices.ts"))
        });
        let note = format!("prices.js has no usable source map: {why}");
        assert!(output.stderr.contains(&note), "{}", output.stderr);
    }
}

#[test]
fn tsx() {
    needs_root!();
    let project = Project::new();
    project.assert_original(20, &["--import", "tsx", "main.ts"]);
    fs::write(project.path("package.json"), r#"{"type": "module"}"#).unwrap();
    project.assert_original(24, &["--import", "tsx", "main.ts"]);
}

#[test]
fn ts_node() {
    needs_root!();
    let project = Project::new();
    let options = r#"{"compilerOptions": {"module": "commonjs", "target": "es2022"}}"#;
    fs::write(project.path("tsconfig.json"), options).unwrap();
    project.assert_original(22, &["-r", "ts-node/register/transpile-only", "main.ts"]);
}

#[test]
fn tsc() {
    needs_root!();
    for (version, option) in [(22, "--sourceMap"), (26, "--inlineSourceMap")] {
        let project = Project::new();
        project.tsc(option);
        project.assert_original(version, &["dist/main.js"]);
    }
}

#[test]
fn minified_bundles() {
    needs_root!();
    for (version, options, file) in [
        (20, "--sourcemap", "dist/out.js"),
        (22, "--sourcemap=inline --format=esm", "dist/out.mjs"),
        (24, "--sourcemap --keep-names", "dist/out.js"),
        (26, "--sourcemap=external", "dist/out.js"),
    ] {
        let project = Project::new();
        project.esbuild(&format!("{options} --outfile={file}"));
        project.assert_original(version, &[file]);
    }
}

#[test]
fn a_bundle_that_a_loader_wraps_in_a_function() {
    needs_root!();
    let project = Project::new();
    project.esbuild("--sourcemap --outfile=dist/out.js");
    let loader = r#"require("module").wrapper[0] += " "; require("./dist/out.js")"#;
    project.assert_original(22, &["-e", loader]);
}

#[test]
fn a_missing_or_damaged_map_leaves_the_compiled_file_and_a_note() {
    needs_root!();
    let project = Project::new();
    project.tsc("--sourceMap");
    let map = project.path("dist/prices.js.map");
    fs::write(&map, &fs::read(&map).unwrap()[..100]).unwrap();
    project.assert_compiled("it is damaged");
    fs::remove_file(map).unwrap();
    project.assert_compiled("its file is missing");
}

#[test]
fn a_file_that_was_compiled_without_a_map_has_no_lines() {
    needs_root!();
    let Recording { stacks, output, .. } =
        Project::new().record(22, &["-r", "./unmapped.js", "main.ts"]);
    stacks.assert_often("price", |stack| stack.leaf().starts_with("price"));
    stacks.assert_never("a compiled line", |stack| {
        let mut places = stack.user.iter().filter_map(|frame| parts(frame));
        places.any(|(_, file, line)| file.ends_with(".ts") && line != 0)
    });
    assert!(
        output.stderr.contains("prices.ts has no usable source map"),
        "{}",
        output.stderr
    );
}

#[test]
fn stripped_types_keep_their_lines() {
    needs_root!();
    let project = Project::new();
    let text = fs::read_to_string(project.path("main.ts")).unwrap();
    let text = text
        .replace("./prices", "./prices.ts")
        .replace("enum Size", "const Size =");
    let text = text
        .replace("Small =", "Small:")
        .replace("Modulus =", "Modulus:");
    fs::write(project.path("main.ts"), text).unwrap();
    project.assert_original(24, &["main.ts"]);
    project.assert_original(26, &["main.ts"]);
}
