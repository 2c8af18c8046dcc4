//! What this host supports, and what can be unwound and named in one process.

mod host;
mod process;

use profiler_model::Mode;
use profiler_unwind::runtime::STEPS;

use crate::kernel::{Filter, bpf};
use crate::pipeline::options::Options;
use crate::process::target::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Fine,
    /// Profiles will lack something.
    Limited,
    /// There will be no profiles.
    Broken,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    pub verdict: Verdict,
    pub subject: String,
    /// What was found and, unless it is fine, what to change. It may have several lines. What
    /// would mend several mappings of a process is in one finding after them, called `advice`.
    pub text: String,
}

impl Finding {
    fn new(verdict: Verdict, subject: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            verdict,
            subject: subject.into(),
            text: text.into(),
        }
    }

    fn of(subject: &str, outcome: anyhow::Result<String>) -> Self {
        match outcome {
            Ok(text) => Self::new(Verdict::Fine, subject, text),
            Err(error) => Self::new(Verdict::Broken, subject, format!("{error:#}")),
        }
    }
}

/// Examines this host and, if given, a process. It loads the eBPF programs but samples nothing.
pub fn examine(pid: Option<u32>) -> anyhow::Result<Vec<Finding>> {
    pid.map(crate::process::target::check_pid).transpose()?;
    let options = Options::new(Target::Commands, 1);
    let (mut findings, loaded) = host::examine(&options);
    if let (Some(pid), Some(loaded)) = (pid, loaded) {
        findings.extend(process::examine(pid, &loaded.prober, &options)?);
    }
    Ok(findings)
}

/// Loads the eBPF programs of every mode that the kernel has, with the steps of all runtimes at once.
pub fn examine_runtimes() -> Finding {
    let mut options = Options::new(Target::Commands, 1);
    (options.request_labels, options.wait_targets) = (true, true);
    let mut load = || {
        let kernel = bpf::kernel_types()?;
        let features = bpf::Features::probe(&kernel)?;
        options.modes = vec![Mode::Cpu];
        options
            .modes
            .extend(features.wall.is_empty().then_some(Mode::Wall));
        options.memory = features.memory.is_empty();
        let mut loaded = bpf::load(&options.for_kernel(Filter::Processes)?, &kernel)?;
        loaded.walkers.add(STEPS, || ())?;
        Ok(format!(
            "the kernel takes the steps of {}",
            STEPS.join(", ")
        ))
    };
    Finding::of("runtimes", load())
}
