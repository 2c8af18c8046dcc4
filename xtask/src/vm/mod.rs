//! `cargo xtask vm`: the kernel tests again, on older kernels in QEMU.

mod image;
mod kernel;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, Result, ensure};
use pilotlight_tests::machine::GUEST_MARK;

use crate::shell::command;
use crate::{conda, needs, test};
use image::Image;
pub use kernel::{can_fetch as can_fetch_kernels, fetch_all as fetch_kernels};

/// The tests that a guest runs, as filters. Their workloads are listed in [`image`].
const TESTS: &[&str] = &[
    "guest::",
    "containers::a_file_in_a_crun",
    "go_heap::the_last_heap",
    "memory::pages_follow",
    "requests::the_headers_labels",
    "runtimes::step_of_",
    "selection::a_cgroup",
    "unwinding::c_at_depth_500",
    "unwinding::kernel_frames",
    "waits::each_way_to_wait",
    "wall::threads_that_never_wake",
];

/// These run on the host's kernel too, so `cargo xtask test` takes them to a guest only with `--full`.
const MORE_TESTS: &[&str] = &[
    "containers::a_file_on_an_overlay",
    "containers::an_agent_in_a_pid_namespace",
    "fibers::a_stack_ends",
    "huge_pages::a_program",
    "memory::pages_may",
    "processes::a_fork_without_exec",
    "selection::a_pid_brings",
    "unwinding::a_32_bit",
    "unwinding::frame_pointers",
    "unwinding::through_a_signal",
    "unwinding::through_the_vdso",
];

/// The line with which `init.sh` reports that its script succeeded.
const SUCCESS: &str = "guest status: 0";

#[derive(clap::Args, Default)]
pub struct Options {
    /// Boot only this kernel
    #[arg(long, value_parser = kernel::SERIES.iter().map(|(series, _)| *series).collect::<Vec<_>>())]
    kernel: Option<String>,
    /// Run this shell script in the guest, in place of the tests
    #[arg(long, conflicts_with = "filters")]
    script: Option<String>,
    /// Run the tests whose names contain one of these, in place of the usual set
    filters: Vec<String>,
}

impl Options {
    /// Without [`MORE_TESTS`], unless it is `full`.
    pub fn of_stage(full: bool) -> Self {
        let filters = if full { &[] } else { TESTS };
        Self {
            filters: filters.iter().map(ToString::to_string).collect(),
            ..Self::default()
        }
    }
}

pub fn run(options: Options) -> Result<()> {
    needs::apt(needs::VM)?;
    conda::install("node-20")?;
    let built = test::build_end_to_end()?;
    run_with(
        &options,
        built.executable("pilotlight")?,
        built.executable("e2e")?,
    )
}

/// Runs the given binaries on each kernel. A guest keeps about one CPU busy, so all run at once.
pub fn run_with(options: &Options, pilotlight: &Path, tests: &Path) -> Result<()> {
    let filters = match options.filters.as_slice() {
        [] => [TESTS, MORE_TESTS].concat().join(" "),
        filters => filters.join(" "),
    };
    let script = options.script.clone().unwrap_or(format!(
        "e2e --list {filters} | grep -q ': test' || {{ echo no test matches; exit 1; }}\n\
         e2e --include-ignored --test-threads 1 --nocapture --color never {filters}"
    ));
    let mut accelerator = None;
    let mut guests = Vec::new();
    for (series, _) in kernel::SERIES {
        if options.kernel.as_ref().is_some_and(|only| only != series) {
            continue;
        }
        let kernel = kernel::fetch(series)?;
        let accelerator = *accelerator.get_or_insert_with(|| best_accelerator(&kernel));
        println!("Linux {series}, with {accelerator}");
        let image = Image::new(&script)?;
        image.add_tests(pilotlight, tests, &kernel)?;
        let qemu = qemu(&kernel, &image.pack()?, accelerator, 1200);
        guests.push((*series, qemu, image));
    }
    let failed = thread::scope(|scope| {
        let boot = |(series, qemu, image): (&'static str, Command, Image)| {
            scope.spawn(move || {
                let _in_use = image;
                let passed = succeeds(qemu, |line| println!("{series:>4}: {line}"));
                passed.map(|passed| (!passed).then_some(series))
            })
        };
        let running: Vec<_> = guests.into_iter().map(boot).collect();
        let ended = running
            .into_iter()
            .map(|guest| guest.join().expect("a guest's thread panicked"));
        ended
            .filter_map(Result::transpose)
            .collect::<Result<Vec<_>>>()
    })?;
    ensure!(
        failed.is_empty(),
        "failed on Linux {}",
        failed.join(" and ")
    );
    Ok(())
}

/// KVM if a guest boots with it. Inside another virtual machine, `/dev/kvm` may open and not work.
fn best_accelerator(kernel: &Path) -> &'static str {
    let trial = || -> Result<bool> {
        std::fs::File::options().write(true).open("/dev/kvm")?;
        let image = Image::new("true")?;
        let mut qemu = qemu(kernel, &image.pack()?, "kvm", 6);
        qemu.stderr(Stdio::null());
        succeeds(qemu, |_| {})
    };
    if trial().unwrap_or(false) {
        "kvm"
    } else {
        // With a thread for each CPU, one can go on running the `int3` that the kernel puts at a
        // tracepoint while it patches it. The guest then ends with "Oops: int3".
        "tcg,thread=single"
    }
}

fn qemu(kernel: &Path, initramfs: &Path, accelerator: &str, seconds: u32) -> Command {
    let mut qemu = command("timeout");
    qemu.args([
        "--foreground",
        "--signal=KILL",
        &seconds.to_string(),
        "qemu-system-x86_64",
    ])
    .args([
        "-accel",
        accelerator,
        "-smp",
        "4",
        "-m",
        "2G",
        "-nic",
        "none",
    ])
    .args([
        "-nodefaults",
        "-display",
        "none",
        "-serial",
        "stdio",
        "-no-reboot",
    ])
    .arg("-kernel")
    .arg(kernel.join("vmlinuz"))
    .arg("-initrd")
    .arg(initramfs)
    .arg("-append")
    .arg(format!(
        "console=ttyS0 quiet panic=-1 oops=panic mitigations=off {GUEST_MARK}"
    ));
    qemu
}

/// Boots a guest, shows each line of its console, and tells whether its script succeeded.
fn succeeds(mut qemu: Command, show: impl Fn(&str)) -> Result<bool> {
    let mut child = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let console = BufReader::new(child.stdout.take().context("QEMU has no console")?);
    let mut succeeded = false;
    for line in console.split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        succeeded |= line.trim_end() == SUCCESS;
        show(line.trim_end());
    }
    Ok(child.wait()?.success() && succeeded)
}
