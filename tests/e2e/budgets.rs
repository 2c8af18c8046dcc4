//! Under pressure, and among bad binaries, the agent keeps its limits and counts its losses.

use std::fs;
use std::time::Duration;

use pilotlight_tests::machine::scratch;
use pilotlight_tests::workload::{basic, install, program};
use pilotlight_tests::{Process, Recorder, cmd, needs_root, pilotlight, real, record, recorder};
use rustix::process::Signal;

const MIB: f64 = 1024.0 * 1024.0;
const SMALL_BUDGETS: &[&str] = &["--table-memory", "8MiB", "--symbol-memory", "16MiB"];

#[test]
fn a_stopped_agent_counts_what_it_lost() {
    needs_root!();
    let mut workload = Process::gated(cmd!(program("basic.c"), "2500"));
    let small = recorder().rate(1999).options(&["--buffer-size", "64KiB"]);
    let live = small.attach(&["--pid", &workload.pid()]);
    live.process.signal(Signal::STOP);
    workload.release();
    std::thread::sleep(Duration::from_secs(5));
    workload.finish().succeeded();
    live.process.signal(Signal::CONT);

    let recording = live.finish();
    let (lost, taken, stats) = (
        recording.stat("lost"),
        recording.stat("taken"),
        &recording.stats,
    );
    assert!(
        lost > 0.0 && (taken / 5000.0 - 1.0).abs() < 0.12,
        "{stats:#}"
    );
    let reasons = stats["lost_reasons"].as_object().unwrap().values();
    assert_eq!(
        reasons.filter_map(|count| count.as_f64()).sum::<f64>(),
        lost,
        "{stats:#}"
    );
    let last_line = recording
        .output
        .stderr
        .lines()
        .last()
        .unwrap()
        .replace(',', "");
    assert!(last_line.contains(&format!("{lost} lost")), "{last_line}");
}

/// Records a command and then a small program, with small budgets. The small one must not suffer,
/// and the agent may grow by the budgets and as much again for the work in hand.
#[track_caller]
fn assert_costs_only_its_own_frames(large: std::process::Command) {
    let small = basic("first").finish();
    let baseline = recorder()
        .options(SMALL_BUDGETS)
        .command(cmd!(small, "100"));
    let mut both = cmd!("sh", "-ec", r#""$@" & "$0" 500; wait $!; "$0" 200"#, small);
    both.arg(large.get_program()).args(large.get_args());
    let recording = recorder().options(SMALL_BUDGETS).command(both);
    recording
        .stacks
        .of("first")
        .assert_complete(0.99)
        .assert_path("main;outer;first_inner");
    let growth = recording.stat("peak_memory_bytes") - baseline.stat("peak_memory_bytes");
    assert!(
        growth < 2.0 * 24.0 * MIB,
        "grew by {:.0} MiB: {:#}",
        growth / MIB,
        recording.stats
    );
}

#[test]
fn half_a_million_functions_stay_within_the_budget() {
    needs_root!();
    assert_costs_only_its_own_frames(cmd!(program("huge.c")));
}

#[test]
fn the_libraries_of_rustc_stay_within_the_budget() {
    needs_root!();
    let folder = scratch();
    assert_costs_only_its_own_frames(real::RUSTC.command(folder.path(), 1));
}

#[test]
fn half_a_million_functions_are_named_by_default() {
    needs_root!();
    let stacks = record(cmd!(program("huge.c"))).stacks;
    let named = stacks
        .assert_complete(0.99)
        .filter(|stack| stack.leaf().starts_with("function_"));
    assert!(named.total() * 10 > stacks.total() * 9, "{stacks}");
}

/// The open descriptors and the resident MiB of a process.
fn footprint(process: &Process) -> (usize, f64) {
    let folder = format!("/proc/{}", process.pid());
    let pages = fs::read_to_string(format!("{folder}/statm")).unwrap();
    let resident: f64 = pages.split(' ').nth(1).unwrap().parse().unwrap();
    (
        fs::read_dir(format!("{folder}/fd")).unwrap().count(),
        resident * 4096.0 / MIB,
    )
}

#[test]
fn two_thousand_deleted_binaries_fit_in_256_descriptors() {
    needs_root!();
    let folder = scratch();
    let template = basic("run_0000").flags(&["-Wl,--build-id=none"]).finish();
    let mut churn = Process::gated(cmd!(program("churn.c"), template, folder.path()));
    let limited = Recorder::with(cmd!("prlimit", "--nofile=256:256", pilotlight()));
    let live = limited
        .options(SMALL_BUDGETS)
        .attach(&["--pid", &churn.pid()]);
    let [half, full] = ["gate 2", "gate 3"].map(|gate| {
        churn.release();
        churn.wait_for_line(gate);
        footprint(&live.process)
    });
    churn.release();
    let recording = live.finish();

    assert!(
        full.0 < 250 && full.1 - half.1 < 16.0,
        "{half:?}, then {full:?}"
    );
    assert!(
        !recording.output.stderr.contains("Too many open files"),
        "{}",
        recording.output.stderr
    );
    let named = recording
        .stacks
        .filter(|stack| stack.leaf().ends_with("_inner"));
    named.assert_never("another binary's name", |stack| {
        !stack.leaf().starts_with(&stack.process)
    });
    named.assert_often("names to the end", |stack| {
        stack.process.starts_with("run_19")
    });
}

/// The offset and size of each section that a program does not need in order to run.
fn passive_sections(elf: &[u8]) -> Vec<(usize, usize)> {
    let word = |at: usize| u64::from_le_bytes(elf[at..at + 8].try_into().unwrap()) as usize;
    let headers: Vec<_> = (0..word(0x3c) & 0xffff)
        .map(|index| word(0x28) + index * 64)
        .collect();
    let names = word(headers[word(0x3e) & 0xffff] + 24);
    let passive = headers.iter().filter(|&&header| {
        let name = &elf[names + (word(header) & 0xffff_ffff)..];
        let prefixes = [
            ".eh_frame",
            ".debug",
            ".symtab",
            ".strtab",
            ".shstrtab",
            ".note.gnu.build",
        ];
        prefixes
            .iter()
            .any(|prefix| name.starts_with(prefix.as_bytes()))
    });
    let tables = [(0x28, 8), (0x3a, 6), (headers[0], headers.len() * 64)];
    passive
        .map(|header| (word(header + 24), word(header + 32)))
        .chain(tables)
        .collect()
}

#[test]
fn malformed_binaries_cost_only_their_own_frames() {
    needs_root!();
    let folder = scratch();
    let sound = fs::read(
        basic("second")
            .flags(&["-g", "-Wl,--build-id=none"])
            .finish(),
    )
    .unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for (index, (start, size)) in passive_sections(&sound).into_iter().enumerate() {
        for damage in [1, 8, size] {
            let mut broken = sound.clone();
            for _ in 0..damage {
                broken[start + random.usize(..size)] =
                    if random.bool() { 0xff } else { random.u8(..) };
            }
            install(
                &folder.path().join(format!("broken{index}-{damage}")),
                &broken,
            );
        }
    }
    let script = r#"for broken in "$0"/*; do "$broken" 30; done; "$1" 300"#;
    let recording = record(cmd!(
        "sh",
        "-ec",
        script,
        folder.path(),
        basic("first").finish()
    ));
    recording
        .stacks
        .of("first")
        .assert_complete(0.99)
        .assert_path("main;outer;first_inner");
    recording.stacks.assert_often("the broken ones", |stack| {
        stack.process.starts_with("broken")
    });
    assert!(
        !recording.output.stderr.contains("panicked"),
        "{}",
        recording.output.stderr
    );
}
