//! Ruby's frames against `caller_locations`, in RuboCop, Sinatra and Puma.

use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::ruby::{DEBIAN, builds, ruby};
use pilotlight_tests::servers::{Collector, agent, curl};
use pilotlight_tests::sites::Site;
use pilotlight_tests::workload::source;
use pilotlight_tests::{Process, Stack, Stacks, needs_root, recorder};

use crate::node::parts;
use crate::ruby::{name, ruby_frames};

/// Writes frames in the way that ours and every version's backtraces can share:
///
/// - A method in C, or one of Ruby's own, has its caller's place. What the latter calls on the way
///   back to the program is left out, except in 3.4.
/// - A `rescue` or `ensure` clause gives its line to its method.
/// - A line below 1, as templates have, is none.
/// - Before 3.4, a label has no class.
fn backtrace<'a>(
    frames: impl IntoIterator<Item = &'a str>,
    has_classes: bool,
    keeps_all: bool,
) -> Vec<String> {
    let (mut all, mut is_inside) = (Vec::<(String, &str)>::new(), false);
    for frame in frames {
        let start = frame.strip_suffix(')').and_then(|it| it.rfind(" ("));
        let (label, place) = frame.split_at(start.unwrap_or(frame.len()));
        let place = if place.ends_with(":0)") || place.contains(":-") {
            ""
        } else {
            place
        };
        let is_internal = place.starts_with(" (<internal:");
        let is_builtin = is_internal || place.is_empty();
        let caller = all.last().map_or("", |caller| caller.1);
        if label.starts_with("rescue in ") || label.starts_with("ensure in ") {
            all.last_mut().unwrap().1 = if is_builtin { caller } else { place };
        } else if !is_builtin || !is_inside || keeps_all {
            let label = match label.rfind(['#', '.']).filter(|_| !has_classes) {
                Some(joint) => {
                    let class = label[..joint].rfind(' ').map_or(0, |at| at + 1);
                    [&label[..class], &label[joint + 1..]].concat()
                }
                None => label.to_owned(),
            };
            all.push((label, if is_builtin { caller } else { place }));
        }
        is_inside = is_internal || (is_inside && is_builtin);
    }
    (all.into_iter().map(|(label, place)| label + place)).collect()
}

/// Asserts that the callers of `probe` are those that Ruby has `printed` for a sample.
#[track_caller]
fn compare<'a>(title: &str, stacks: &Stacks, printed: impl Fn(&Stack) -> Option<&'a str>) {
    let samples = stacks.filter(|stack| printed(stack).is_some());
    let whole = samples.filter(|stack| stack.stop.is_none());
    println!(
        "{title}: {} of {} samples are whole; at the probes, {} of {}; {:?}",
        stacks.filter(|stack| stack.stop.is_none()).total(),
        stacks.total(),
        whole.total(),
        samples.total(),
        stacks.stops()
    );
    for stack in whole.iter() {
        let theirs = printed(stack).unwrap();
        let has_classes = theirs.contains('#');
        // A method in C of a lone object, such as `ENV`, looks like a native frame.
        let own = ruby_frames(stack);
        let is_lone = |it: &str| {
            let is_method = |frame: &&str| name(frame).ends_with(&format!("#{it}"));
            theirs.contains(&format!(";{it} (")) && (has_classes || !own.iter().any(is_method))
        };
        let is_ruby = |it: &&str| own.contains(it) || is_lone(it);
        let callers = stack.user.iter().map(String::as_str).filter(is_ruby);
        let callers = callers.take_while(|frame| !name(frame).ends_with("#probe"));
        let keeps_all = title.contains("3.4");
        let ours = backtrace(callers, has_classes, keeps_all);
        let theirs = backtrace(theirs.split(';'), has_classes, keeps_all);
        let same = ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count();
        assert_eq!(ours[same..], theirs[same..], "{title}: {:#?}", stack.user);
    }
    assert!(samples.total() >= 200, "{title}: {stacks}");
    samples.assert_complete(0.98);
}

#[test]
fn rubocop_and_sinatra() {
    needs_root!();
    for program in ["rubocop", "sinatra"] {
        for (title, mut command) in builds() {
            command.arg(source("truth/probe.rb")).args([program, "600"]);
            let mut workload = Process::gated(command);
            let recorder = recorder().rate(999).options(&["--lines", "--by", "thread"]);
            let live = recorder.attach(&["--pid", &workload.pid()]);
            workload.release();
            let output = workload.finish().succeeded().stdout;
            let points = Vec::from_iter(output.lines().filter_map(|it| it.strip_prefix("point ")));
            let title = format!("{program} on {title}");
            compare(&title, &live.finish().stacks, |stack| {
                let (number, _) = stack
                    .user
                    .first()?
                    .strip_prefix("[thread p")?
                    .split_once(' ')?;
                Some(points[number.parse::<usize>().ok()? - 1].split_once(' ')?.1)
            });
        }
    }
}

#[test]
fn pumas_workers_and_their_service() {
    needs_root!();
    let site = Site::direct(|folder, port| {
        let mut command = ruby(DEBIAN);
        command.current_dir(folder).arg(tool("puma"));
        command.args(["--workers=2", "--threads=2:2", "--preload", "-eproduction"]);
        command.arg(format!("--bind=tcp://127.0.0.1:{port}"));
        command.arg(source("ruby/config.ru"));
        command
    });
    let (status, printed) = curl(&format!("{}/probe", site.url), &[]);
    assert_eq!(status, 200, "{printed}");
    let target = ["--pid", &site.server.pid()];
    let live = recorder().rate(999).options(&["--lines"]).attach(&target);
    site.request(&["/probe", "/items/30"], 400, &["-HConnection: close"]);
    let stacks = live.interrupt().stacks;
    compare("Puma", &stacks, |stack| {
        let mut frames = stack.user.iter().filter_map(|frame| parts(frame));
        frames.any(|it| it.0 == "Shop#probe").then_some(&*printed)
    });
    stacks.assert_complete(0.98);

    let data = scratch();
    let collector = Collector::start(data.path());
    let options = ["--mode", "cpu", "--interval", "200ms"];
    let agent = agent(&collector.grpc, &[&target[..], &options].concat());
    site.request(&["/probe"], 200, &[]);
    collector.wait_for("Shop#probe", 20);
    agent.stop();
    let others = collector.query(r#"{service_name!="puma"}"#);
    assert_eq!(others.total(), 0, "{others}");
}
