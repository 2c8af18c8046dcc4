//! Tries each thing that the agent needs from the host.

use super::{Finding, Verdict};
use crate::bpf::{self, Loaded};
use crate::perf::Cpus;
use crate::target::Filter;
use crate::{Options, host};

/// The findings, and the programs if they could be loaded.
pub(super) fn examine(options: &Options) -> (Vec<Finding>, Option<Loaded>) {
    let mut findings = vec![
        Finding::of(
            "kernel",
            host::kernel::check(false).map(|()| host::kernel::release()),
        ),
        Finding::of(
            "privileges",
            host::privileges::check().map(|()| "enough to profile".into()),
        ),
        Finding::of(
            "BTF",
            bpf::offsets().map(|_| "has every struct that is needed".into()),
        ),
        Finding::of(
            "/proc",
            host::check_proc().map(|()| "is this PID namespace's".into()),
        ),
    ];
    if findings
        .iter()
        .any(|finding| finding.verdict == Verdict::Broken)
    {
        return (findings, None);
    }
    let (loaded, outcome) = match bpf::load(options, Filter::Processes) {
        Ok(loaded) => (
            Some(loaded),
            Ok("the programs load, and read this kernel correctly".into()),
        ),
        Err(error) => (None, Err(error)),
    };
    findings.push(Finding::of("eBPF", outcome));
    let events = Cpus::open(options.event_buffer_bytes(), 1).and_then(|_| host::cpus::online());
    findings.push(Finding::of(
        "perf events",
        events.map(|cpus| format!("open on {} CPUs", cpus.len())),
    ));
    findings.extend([kernel_symbols(), cgroups()]);
    (findings, loaded)
}

fn kernel_symbols() -> Finding {
    use std::io::BufRead;
    let lines =
        std::fs::File::open("/proc/kallsyms").map(|file| std::io::BufReader::new(file).lines());
    let code = lines
        .into_iter()
        .flatten()
        .map_while(Result::ok)
        .find(|line| line.contains(" T "));
    match code.is_some_and(|line| !line.starts_with("0000000000000000")) {
        true => Finding::new(Verdict::Fine, "kernel symbols", "readable"),
        false => Finding::new(
            Verdict::Limited,
            "kernel symbols",
            "hidden, so kernel frames have no names: set kernel.kptr_restrict to 1 or less, and \
             grant CAP_SYSLOG",
        ),
    }
}

fn cgroups() -> Finding {
    let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let mount = mounts
        .lines()
        .find_map(|line| match Vec::from_iter(line.split(' '))[..] {
            [_, folder, "cgroup2", ..] => Some(folder),
            _ => None,
        });
    match mount {
        Some(folder) => Finding::new(Verdict::Fine, "cgroups", format!("v2 at {folder}")),
        None => Finding::new(
            Verdict::Limited,
            "cgroups",
            "--cgroup needs cgroup v2: mount a cgroup2 filesystem",
        ),
    }
}
