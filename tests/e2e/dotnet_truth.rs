//! Our .NET stacks against the runtime's own `StackTrace`.
//!
//! At each point a workload prints its backtrace, and then spins in `Probe.Here` under the thread
//! name `pN`. A sample with that name is right if it reaches the root, and the callers of
//! `Probe.Here` have the backtrace's methods, files and lines.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::process::Command;

use pilotlight_tests::dotnet::{self, SDK, assembly, dotnet, sdk_assembly};
use pilotlight_tests::machine::{IS_ARM64, full_matrix, high_rate, scratch};
use pilotlight_tests::workload::source;
use pilotlight_tests::{Process, Stack, Stacks, needs_root, recorder};

use crate::dotnet::is_unnamed;

const POINTS: &str = "500";

fn name(frame: &str) -> &str {
    frame.split(" (").next().unwrap()
}

/// The line of a frame that ends in `!` may be only the first of its method.
fn agree((ours, theirs): (&&str, &&str)) -> bool {
    ours == theirs || (theirs.ends_with('!') && name(ours) == name(theirs))
}

/// What a workload has printed.
struct Backtraces<'a> {
    by_point: HashMap<&'a str, &'a str>,
    /// Whether each name is that of a method with IL. Any other need not have a frame.
    has_body: HashMap<&'a str, bool>,
}

impl<'a> Backtraces<'a> {
    fn parse(printed: &'a str) -> Self {
        let points =
            (printed.lines()).filter_map(|line| line.strip_prefix("point ")?.split_once(' '));
        let by_point: HashMap<_, _> = points.collect();
        let names: HashSet<_> =
            (by_point.values().flat_map(|it| it.split(';')).map(name)).collect();
        let mut has_body = HashMap::new();
        for name in names {
            let bare = name.trim_start_matches('?');
            *has_body.entry(bare).or_insert(true) &= bare == name;
        }
        Self { by_point, has_body }
    }

    fn of(&self, stack: &Stack) -> Option<&'a str> {
        let (point, _) = stack
            .user
            .first()?
            .strip_prefix("[thread p")?
            .split_once(' ')?;
        self.by_point.get(point).copied()
    }

    /// Our callers of the probe, and theirs.
    fn callers<'s>(&self, stack: &'s Stack) -> [Vec<&'s str>; 2]
    where
        'a: 's,
    {
        let is_compared = |frame: &&str| {
            let name = name(frame).trim_start_matches('?');
            let is_native = name.contains("+0x") || frame.contains(".c:") || frame.contains(".c)");
            let is_method = is_unnamed(name) || (name.contains('.') && !is_native);
            self.has_body.get(name).copied().unwrap_or(is_method)
        };
        let ours = stack.user[1..].iter().map(String::as_str);
        let ours = ours.take_while(|frame| name(frame) != "Probe.Here");
        let theirs = self.of(stack).unwrap().split(';');
        [
            ours.filter(is_compared).collect(),
            theirs.filter(is_compared).collect(),
        ]
    }

    fn difference(&self, stack: &Stack) -> Option<String> {
        let [ours, theirs] = self.callers(stack);
        let same = ours
            .iter()
            .zip(&theirs)
            .take_while(|&pair| agree(pair))
            .count();
        let [ours, theirs] =
            [ours, theirs].map(|it| Vec::from_iter(it.into_iter().skip(same).take(3)));
        (!ours.is_empty() || !theirs.is_empty())
            .then(|| format!("after {same} frames:\n  ours   {ours:?}\n  theirs {theirs:?}\n"))
    }
}

/// The shares of samples that reach the root, and of managed frames that have a name.
fn shares(stacks: &Stacks) -> (f64, f64) {
    let count = |test: fn(&str) -> bool| {
        let frames = |stack: &Stack| stack.user.iter().filter(|it| test(name(it))).count() as u64;
        stacks.iter().map(|it| it.count * frames(it)).sum::<u64>() as f64
    };
    let named = count(|name| name.contains('.') && !name.contains("+0x") && !name.starts_with('['));
    (stacks.complete_share(), named / (named + count(is_unnamed)))
}

#[track_caller]
fn compare(title: &str, workload: Command) -> Stacks {
    let mut workload = Process::gated(workload);
    let live = recorder()
        .rate(high_rate())
        .options(&["--lines", "--by", "thread"])
        .attach(&["--pid", &workload.pid()]);
    workload.release();
    workload.wait_for_line("gate 2");
    let printed = workload.stdout();
    let (backtraces, all) = (Backtraces::parse(&printed), live.interrupt().stacks);

    let samples = all.filter(|stack| backtraces.of(stack).is_some());
    let complete = samples.filter(|stack| stack.stop.is_none());
    let wrong = complete.filter(|stack| backtraces.difference(stack).is_some());
    let (total, right) = (samples.total(), complete.total() - wrong.total());
    let (rooted, named) = shares(&all);
    println!(
        "{title}: {} samples, {:.2}% reach the root, {:.3}% of managed frames named; {right} of \
         {total} at points are right; {:?}",
        all.total(),
        100.0 * rooted,
        100.0 * named,
        all.stops()
    );
    let differences = BTreeSet::from_iter(wrong.iter().filter_map(|it| backtraces.difference(it)));
    assert!(
        wrong.total() == 0,
        "{title} has complete and wrong stacks, {}",
        String::from_iter(differences.into_iter().take(20))
    );
    // A process's first sample shows that .NET runs in it.
    let cut = samples.filter(|stack| stack.stop.is_some());
    assert!(
        total >= 300 && cut.total() <= 2 + total / 1000,
        "{total}: {cut}"
    );
    all.assert_complete(0.995);
    let unnamed = all.filter(|stack| stack.user.iter().any(|frame| is_unnamed(frame)));
    assert!(named >= 0.999, "{unnamed}");
    samples
}

pub fn shapes(title: &str, mut command: Command) {
    command.args(["points", POINTS]);
    let samples = compare(title, command);
    for wanted in [
        "Shop.Cart<TItem>.Line.Price<TMoney> (/tmp/workload-dotnet/Shapes.cs:21)",
        "Shop.Points.Compare (",
        "Shop.Points.Fetch<TKey> (",
        "Shop.Points.Finally (",
        "Shop.Points.Replaced (",
        "System.Collections.Generic.List<T>.Sort",
        "MadeAtRunTime",
        "Made.Proxy.Forward",
    ] {
        let has = |stack: &Stack| stack.user.iter().any(|frame| frame.starts_with(wanted));
        // There the runtime has trimmed libraries, on which no `async` method runs.
        let runs = !(IS_ARM64 && wanted.contains("Fetch"));
        assert_eq!(samples.iter().any(has), runs, "{title}: {wanted}");
    }
}

#[test]
fn every_kind_of_frame_in_every_tier() {
    needs_root!();
    for version in dotnet::versions() {
        shapes(
            &format!(".NET {version}"),
            dotnet(version, &assembly("shop")),
        );
        let mut optimised = dotnet(version, &assembly("embedded"));
        optimised.env("DOTNET_TieredCompilation", "0");
        shapes(&format!(".NET {version}, optimised at once"), optimised);
        if full_matrix() {
            let mut debug = dotnet(version, &assembly("debug"));
            debug.env("DOTNET_ReadyToRun", "0");
            shapes(&format!(".NET {version}, a debug build"), debug);
        }
    }
}

/// It is self-contained.
#[test]
fn powershell() {
    needs_root!();
    let home = scratch();
    let mut command = dotnet::powershell("shell.ps1", home.path());
    command.arg(assembly("probe")).arg(POINTS);
    let has_line = |frame: &String| frame.starts_with("Humanizer.") && frame.contains(".cs:");
    let samples = compare("PowerShell", command);
    assert!(samples.iter().any(|stack| stack.user.iter().any(has_line)));
}

#[test]
fn single_files() {
    needs_root!();
    for options in ["None", "EnableCompression"]
        .into_iter()
        .filter(|_| full_matrix())
    {
        let program = dotnet::quiet(dotnet::single_file(options));
        shapes(&format!("A single file, {options}"), program);
    }
}

#[test]
fn the_compiler_and_a_web_server() {
    needs_root!();
    if !full_matrix() {
        return;
    }
    let mut server = dotnet(SDK, &sdk_assembly("server"));
    server.arg("1500");
    compare("ASP.NET Core", server);

    let (folder, text) = (
        scratch(),
        fs::read_to_string(source("dotnet/Shapes.cs")).unwrap(),
    );
    let mut csc = dotnet(SDK, &dotnet::compiler().join("csc.dll"));
    csc.args(["-nologo", "-unsafe", "-optimize", "-target:library"]);
    csc.arg(format!("-out:{}/out.dll", folder.path().display()));
    csc.arg(format!("-analyzer:{}", sdk_assembly("analyzer").display()));
    let libraries = fs::read_dir(dotnet::libraries(SDK)).unwrap();
    let libraries = libraries.map(|entry| entry.unwrap().path().display().to_string());
    csc.args(
        libraries
            .filter(|it| it.ends_with(".dll"))
            .map(|it| format!("-r:{it}")),
    );
    for copy in 0..60 {
        let path = folder.path().join(format!("{copy}.cs"));
        fs::write(
            &path,
            text.replace("namespace Shop", &format!("namespace Shop{copy}")),
        )
        .unwrap();
        csc.arg(path);
    }
    csc.arg(source("dotnet/Probe.cs"));
    compare("The C# compiler", csc);
}
