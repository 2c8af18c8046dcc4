//! What it takes to get going: a recording of nothing, and the tables of a very large program.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use pilotlight_tests::machine::scratch;
use pilotlight_tests::{Recorder, cmd, real, run};

use super::perf;
use crate::meter::print_rounds;
use crate::shell::{Run, command};

const ROUNDS: usize = 9;

fn milliseconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64() * 1e3)
}

pub fn nothing(pilotlight: &Path) -> Result<()> {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let ours = milliseconds(|| {
            run(cmd!(pilotlight, "record", "-o", "-", "--", "true"));
            Ok(())
        })?;
        let theirs = milliseconds(|| {
            perf::record(&cmd!("true"), perf::DWARF, 99)?
                .script(&[])
                .map(drop)
        })?;
        rounds.push([
            ("Pilotlight (ms)", ours),
            ("perf record, then perf script (ms)", theirs),
            ("Pilotlight / perf", ours / theirs),
        ]);
    }
    print_rounds("Recording `true`", &rounds);
    Ok(())
}

pub fn tables(pilotlight: &Path, reporter: &Path) -> Result<()> {
    let sysroot = PathBuf::from(command("rustc").args(["--print", "sysroot"]).read()?.trim());
    let libraries = std::fs::read_dir(sysroot.join("lib"))?
        .flatten()
        .map(|entry| entry.path());
    let large =
        libraries.filter(|path| path.symlink_metadata().is_ok_and(|it| it.len() > 10 << 20));
    let usual = [
        "/lib/x86_64-linux-gnu/libc.so.6",
        "/usr/bin/python3",
        "/usr/sbin/nginx",
    ];
    println!("| Binary | Its unwind table |\n|---|---|");
    for path in usual.into_iter().map(PathBuf::from).chain(large) {
        let (report, name) = (
            run(cmd!(reporter, path)),
            path.file_name().unwrap_or_default().display(),
        );
        println!("| {name} | {} |", report.lines().next().unwrap_or_default());
    }
    let folder = scratch();
    let recording = Recorder::with(cmd!(pilotlight))
        .rate(99)
        .command(real::RUSTC.command(folder.path(), 8));
    let (share, peak) = (
        100.0 * recording.stacks.complete_share(),
        recording.stat("peak_memory_bytes") / 1e6,
    );
    println!(
        "\nRecording rustc: {share:.2}% of the stacks are complete, at a peak of {peak:.0} MB."
    );
    Ok(())
}
