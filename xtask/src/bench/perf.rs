//! The peer: `perf record --call-graph dwarf`, then `perf script`.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use pilotlight_tests::machine::scratch;
use pilotlight_tests::{cmd, run};
use tempfile::TempDir;

/// Frames that only the outermost end of a stack has. perf does not say why a walk ended, so it
/// gets the benefit of the doubt: any of these, anywhere in a stack, counts as the root.
const ROOTS: &[&str] = &[
    "_start",
    "_dl_start_user",
    "__libc_start_main",
    "__libc_start_call_main",
    "start_thread",
    "clone",
    "clone3",
    "runtime.goexit",
    "runtime.mstart",
    "runtime.mcall",
    "runtime.rt0_go",
];

/// Addresses from here up are the kernel's.
const KERNEL_START: u64 = 1 << 63;

pub struct Sample {
    pub process: String,
    pub has_user_stack: bool,
    pub reached_root: bool,
}

/// A `perf.data` file.
pub struct Recording {
    folder: TempDir,
    /// The CPU time of `perf record` and of the workload.
    pub cpu_seconds: f64,
}

/// The options with which `perf script` does the least that still names each frame.
pub const LEAN: &[&str] = &["--no-inline", "-F", "comm,ip,sym"];

/// The values of `--call-graph`. The second is what `-g` means.
pub const DWARF: &str = "dwarf";
pub const FRAME_POINTERS: &str = "fp";

pub fn record(workload: &Command, unwinding: &str, rate: u32) -> Result<Recording> {
    let folder = scratch();
    let mut record = cmd!(
        "perf",
        "record",
        "--quiet",
        "--no-buildid",
        "--no-buildid-cache"
    );
    record.arg("-o").arg(folder.path().join("perf.data"));
    record.args([
        "-e",
        "cpu-clock",
        "--call-graph",
        unwinding,
        "-F",
        &rate.to_string(),
        "--",
    ]);
    record.arg(workload.get_program()).args(workload.get_args());
    record.envs(
        workload
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    let (_, cpu_seconds) = timed(record)?;
    Ok(Recording {
        folder,
        cpu_seconds,
    })
}

impl Recording {
    /// Unwinds and names the samples. Returns the text and the CPU time that it took.
    pub fn script(&self, options: &[&str]) -> Result<(String, f64)> {
        let mut script = cmd!("perf", "script", "-i", self.folder.path().join("perf.data"));
        script.args(options).env_remove("DEBUGINFOD_URLS");
        timed(script)
    }

    pub fn samples(&self) -> Result<Vec<Sample>> {
        Ok(self
            .script(LEAN)?
            .0
            .split("\n\n")
            .filter_map(sample)
            .collect())
    }
}

pub fn timed(command: Command) -> Result<(String, f64)> {
    let before = children_cpu_seconds()?;
    Ok((run(command), children_cpu_seconds()? - before))
}

/// Reads a line with the thread's name, then a line `ADDRESS NAME` for each frame.
fn sample(text: &str) -> Option<Sample> {
    let mut lines = text.trim().lines();
    let process = lines.next()?.trim().to_owned();
    let user = lines.filter_map(|line| {
        let (address, name) = line.trim().split_once(' ')?;
        (u64::from_str_radix(address, 16).ok()? < KERNEL_START).then_some(name)
    });
    let user: Vec<_> = user.collect();
    let is_root = |name: &str| {
        let name = name.trim_start_matches("__GI_").trim_end_matches(".abi0");
        let name = name
            .split('@')
            .next()
            .unwrap_or(name)
            .trim_end_matches("_impl");
        ROOTS.contains(&name) || ROOTS.contains(&name.trim_start_matches('_'))
    };
    let reached_root = user.iter().any(|name| is_root(name));
    Some(Sample {
        process,
        has_user_stack: !user.is_empty(),
        reached_root,
    })
}

/// The CPU time of all the descendants that have been waited for.
fn children_cpu_seconds() -> Result<f64> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let (_, fields) = stat
        .rsplit_once(") ")
        .context("/proc/self/stat has no name")?;
    // cutime and cstime
    let ticks = fields.split(' ').skip(13).take(2).map(str::parse::<f64>);
    Ok(ticks.sum::<Result<f64, _>>()? / rustix::param::clock_ticks_per_second() as f64)
}

#[cfg(test)]
mod tests {
    use super::sample;

    #[test]
    fn a_sample_is_judged_by_its_user_frames() {
        let judge = |text| sample(text).map(|sample| (sample.has_user_stack, sample.reached_root));
        assert_eq!(
            judge("cc1 \n\t 11a0 main\n\t 27304 __libc_start_main@@GLIBC_2.34"),
            Some((true, true))
        );
        assert_eq!(
            judge("cc1 \n\t 11a0 main\n\t 0 [unknown]"),
            Some((true, false))
        );
        assert_eq!(
            judge("cc1 \n\tffffffff81000000 start_thread"),
            Some((false, false))
        );
        assert_eq!(judge("\n"), None);
    }
}
