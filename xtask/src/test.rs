//! `cargo xtask test`: every check of the project, from a fresh machine.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc;
use std::time::Instant;
use std::{env, fs, panic, thread};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use pilotlight_tests::machine::{find, search_path};

use crate::apt::PACKAGE_ITSELF;
use crate::arch::Arch;
use crate::failures::run_tests;
use crate::progress::watch;
use crate::shell::{self, Artifacts, Run, cargo, command, root};
use crate::{needs, vm};

/// On Linux it is that of one thread, and of the programs that this starts.
const LOWEST_PRIORITY: i32 = 19;

/// End-to-end tests, as filters: the versions between a runtime's oldest and newest, whose captures
/// replay in any case, and long runs whose paths a shorter test also takes.
#[rustfmt::skip]
const ONLY_IN_FULL: &[&str] = &[
    "node::v22::", "node::v24::", "php::v8_0::", "php::v8_1::",
    "::v3_10::", "::v3_11::", "::v3_12::", "::v3_13::", "::v3_13_free_threaded::",
    "budgets::two_thousand_deleted",
    "huge_pages::php_with",
    "java_truth::every_call_in_a_whole_run",
    "networks::a_silent_watch",
    "otel_profiler::",
    "packages::the_deb_runs",
    "peers::a_merged_profile_guides",
    "real_programs::five_hundred",
    "real_programs::rustc",
    "real_programs::two_hundred",
    "store_queries::the_current_clickhouse_engine",
    "truth::javascript",
    "viewer::the_controls_keep",
];

#[derive(clap::Args)]
pub struct Options {
    /// Run only these stages
    stages: Vec<Stage>,
    /// In the kernel stage, run only the tests whose names contain this
    #[arg(long)]
    filter: Option<String>,
    /// Run every version of each runtime, and not only the oldest and the newest, and the longest tests
    #[arg(long)]
    full: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Stage {
    /// rustfmt and clippy
    Rust,
    /// The linters and type checkers of JavaScript and Python
    Scripts,
    /// `cargo install --git`, and a recording with what it installs
    Install,
    /// The tests of each crate, without privileges
    Unit,
    /// The end-to-end tests, as root
    Kernel,
    /// clippy, the replays and the end-to-end tests for arm64
    Arm64,
    /// The end-to-end tests on older kernels
    Vm,
}

impl Stage {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// What the whole stage cannot do without, and this machine lacks. Where single tests lack a
    /// tool, their stage runs, and they fail with its name.
    fn lacks(self) -> Vec<&'static str> {
        let programs = match self {
            Self::Rust | Self::Unit | Self::Kernel | Self::Arm64 => Vec::new(),
            Self::Scripts => vec!["npm", "ruff", "mypy"],
            Self::Install => vec!["git"],
            Self::Vm => Vec::from_iter(needs::VM.iter().map(|(program, _)| *program)),
        };
        let mut lacks = Vec::from_iter(
            (programs.into_iter()).filter(|name| *name != PACKAGE_ITSELF && find(name).is_none()),
        );
        if self == Self::Vm && !vm::can_fetch_kernels(Arch::X86_64) {
            lacks.push("the guests' kernels (see docs/testing.md)");
        }
        let needs_root = matches!(self, Self::Install | Self::Kernel);
        if needs_root && !rustix::process::geteuid().is_root() && find("sudo").is_none() {
            lacks.push("sudo");
        }
        lacks
    }
}

pub fn run(options: Options) -> Result<()> {
    let mut report = Report::default();
    let is_chosen = |stage: &Stage| options.stages.is_empty() || options.stages.contains(stage);
    let needs_build = [Stage::Unit, Stage::Install, Stage::Kernel, Stage::Vm];
    let needs_build = needs_build.iter().any(is_chosen);
    let needs_release = is_chosen(&Stage::Install) && Stage::Install.lacks().is_empty();

    // Fetching leaves the CPUs idle, and so does the end of each build. So both builds run beside
    // the fetching and the linters, and are over before the first test.
    let installed = thread::scope(|scope| {
        let (debug_ended, debug) = mpsc::channel();
        let release = scope.spawn(move || {
            let _ = debug_ended.send(needs_build.then(build_end_to_end));
            needs_release.then(install_snapshot)
        });
        report.time("tools", || needs::for_tests(options.full));
        if needs_build {
            report.time("build", || debug.recv()?.transpose().map(drop));
        }
        if is_chosen(&Stage::Rust) {
            report.stage(Stage::Rust, lint_rust);
        }
        if is_chosen(&Stage::Scripts) {
            report.stage(Stage::Scripts, lint_scripts);
        }
        // The release build ends on one CPU. An error here comes again in the stage itself.
        if is_chosen(&Stage::Unit) {
            let _ = build_unit_tests();
        }
        // The later stages test the binary that users get, which is also much the quicker.
        let mut installed = None;
        if is_chosen(&Stage::Install) {
            report.stage(Stage::Install, || {
                let binary = shell::join(release).unwrap_or_else(install_snapshot)?;
                record_with(&binary)?;
                installed = Some(binary);
                Ok(())
            });
        }
        installed
    });
    let installed = installed.as_deref();

    // The tests leave part of the CPUs idle, and another build takes that. It holds cargo's lock.
    let built = is_chosen(&Stage::Kernel).then(build_end_to_end);
    let for_arm64 = is_chosen(&Stage::Arm64).then(|| {
        thread::spawn(move || {
            rustix::process::nice(LOWEST_PRIORITY)?;
            build_and_lint_for_arm64(options.full)
        })
    });
    if is_chosen(&Stage::Unit) {
        report.stage(Stage::Unit, || unit_tests(options.full));
    }
    if let Some(built) = built {
        report.stage(Stage::Kernel, || kernel_tests(installed, &built?, &options));
    }
    if let Some(build) = for_arm64 {
        report.stage(Stage::Arm64, || {
            let built = build.join().unwrap_or_else(|it| panic::resume_unwind(it));
            arm64_tests(&built?, options.full)
        });
    }
    if is_chosen(&Stage::Vm) {
        report.stage(Stage::Vm, || {
            let built = build_end_to_end()?;
            vm::run_with(
                &vm::Options {
                    short: !options.full,
                    ..vm::Options::default()
                },
                installed.unwrap_or(built.executable("pilotlight")?),
                &built,
            )
        });
    }
    println!("\n{}", report.lines.join("\n"));
    ensure!(
        report.failed.is_empty(),
        "did not pass: {}",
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
    fn stage(&mut self, stage: Stage, run: impl FnOnce() -> Result<()>) {
        let (name, lacks) = (stage.name(), stage.lacks());
        if lacks.is_empty() {
            return self.time(&name, run);
        }
        let lacks = lacks.join(", ");
        (self.lines).push(format!("{name:16} NOT RUN: it needs {lacks}"));
        self.failed.push(name);
    }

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
        let mut clippy = cargo();
        clippy
            .args(["clippy", "--workspace", "--all-targets"])
            .args(["--manifest-path", manifest, "--target-dir"])
            .arg(shell::target())
            .args(["--", "-D", "warnings"]);
        watch(&format!("clippy on {manifest}"), &mut clippy)?;
    }
    crate::ebpf::lint()
}

fn lint_scripts() -> Result<()> {
    needs::npm()?.args(["run", "check"]).run()?;

    let python = |program: &str| -> Result<Command> {
        let mut command = command(shell::cache()?.join("venv/bin").join(program));
        command
            .env("RUFF_NO_CACHE", "true")
            .env("MYPY_CACHE_DIR", shell::target().join("mypy"));
        Ok(command)
    };
    let sources = ["tests/peers", "xtask/src/conda.py"];
    python("ruff")?.arg("check").args(sources).run()?;
    let format = ["format", "--check"];
    python("ruff")?.args(format).args(sources).run()?;
    python("mypy")?.args(["--strict", "tests/peers"]).run()
}

/// Builds `pilotlight` and `e2e`. With the whole workspace selected, dependencies get the same
/// features as for the unit tests, and are built once.
pub fn build_end_to_end() -> Result<Artifacts> {
    shell::build(
        "debug build",
        &[
            "build",
            "--locked",
            "--workspace",
            "--bins",
            "--lib",
            "--examples",
            "--test",
            "e2e",
        ],
    )
}

fn cargo_test() -> Result<Command> {
    let mut cargo = cargo();
    cargo
        .args(["test", "--locked", "--workspace"])
        .args(["--exclude", "pilotlight-tests"])
        .env("PATH", env::join_paths(search_path())?);
    Ok(cargo)
}

fn build_unit_tests() -> Result<()> {
    watch("building the tests", cargo_test()?.arg("--no-run")).map(drop)
}

fn unit_tests(full: bool) -> Result<()> {
    let mut tests = cargo_test()?;
    tests.envs(full.then_some(("E2E_FULL", "1")));
    run_tests(tests.args(["--quiet", "--no-fail-fast"]))
}

fn build_and_lint_for_arm64(full: bool) -> Result<Artifacts> {
    vm::prepare_arm64(vm::Release::default(), full)?;
    let built = vm::build_for_arm64()?;
    let mut clippy = Arch::Arm64.cargo(&["clippy", "--locked", "--lib"]);
    clippy.args(["--package", "profiler-unwind", "--package", "profiler-user"]);
    watch("clippy for arm64", clippy.args(["--", "-D", "warnings"]))?;
    Ok(built)
}

fn arm64_tests(built: &Artifacts, full: bool) -> Result<()> {
    for test in ["replay", "aarch64"] {
        run_tests(
            Arch::Arm64
                .run(built.executable(test)?)
                .current_dir(root().join("profiler-user")),
        )?;
    }
    let releases = &[vm::Release::Bookworm, vm::Release::Trixie][..1 + usize::from(full)];
    releases.iter().try_for_each(|&debian| {
        vm::prepare_arm64(debian, full)?;
        let options = vm::Options {
            arch: Arch::Arm64,
            debian,
            short: !full,
            ..vm::Options::default()
        };
        vm::run_with(&options, built.executable("pilotlight")?, built)
    })
}

fn kernel_tests(installed: Option<&Path>, built: &Artifacts, options: &Options) -> Result<()> {
    let mut tests = end_to_end(
        built,
        installed.unwrap_or(built.executable("pilotlight")?),
        env::join_paths(search_path())?,
        options.full,
    )?;
    let skipped = ONLY_IN_FULL
        .iter()
        .filter(|_| !options.full && options.filter.is_none());
    tests.args(skipped.flat_map(|name| ["--skip", name]));
    run_tests(tests.args(&options.filter))
}

/// The command that runs the end-to-end tests as root, against the given binary.
fn end_to_end(built: &Artifacts, pilotlight: &Path, path: OsString, full: bool) -> Result<Command> {
    let mut variables = shell::toolchain_variables();
    variables.extend([("PATH", path), ("E2E_PILOTLIGHT", pilotlight.into())]);
    variables.extend(full.then(|| ("E2E_FULL", "1".into())));
    shell::as_root(built.executable("e2e")?, &variables)
}

/// Installs a snapshot of the working tree from a git URL, and returns the binary.
fn install_snapshot() -> Result<PathBuf> {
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

    let outside = tempfile::tempdir()?;
    let mut install = cargo();
    install
        .args(["install", "--locked", "pilotlight", "--git"])
        .arg(format!("file://{}", repository.display()))
        .arg("--root")
        .arg(&folder)
        .arg("--target-dir")
        .arg(shell::target())
        .env("PATH", path_without_linker()?)
        .env("XDG_CACHE_HOME", outside.path())
        .current_dir(&outside);
    watch("release build", &mut install)?;
    Ok(folder.join("bin/pilotlight"))
}

/// Records with a copy of the installed binary, far from the checkout.
fn record_with(installed: &Path) -> Result<()> {
    let outside = tempfile::tempdir()?;
    let copy = outside.path().join("pilotlight");
    fs::copy(installed, &copy)?;
    end_to_end(&build_end_to_end()?, &copy, path_without_linker()?, false)?
        .args(["--exact", "unwinding::c_at_depth_500"])
        .current_dir(&outside)
        .run()
}

/// The linker may share its folder with cargo, so it is masked by one that fails.
fn path_without_linker() -> Result<OsString> {
    let masks = shell::target().join("install/masks");
    if !masks.exists() {
        fs::create_dir(&masks)?;
        std::os::unix::fs::symlink("/bin/false", masks.join("bpf-linker"))?;
    }
    Ok(env::join_paths([masks].into_iter().chain(search_path()))?)
}
