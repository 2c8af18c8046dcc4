//! Running other programs, and the folders that they work in.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use pilotlight_tests::machine;
use serde_json::Value;

/// The root of the checkout.
pub fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// Where fetched tools are kept between runs.
pub fn cache() -> Result<PathBuf> {
    let cache =
        machine::cache().context("set HOME or XDG_CACHE_HOME to say where tools may be kept")?;
    std::fs::create_dir_all(&cache)
        .with_context(|| format!("cannot create {}", cache.display()))?;
    Ok(cache)
}

/// Cargo's output folder, which every stage shares.
pub fn target() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// What lets root use the user's Rust toolchain, and tells it whether this is CI.
pub fn toolchain_variables() -> Vec<(&'static str, OsString)> {
    let default_home = env::home_dir().map(|home| home.join(".rustup").into());
    [
        ("CI", env::var_os("CI")),
        ("RUSTUP_HOME", env::var_os("RUSTUP_HOME").or(default_home)),
        ("RUSTUP_TOOLCHAIN", env::var_os("RUSTUP_TOOLCHAIN")),
    ]
    .into_iter()
    .filter_map(|(name, value)| Some((name, value?)))
    .collect()
}

/// A command that runs in the root of the checkout.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root());
    command
}

/// The cargo that started us.
pub fn cargo() -> Command {
    let mut cargo = command(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` describes xtask in these variables. Build scripts that watch them would run
    // again, and their dependants be rebuilt, on each switch between xtask and plain cargo.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// A command that runs as root, through `sudo` if need be, with the given variables set.
pub fn as_root(program: impl AsRef<OsStr>, variables: &[(&str, OsString)]) -> Result<Command> {
    if rustix::process::geteuid().is_root() {
        let mut command = Command::new(program);
        command.envs(variables.iter().cloned());
        return Ok(command);
    }
    let name = program.as_ref().display();
    let sudo = machine::find("sudo")
        .with_context(|| format!("{name} needs root: install sudo, or run this as root"))?;
    eprintln!("{name} needs root, so it runs through sudo");
    let mut command = Command::new(sudo);
    command.arg("env");
    for (name, value) in variables {
        let mut assignment = OsString::from(format!("{name}="));
        assignment.push(value);
        command.arg(assignment);
    }
    command.arg(program);
    Ok(command)
}

/// Runs a command to its end, and fails if it does.
pub trait Run {
    /// Lets the command write to our own output.
    fn run(&mut self) -> Result<()>;
    /// Returns the command's standard output.
    fn read(&mut self) -> Result<String>;
    /// Tells, in silence, whether the command starts and succeeds.
    fn works(&mut self) -> bool;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(Stdio::inherit()).read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let words = std::iter::once(self.get_program()).chain(self.get_args());
        let line = words.collect::<Vec<_>>().join(OsStr::new(" "));
        let line = line.display();
        let output = output.with_context(|| format!("cannot start `{line}`"))?;
        ensure!(output.status.success(), "`{line}`: {}", output.status);
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn works(&mut self) -> bool {
        self.output().is_ok_and(|output| output.status.success())
    }
}

/// Waits for a thread, and goes on with its panic if it had one.
pub fn join<T>(thread: std::thread::ScopedJoinHandle<'_, T>) -> T {
    (thread.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// What cargo said about the things that it built.
pub struct Artifacts(Vec<Value>);

const AS_JSON: &str = "--message-format=json-render-diagnostics";

/// Runs a cargo command that builds something, perhaps beside other work. Progress shows as `name`.
pub fn build(name: &str, arguments: &[&str]) -> Result<Artifacts> {
    build_with(name, cargo().args(arguments))
}

pub fn build_with(name: &str, cargo: &mut Command) -> Result<Artifacts> {
    let messages = crate::progress::watch(name, cargo.arg(AS_JSON))?;
    Ok(Artifacts::parse(&messages))
}

/// Builds the binary that users run, and returns its path.
pub fn build_release() -> Result<PathBuf> {
    let arguments = ["build", "--release", "--package", "pilotlight", AS_JSON];
    let built = Artifacts::parse(&cargo().args(arguments).read()?);
    built.executable("pilotlight").map(Path::to_owned)
}

impl Artifacts {
    fn parse(messages: &str) -> Self {
        Self(messages.lines().flat_map(serde_json::from_str).collect())
    }

    /// The program, or the integration test, of the given name.
    pub fn executable(&self, name: &str) -> Result<&Path> {
        self.0
            .iter()
            .filter(|artifact| artifact["target"]["name"] == name)
            .filter(|artifact| {
                artifact["profile"]["test"] == false || artifact["target"]["kind"][0] == "test"
            })
            .find_map(|artifact| artifact["executable"].as_str())
            .map(Path::new)
            .with_context(|| format!("cargo built no program called {name}"))
    }
}
