//! How far "who touched a page first" is from "who holds it now", for each allocator.
//!
//! In each program `leak` keeps 64 MiB and `scratch` keeps nothing, so the truth is known. heaptrack
//! and memray, which see every allocation, check that where they apply.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use pilotlight_tests::machine::{conda, scratch, tool};
use pilotlight_tests::workload::{Build, source};
use pilotlight_tests::{Process, cmd, run as output_of};
use rustix::process::Signal;

use crate::apt::PACKAGE_ITSELF;
use crate::needs;

const PATTERNS: [&str; 3] = ["alone", "beside", "after"];
const SIZES: [(&str, &str); 2] = [("1 KiB", "1024"), ("1 MiB", "1048576")];
const MIB: f64 = (1 << 20) as f64;

type Words = Vec<OsString>;
/// Runs a program to its end, and gives lines that hold a stack, with the bytes that it has kept.
type Peer = fn(&Words, &Path) -> Result<Vec<(String, f64)>>;

struct Subject {
    name: &'static str,
    words: Words,
    options: &'static [&'static str],
    peer: Option<(&'static str, Peer)>,
}

pub fn install() -> Result<()> {
    needs::apt(&[("heaptrack", "heaptrack"), (PACKAGE_ITSELF, "libjemalloc2")])?;
    crate::conda::install("openjdk-21")?;
    needs::venv("memray", &["memray==1.*"]).map(drop)
}

fn subjects(folder: &Path) -> Vec<Subject> {
    let file = |name: &str| source(&format!("first_touch/{name}")).into_os_string();
    let build = |name: &str| Build::of(&format!("first_touch/{name}")).named("reuse");
    let jemalloc = ["-Wl,--no-as-needed", "-l:libjemalloc.so.2"];
    output_of(cmd!(
        conda("openjdk-21", "javac"),
        "-d",
        folder,
        file("Reuse.java")
    ));
    let java = conda("openjdk-21", "java");
    // The collector is chosen by the machine's size, unless it is named.
    let java = [
        java.as_ref(),
        "-XX:+UseG1GC".as_ref(),
        "-Xmx512m".as_ref(),
        "-cp".as_ref(),
        folder,
        "Reuse".as_ref(),
    ];
    let subject = |name, words: &[OsString], peer| Subject {
        name,
        words: words.to_vec(),
        options: &["--heap", "off"],
        peer,
    };
    let heaptrack = Some(("heaptrack", heaptrack as Peer));
    let go = [build("reuse.go").finish().into()];
    vec![
        subject("glibc", &[build("reuse.c").finish().into()], heaptrack),
        subject(
            "jemalloc",
            &[build("reuse.c").flags(&jemalloc).finish().into()],
            heaptrack,
        ),
        subject(
            "Python",
            &["/usr/bin/python3".into(), file("reuse.py")],
            Some(("memray", memray)),
        ),
        subject("PHP", &[tool("php8.2").into(), file("reuse.php")], None),
        subject("V8", &[tool("node").into(), file("reuse.js")], None),
        subject("JVM", &java.map(OsString::from), None),
        subject("Go", &go, None),
        Subject {
            options: &[],
            ..subject("Go, heap profile", &go, None)
        },
    ]
}

fn folded(file: &Path) -> Result<Vec<(String, f64)>> {
    let text = fs::read_to_string(file)?;
    let line = |line: &str| {
        let (stack, bytes) = line.rsplit_once(' ')?;
        Some((stack.into(), bytes.parse().ok()?))
    };
    Ok(text.lines().filter_map(line).collect())
}

fn ours(pilotlight: &Path, options: &[&str], words: &Words) -> Result<Vec<(String, f64)>> {
    let folder = scratch();
    let file = folder.path().join("out.folded");
    let mut record = cmd!(pilotlight, "record", "--mode", "memory", "-o", file);
    record.args(options).arg("--").args(words);
    let mut process = Process::start(record);
    process.wait_for_line("done");
    // The program waits, with all its memory, until the profile has been written.
    process.signal(Signal::INT);
    process.wait_for_line("note: ");
    process.release();
    process.finish().succeeded();
    folded(&file)
}

fn to_its_end(command: Command) {
    let mut process = Process::start(command);
    process.release();
    process.finish().succeeded();
}

fn heaptrack(words: &Words, folder: &Path) -> Result<Vec<(String, f64)>> {
    let mut record = cmd!(tool("heaptrack"), "-o", folder.join("trace"));
    record.args(words);
    to_its_end(record);
    let trace = fs::read_dir(folder)?.next().context("no trace")??.path();
    let file = folder.join("out.folded");
    let print = tool("heaptrack_print");
    output_of(cmd!(
        print,
        "--flamegraph-cost-type",
        "leaked",
        "-F",
        file,
        trace
    ));
    folded(&file)
}

fn memray(words: &Words, folder: &Path) -> Result<Vec<(String, f64)>> {
    let memray = crate::shell::cache()?.join("memray/bin/memray");
    let [trace, table] = ["trace", "out.csv"].map(|name| folder.join(name));
    let mut record = cmd!(memray, "run", "--aggregate", "-o", trace);
    record.args(&words[1..]);
    to_its_end(record);
    output_of(cmd!(
        memray,
        "transform",
        "csv",
        "--leaks",
        "-o",
        table,
        trace
    ));
    // The size is the third column, and the stack the last.
    let line = |line: &str| Some((line.into(), line.split(',').nth(2)?.parse().ok()?));
    Ok(fs::read_to_string(table)?
        .lines()
        .filter_map(line)
        .collect())
}

/// The MiB under `leak`, under `scratch`, and elsewhere.
fn charged(stacks: &[(String, f64)]) -> [f64; 3] {
    let mut sums = [0.0; 3];
    for (stack, bytes) in stacks {
        let has = |name| {
            stack
                .split(|c: char| !c.is_alphanumeric())
                .any(|it| it == name)
        };
        let place = ["leak", "scratch"].into_iter().position(has);
        sums[place.unwrap_or(2)] += bytes / MIB;
    }
    sums
}

pub fn run(pilotlight: &Path) -> Result<()> {
    println!("MiB charged to leak / scratch / all else. The truth is 64 / 0");
    println!("\n| Heap, and size of objects | {} |", PATTERNS.join(" | "));
    println!("|---|---|---|---|");
    let folder = scratch();
    for subject in subjects(folder.path()) {
        for (size_name, size) in SIZES {
            let words =
                |pattern: &str| [&subject.words[..], &[pattern.into(), size.into()]].concat();
            let row = |name: String, measure: &dyn Fn(&Words) -> Result<[f64; 3]>| {
                print!("| {name} |");
                for pattern in PATTERNS {
                    let [leak, scratch, rest] = measure(&words(pattern))?;
                    print!(" {leak:.0} / {scratch:.0} / {rest:.0} |");
                }
                println!();
                anyhow::Ok(())
            };
            row(format!("{}, {size_name}", subject.name), &|words| {
                Ok(charged(&ours(pilotlight, subject.options, words)?))
            })?;
            if let Some((name, peer)) = subject.peer {
                row(format!("The same by {name}"), &|words| {
                    Ok(charged(&peer(words, scratch().path())?))
                })?;
            }
        }
    }
    Ok(())
}
