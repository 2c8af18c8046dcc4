//! `cargo xtask test`: every check of the project, from a fresh machine.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{env, fs, thread};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use pilotlight_tests::machine::search_path;

use crate::shell::{self, Artifacts, Run, cargo, command, root};
use crate::{needs, vm};

#[derive(clap::Args)]
pub struct Options {
    /// Run only these stages
    stages: Vec<Stage>,
    /// In the kernel stage, run only the tests whose names contain this
    #[arg(long)]
    filter: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Stage {
    /// rustfmt and clippy
    Rust,
    /// The linters and type checkers of JavaScript and Python
    Scripts,
    /// The tests of each crate, without privileges
    Unit,
    /// `cargo install --git`, and a recording with what it installs
    Install,
    /// The end-to-end tests, as root
    Kernel,
    /// The end-to-end tests on older kernels
    Vm,
}

pub fn run(options: Options) -> Result<()> {
    let mut report = Report::default();
    let is_chosen = |stage: &Stage| options.stages.is_empty() || options.stages.contains(stage);
    thread::scope(|scope| {
        // Fetching leaves the CPUs idle.
        let needs_build = [Stage::Unit, Stage::Install, Stage::Kernel, Stage::Vm];
        let build = (needs_build.iter().any(is_chosen)).then(|| scope.spawn(build_end_to_end));
        report.time("tools", needs::for_tests);
        if let Some(build) = build {
            report.time("build", || {
                build.join().expect("the build's thread panicked").map(drop)
            });
        }
    });
    ensure!(
        !report.failed.iter().any(|name| name == "tools"),
        "cannot install what the tests need"
    );

    // The later stages test the binary that users get, which is also much the quicker.
    let mut installed = None;
    for stage in Stage::value_variants()
        .iter()
        .filter(|stage| is_chosen(stage))
    {
        report.time(&format!("{stage:?}").to_lowercase(), || match stage {
            Stage::Rust => lint_rust(),
            Stage::Scripts => lint_scripts(),
            Stage::Unit => unit_tests(),
            Stage::Kernel => kernel_tests(installed.as_deref(), options.filter.as_deref()),
            Stage::Install => install().map(|binary| installed = Some(binary)),
            Stage::Vm => {
                let built = build_end_to_end()?;
                let pilotlight = installed
                    .as_deref()
                    .unwrap_or(built.executable("pilotlight")?);
                vm::run_with(
                    &vm::Options::default(),
                    pilotlight,
                    built.executable("e2e")?,
                )
            }
        });
    }
    println!("\n{}", report.lines.join("\n"));
    ensure!(
        report.failed.is_empty(),
        "failed: {}",
        report.failed.join(", ")
    );
    Ok(())
}

/// The time and the outcome of each stage. A failure does not stop the later ones.
#[derive(Default)]
struct Report {
    lines: Vec<String>,
    failed: Vec<String>,
}

impl Report {
    fn time(&mut self, name: &str, stage: impl FnOnce() -> Result<()>) {
        println!("== {name}");
        let start = Instant::now();
        let outcome = stage().map_or_else(
            |error| {
                self.failed.push(name.to_owned());
                format!("FAILED: {error:#}")
            },
            |()| "ok".to_owned(),
        );
        let line = format!("{name:8} {:4} s  {outcome}", start.elapsed().as_secs());
        println!("== {line}");
        self.lines.push(line);
    }
}

fn lint_rust() -> Result<()> {
    // The fuzz targets start from the workspace's versions, so that most checked crates are shared.
    fs::copy(root().join("Cargo.lock"), root().join("fuzz/Cargo.lock"))?;
    for manifest in ["Cargo.toml", "fuzz/Cargo.toml"] {
        cargo()
            .args(["fmt", "--all", "--check", "--manifest-path", manifest])
            .run()?;
        cargo()
            .args(["clippy", "--quiet", "--workspace", "--all-targets"])
            .args(["--manifest-path", manifest, "--target-dir"])
            .arg(shell::target())
            .args(["--", "-D", "warnings"])
            .run()?;
    }
    crate::ebpf::lint()
}

fn lint_scripts() -> Result<()> {
    command("npm").args(["run", "check"]).run()?;

    let python = |program: &str| -> Result<Command> {
        let mut command = command(shell::cache()?.join("venv/bin").join(program));
        command
            .env("RUFF_NO_CACHE", "true")
            .env("MYPY_CACHE_DIR", shell::target().join("mypy"));
        Ok(command)
    };
    python("ruff")?.args(["check", "tests/peers"]).run()?;
    python("ruff")?
        .args(["format", "--check", "tests/peers"])
        .run()?;
    python("mypy")?.args(["--strict", "tests/peers"]).run()
}

/// Builds `pilotlight` and `e2e`. With the whole workspace selected, dependencies get the same
/// features as for the unit tests, and are built once.
pub fn build_end_to_end() -> Result<Artifacts> {
    shell::build(&[
        "build",
        "--quiet",
        "--locked",
        "--workspace",
        "--bins",
        "--lib",
        "--examples",
        "--test",
        "e2e",
    ])
}

fn unit_tests() -> Result<()> {
    cargo()
        .args([
            "test",
            "--quiet",
            "--locked",
            "--workspace",
            "--no-fail-fast",
        ])
        .env("PATH", env::join_paths(search_path())?)
        .args(["--exclude", "pilotlight-tests"])
        .run()
}

fn kernel_tests(installed: Option<&Path>, filter: Option<&str>) -> Result<()> {
    let built = build_end_to_end()?;
    let mut tests = end_to_end(
        &built,
        installed.unwrap_or(built.executable("pilotlight")?),
        env::join_paths(search_path())?,
    )?;
    tests.args(filter).run()
}

/// The command that runs the end-to-end tests as root, against the given binary.
fn end_to_end(built: &Artifacts, pilotlight: &Path, path: OsString) -> Result<Command> {
    let mut variables = shell::toolchain_variables();
    variables.extend([("PATH", path), ("E2E_PILOTLIGHT", pilotlight.into())]);
    shell::as_root(built.executable("e2e")?, &variables)
}

/// Installs a snapshot of the working tree from a git URL, and records with the result.
fn install() -> Result<PathBuf> {
    let folder = shell::target().join("install");
    let repository = folder.join("repository");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    command("git")
        .args(["init", "--quiet", "--bare"])
        .arg(&repository)
        .run()?;
    let git = || {
        let mut git = command("git");
        git.env("GIT_DIR", &repository).env("GIT_WORK_TREE", root());
        git.args(["-c", "user.name=xtask", "-c", "user.email=xtask@localhost"]);
        git.args(["-c", "commit.gpgsign=false"]);
        git
    };
    git().args(["add", "--all"]).run()?;
    git()
        .args(["commit", "--quiet", "--no-verify", "--message=Snapshot"])
        .run()?;

    // Cargo never looks for changes in a git checkout, and would install the last snapshot's build.
    cargo()
        .args(["clean", "--quiet", "--release", "--workspace"])
        .run()?;

    // The linker may share its folder with cargo, so it is masked by one that fails.
    let masks = folder.join("masks");
    fs::create_dir(&masks)?;
    std::os::unix::fs::symlink("/bin/false", masks.join("bpf-linker"))?;
    let path = env::join_paths([masks].into_iter().chain(search_path()))?;
    let outside = tempfile::tempdir()?;
    cargo()
        .args(["install", "--quiet", "--locked", "pilotlight", "--git"])
        .arg(format!("file://{}", repository.display()))
        .arg("--root")
        .arg(&folder)
        .arg("--target-dir")
        .arg(shell::target())
        .env("PATH", &path)
        .env("XDG_CACHE_HOME", outside.path())
        .current_dir(&outside)
        .run()?;

    let installed = folder.join("bin/pilotlight");
    let copy = outside.path().join("pilotlight");
    fs::copy(&installed, &copy)?;
    end_to_end(&build_end_to_end()?, &copy, path)?
        .args(["--exact", "unwinding::c_at_depth_500"])
        .current_dir(&outside)
        .run()?;
    Ok(installed)
}
