//! `cargo xtask vm`: the kernel tests again in QEMU, on older kernels and on arm64.

mod debian;
mod dotnet;
mod image;
mod kernel;
mod qemu;
mod tests;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use anyhow::{Result, ensure};

use self::debian::System;
pub use self::debian::{Release, mmdebstrap};
use self::image::Image;
pub use self::kernel::{can_fetch as can_fetch_kernels, fetch_all as fetch_kernels};
use crate::arch::Arch;
use crate::shell::{self, Artifacts, Run, command};
use crate::{conda, needs, test};

/// How long a guest may take for the short set of tests, and for any other.
const SECONDS: [u32; 2] = [1200, 7200];
const OUTPUT_BYTES: u64 = 256 << 20;

#[derive(clap::Args, Default)]
pub struct Options {
    /// The guests' architecture
    #[arg(long, value_enum, default_value_t)]
    pub arch: Arch,
    /// The release whose programs an arm64 guest has
    #[arg(long, value_enum, default_value_t)]
    pub debian: Release,
    /// Boot only this kernel
    #[arg(long, value_parser = kernel::SERIES)]
    pub kernel: Option<String>,
    /// Give each guest this many CPUs [default: 4 on x86-64, 2 on arm64]
    #[arg(long, value_name = "N")]
    pub cpus: Option<u8>,
    /// Run this shell script in the guest, in place of the tests
    #[arg(long, conflicts_with = "filters")]
    pub script: Option<String>,
    /// Copy what an arm64 guest leaves in /out into this folder
    #[arg(long, value_name = "DIR", requires = "kernel")]
    pub out: Option<PathBuf>,
    /// Let an interrupt come at any instruction, and not only after a jump. It is ten times slower
    #[arg(long)]
    pub every_instruction: bool,
    /// Run the short set of tests that `cargo xtask test` runs without --full
    #[arg(long, conflicts_with_all = ["filters", "script"])]
    pub short: bool,
    /// Run the tests whose names contain one of these, in place of the usual set
    pub filters: Vec<String>,
}

pub fn run(options: Options) -> Result<()> {
    let built = match options.arch {
        Arch::X86_64 => {
            needs::apt(needs::VM)?;
            conda::install("node-20")?;
            test::build_end_to_end()?
        }
        Arch::Arm64 => {
            prepare_arm64(options.debian, !options.short)?;
            build_for_arm64()?
        }
    };
    run_with(&options, built.executable("pilotlight")?, &built)
}

/// Fetches all that the arm64 guests need.
pub fn prepare_arm64(release: Release, full: bool) -> Result<()> {
    needs::apt(needs::ARM64_VM)?;
    needs::go_compiler()?;
    fetch_kernels(Arch::Arm64)?;
    System::fetch(release, full).map(drop)
}

/// Builds `pilotlight`, `e2e`, and the programs that make and replay captures.
pub fn build_for_arm64() -> Result<Artifacts> {
    Arch::Arm64.prepare()?;
    let packages = "--package pilotlight --package pilotlight-tests --package profiler-user";
    let targets = "--bins --example capture --test e2e --test replay --test aarch64";
    let mut cargo = Arch::Arm64.cargo(&["build", "--locked"]);
    shell::build_with(
        "arm64 build",
        cargo.args(packages.split(' ').chain(targets.split(' '))),
    )
}

/// Runs the given binaries on each kernel.
pub fn run_with(options: &Options, pilotlight: &Path, built: &Artifacts) -> Result<()> {
    let arch = options.arch;
    let system = (arch == Arch::Arm64)
        .then(|| System::fetch(options.debian, false))
        .transpose()?;
    let output = tempfile::NamedTempFile::new()?;
    output.as_file().set_len(OUTPUT_BYTES)?;
    let mut accelerator = None;
    let mut guests = Vec::new();
    for (turn, series) in kernel::SERIES.into_iter().enumerate() {
        if options.kernel.as_ref().is_some_and(|only| only != series) {
            continue;
        }
        let filters = match options.filters.as_slice() {
            [] => tests::of(arch, options.debian, !options.short, turn).join(" "),
            filters => filters.join(" "),
        };
        let script = options.script.clone().unwrap_or(format!(
            "e2e --list {filters} | grep -q ': test' || {{ echo no test matches; exit 1; }}\n\
         e2e --include-ignored --test-threads 1 --nocapture --color never {filters}"
        ));
        let kernel = kernel::fetch(arch, series)?;
        let accelerator = *accelerator.get_or_insert_with(|| qemu::best_accelerator(arch, &kernel));
        println!("Linux {series} for {}, with {accelerator}", arch.name());
        let image = match &system {
            Some(system) => Image::for_arm64(&script, system, pilotlight, built)?,
            None => Image::for_x86_64(&script, pilotlight, built.executable("e2e")?)?,
        };
        image.add_tests(&kernel)?;
        let seconds = SECONDS[usize::from(!options.short)];
        let mut qemu = qemu::qemu(arch, &kernel, &image.pack()?, accelerator, seconds);
        if let Some(cpus) = options.cpus {
            qemu.args(["-smp", &cpus.to_string()]);
        }
        qemu.args(options.every_instruction.then_some("-singlestep"));
        if let Some(system) = &system {
            qemu::add_disk(&mut qemu, "debian", &system.disk(), true);
            if options.out.is_some() {
                qemu::add_disk(&mut qemu, "out", output.path(), false);
            }
        }
        guests.push((series, qemu, image));
    }
    // An x86-64 guest keeps about one CPU busy. The longer tests for arm64 need both of theirs.
    let at_once = match arch == Arch::Arm64 && !options.short {
        true => 1,
        false => kernel::SERIES.len(),
    };
    let mut failed = Vec::new();
    while !guests.is_empty() {
        failed.extend(boot(guests.drain(..at_once.min(guests.len())).collect())?);
    }
    if let Some(folder) = &options.out {
        fs::create_dir_all(folder)?;
        let mut tar = command("tar");
        tar.args(["--no-same-owner", "-mxf"]).arg(output.path());
        tar.arg("-C").arg(std::path::absolute(folder)?).run()?;
    }
    ensure!(
        failed.is_empty(),
        "failed on Linux {}",
        failed.join(" and ")
    );
    Ok(())
}

/// Runs a script on the oldest kernel for x86-64, with these programs in `/bin` and the files of
/// `folder` in `/in`.
pub fn run_script(script: &str, programs: &[PathBuf], folder: &Path) -> Result<()> {
    needs::apt(needs::VM)?;
    let (arch, series) = (Arch::X86_64, kernel::SERIES[0]);
    let kernel = kernel::fetch(arch, series)?;
    let image = Image::with_programs(script, programs, folder)?;
    image.add_modules(&kernel)?;
    let accelerator = qemu::best_accelerator(arch, &kernel);
    let mut qemu = qemu::qemu(arch, &kernel, &image.pack()?, accelerator, SECONDS[0]);
    qemu.args(["-smp", "2", "-m", "6G"]);
    let failed = boot(vec![(series, qemu, image)])?;
    ensure!(failed.is_empty(), "failed in the guest");
    Ok(())
}

/// Returns the series of those that fail.
fn boot(guests: Vec<(&'static str, Command, Image)>) -> Result<Vec<&'static str>> {
    thread::scope(|scope| {
        let boot = |(series, qemu, image): (&'static str, Command, Image)| {
            scope.spawn(move || {
                let _in_use = image;
                let passed = qemu::succeeds(qemu, |line| println!("{series:>4}: {line}"));
                passed.map(|passed| (!passed).then_some(series))
            })
        };
        let running = Vec::from_iter(guests.into_iter().map(boot));
        (running.into_iter().map(shell::join))
            .filter_map(Result::transpose)
            .collect()
    })
}
