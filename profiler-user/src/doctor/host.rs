//! Tries each thing that the agent needs from the host.

use super::{Finding, Verdict};
use crate::host;
use crate::kernel::Filter;
use crate::kernel::bpf::{self, Features, Loaded};
use crate::kernel::perf::Cpus;
use crate::kernel::perf::Event;
use crate::pipeline::options::Options;

/// The findings, and the programs if they could be loaded.
pub(super) fn examine(options: &Options) -> (Vec<Finding>, Option<Loaded>) {
    let probed = bpf::kernel_types().and_then(|kernel| Ok((Features::probe(&kernel)?, kernel)));
    let safety = (probed.as_ref()).map_or(Ok(()), |(_, kernel)| bpf::check_for_deadlock(kernel));
    let mut findings = vec![
        Finding::of("kernel", safety.map(|()| host::kernel::release())),
        Finding::of(
            "privileges",
            host::privileges::check().map(|()| "enough to profile".into()),
        ),
    ];
    let mut kernel = None;
    match probed {
        Ok((features, types)) => {
            let types_are_there =
                Finding::new(Verdict::Fine, "BTF", "has every struct that is needed");
            findings.extend([types_are_there, modes(&features)]);
            kernel = Some(types);
        }
        Err(error) => findings.push(Finding::of("BTF", Err(error))),
    }
    findings.push(Finding::of(
        "/proc",
        host::check_proc().map(|()| "is this PID namespace's".into()),
    ));
    let is_broken = findings.iter().any(|it| it.verdict == Verdict::Broken);
    let Some(kernel) = kernel.filter(|_| !is_broken) else {
        return (findings, None);
    };
    let settings = || options.for_kernel(Filter::Processes);
    let (loaded, outcome) = match settings().and_then(|settings| bpf::load(&settings, &kernel)) {
        Ok(loaded) => (
            Some(loaded),
            Ok("the programs load, and read this kernel correctly".into()),
        ),
        Err(error) => (None, Err(error)),
    };
    findings.push(Finding::of("eBPF", outcome));
    let events = settings()
        .and_then(|settings| Cpus::open(&settings))
        .and_then(|_| host::cpus::online());
    findings.push(Finding::of(
        "perf events",
        events.map(|cpus| format!("open on {} CPUs", cpus.len())),
    ));
    findings.extend([
        kernel_symbols(),
        cgroups(),
        hypervisor(),
        counters(),
        steal_time(),
    ]);
    (findings, loaded)
}

fn modes(features: &Features) -> Finding {
    let all = [
        ("wall or tasks", &features.wall),
        ("memory", &features.memory),
    ];
    let lacking = all.iter().filter(|(_, lacks)| !lacks.is_empty());
    let lacking = Vec::from_iter(lacking.map(|(mode, lacks)| format!("no {mode} mode: {lacks}")));
    match lacking.is_empty() {
        true => Finding::new(Verdict::Fine, "modes", "cpu, wall, tasks and memory"),
        false => Finding::new(Verdict::Limited, "modes", lacking.join("; ")),
    }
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

fn hypervisor() -> Finding {
    let name =
        host::machine::hypervisor().unwrap_or_else(|| "none: this is a physical machine".into());
    Finding::new(Verdict::Fine, "hypervisor", name)
}

fn counters() -> Finding {
    let (present, absent): (Vec<_>, Vec<_>) =
        Event::ALL.iter().partition(|event| event.is_available());
    let names =
        |events: Vec<&Event>| Vec::from_iter(events.iter().map(|event| event.name())).join(", ");
    let text = match absent.is_empty() {
        true => format!("present; events: {}", names(present)),
        false => format!(
            "no counters for {}. CPU and wall time do not need them; events: {}",
            names(absent),
            names(present)
        ),
    };
    Finding::new(Verdict::Fine, "PMU", text)
}

fn steal_time() -> Finding {
    const NOTICEABLE: f64 = 0.05;
    let share = host::machine::steal_share().unwrap_or(0.0);
    let text = format!("{:.1}% of busy time since boot", share * 100.0);
    match share < NOTICEABLE {
        true => Finding::new(Verdict::Fine, "steal time", text),
        false => Finding::new(
            Verdict::Limited,
            "steal time",
            text + ": the hypervisor often takes the CPUs away, and that time shows as running. Move to a less crowded host",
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
