//! BEAM's frames: against `current_stacktrace` in Dialyzer, and against the source of a workload.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use pilotlight_tests::machine::{IS_ARM64, conda, full_matrix, high_rate, scratch, tool};
use pilotlight_tests::workload::source;
use pilotlight_tests::{Process, Stack, Stacks, cmd, needs_root, recorder, run};
use tempfile::TempDir;

use crate::node::name;

/// Debian's 25, which is stripped, and the newest.
fn launchers() -> Vec<PathBuf> {
    let releases =
        [29, 26, 27, 28]
            .into_iter()
            .take(if full_matrix() { 4 } else { (!IS_ARM64).into() });
    let others = releases.map(|release| conda(&format!("erlang-{release}"), "erl"));
    [tool("erl")].into_iter().chain(others).collect()
}

/// It waits at its first gate.
fn start(erl: &Path, module: &str) -> (Process, TempDir) {
    let folder = scratch();
    let mut compile = cmd!(erl.with_file_name("erlc"), "-o", folder.path());
    compile.args(["probe", module].map(|name| source(&format!("beam/{name}.erl"))));
    run(compile);
    let mut command = cmd!(erl, "+sbwt", "none", "-noshell", "-s", module, "main");
    command.current_dir(folder.path());
    (Process::gated(command), folder)
}

/// From the first gate to the second, and what was printed.
fn record(mut workload: Process, options: &[&str]) -> (Stacks, String) {
    let live = recorder()
        .rate(high_rate())
        .options(options)
        .attach(&["--pid", &workload.pid()]);
    workload.release();
    workload.wait_for_line("gate 2");
    let stacks = live.interrupt().stacks;
    workload.release();
    (stacks, workload.finish().succeeded().stdout)
}

/// A function has a module and an arity.
fn beam_frames(stack: &Stack) -> Vec<&str> {
    let has_arity = |name: &str| {
        name.rsplit_once('/')
            .is_some_and(|it| it.1.parse::<u8>().is_ok())
    };
    let frames = stack.user.iter().map(String::as_str);
    frames.filter(|frame| has_arity(name(frame))).collect()
}

#[test]
fn dialyzer_has_the_stacks_that_the_machine_gives() {
    needs_root!();
    for erl in launchers() {
        let (workload, _folder) = start(&erl, "analysis");
        let (stacks, printed) = record(workload, &["--lines"]);
        let points = printed
            .lines()
            .filter_map(|it| it.strip_prefix("point ")?.split_once(' '));
        let points = HashMap::<_, _>::from_iter(points);
        let agrees = |stack: &Stack| {
            let frames = beam_frames(stack);
            let at = frames.iter().position(|it| it.starts_with("points:p"))?;
            let point = frames[at].split([':', '/']).nth(1)?;
            let theirs = Vec::from_iter(points.get(point)?.split(';'));
            // The machine keeps no more than 64, and the probe's own frame is left out.
            let ours = &frames[..at.saturating_sub(1)];
            Some(ours == theirs || (theirs.len() > 60 && ours.ends_with(&theirs)))
        };
        let judged = stacks.assert_often("a point", |it| it.stop.is_none() && agrees(it).is_some());
        let wrong = judged.filter(|stack| agrees(stack) == Some(false));
        println!(
            "{}: {:.4} of {} are complete; {} of {} at points are wrong; {:?}",
            erl.display(),
            stacks.complete_share(),
            stacks.total(),
            wrong.total(),
            judged.total(),
            stacks.stops()
        );
        assert!(wrong.total() == 0, "{wrong}\n{printed}");
        stacks.assert_complete(0.98);
    }
}

/// Of `shop.erl`: each function, and those that may call it.
const CALLERS: &[(&str, &[&str])] = &[
    ("shop:stock/1", &["shop:order/1"]),
    ("shop:total/1", &["shop:order/1", "shop:total/1"]),
    ("shop:price/1", &["shop:total/1"]),
    ("shop:tax/1", &["shop:price/1", "shop:wide/3"]),
    ("shop:label/1", &["shop:order/1"]),
    ("shop:careful/1", &["shop:order/1"]),
    ("shop:fail/1", &["shop:careful/1"]),
    ("shop:wide/3", &["shop:order/1"]),
    ("ets:lookup/2", &["shop:stock/1"]),
];

fn has_wrong_caller(stack: &Stack) -> bool {
    let frames = beam_frames(stack);
    frames.iter().any(|frame| frame.starts_with("shop:"))
        && frames.iter().enumerate().any(|(at, frame)| {
            let caller = at.checked_sub(1).map_or("", |at| frames[at]);
            let callers_of = |function| CALLERS.iter().find(|it| it.0 == function).map(|it| it.1);
            match callers_of(*frame) {
                Some(callers) => !callers.contains(&caller),
                // Those functions call no other of their module.
                None => frame.starts_with("shop:") && callers_of(caller).is_some(),
            }
        })
}

#[test]
fn short_calls_builtins_and_dirty_work_keep_their_callers() {
    needs_root!();
    for erl in launchers() {
        let (workload, _folder) = start(&erl, "shop");
        let (stacks, _) = record(workload, &[]);
        println!(
            "{}: {}, {:?}",
            erl.display(),
            stacks.total(),
            stacks.stops()
        );
        let whole = stacks.assert_complete(0.9).filter(|it| it.stop.is_none());
        whole.assert_never("a function under the wrong caller", has_wrong_caller);
        whole.assert_often("a function two calls down", |it| it.has("shop:tax/1"));
        whole.assert_often("C under a BIF", |it| {
            it.has("ets:lookup/2") && it.leaf() != "ets:lookup/2"
        });
    }
    if full_matrix() {
        elixir_reads_as_elixir();
    }
}

#[test]
fn schedulers_that_wait_are_whole_and_the_service_is_the_module() {
    needs_root!();
    let (workload, _folder) = start(&tool("erl"), "shop");
    let options = ["--mode", "wall", "-d", "500ms", "--by", "service_name"];
    let live = recorder()
        .options(&options)
        .attach(&["--pid", &workload.pid()]);
    let stacks = live.finish().stacks;
    stacks
        .assert_complete(0.99)
        .assert_often("a scheduler", |it| it.has("erts_schedule"));
    stacks.assert_never("another service", |it| {
        it.has("erts_schedule") && !it.has("[service_name shop]")
    });
}

fn elixir_reads_as_elixir() {
    let elixir = conda("elixir", "elixir");
    let mut command = Command::new(&elixir);
    let path = format!("{}:/usr/bin:/bin", elixir.parent().unwrap().display());
    command.env("PATH", path).arg(source("beam/shop.exs"));
    let (stacks, _) = record(Process::gated(command), &[]);
    let path = "Shop.Cart.total/1;Enum.-reduce/3-lists^foldl/2-0-/3;anonymous fn/2 in Shop.Cart.total/1;Shop.Cart.price/1";
    stacks.assert_complete(0.98).assert_path(path);
}
