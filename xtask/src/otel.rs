//! Builds the OpenTelemetry eBPF profiler, so that it keeps to the PID namespace that it runs in.

use std::fs;

use anyhow::{Context, Result, ensure};
use pilotlight_tests::otel;

use crate::needs;
use crate::progress::watch;
use crate::shell::{Run, command};

const MODULE: &str = "go.opentelemetry.io/ebpf-profiler@v0.0.202640";

/// A file, some text in it, and what takes its place.
const CHANGES: [(&str, &str, &str); 2] = [
    // Its command line has no option to keep to its namespace.
    (
        "cli_flags.go",
        "var args controller.Config\n",
        "var args controller.Config\n_ = args.PIDNamespaceTranslationMode.UnmarshalText([]byte(\"recursive\"))\n",
    ),
    // It asks for unlimited locked memory, which may be refused and is not needed.
    (
        "rlimit/rlimit.go",
        "if err := unix.Prlimit(",
        "_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &tmpLimit)\nif err := unix.Prlimit(",
    ),
];

pub fn install() -> Result<()> {
    let program = otel::program();
    if program.is_file() {
        return Ok(());
    }
    let copy = program.with_file_name("source");
    fs::create_dir_all(&copy)?;
    let found = needs::go()
        .args(["mod", "download", "-json", MODULE])
        .read()?;
    let found: serde_json::Value = serde_json::from_str(&found)?;
    let folder = found["Dir"].as_str().context("Go gave no folder")?;
    (command("cp")
        .args(["-rT", "--no-preserve=mode", folder])
        .arg(&copy))
    .run()?;
    for (file, old, new) in CHANGES {
        let text = fs::read_to_string(copy.join(file))?;
        ensure!(text.contains(old), "{file} of {MODULE} lacks {old:?}");
        fs::write(copy.join(file), text.replace(old, new))?;
    }
    let mut go = needs::go();
    go.arg("-C")
        .arg(&copy)
        .args(["build", "-buildvcs=false", "-tags=osusergo,netgo", "-o"]);
    watch("OpenTelemetry's profiler", go.arg(&program)).map(drop)
}
