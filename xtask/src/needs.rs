//! What the tests and benchmarks need besides Rust, and how each thing is installed.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use pilotlight_tests::machine::{JAVA_SDK, NEWEST_GO, conda, find, search_path};

pub use crate::apt::require as apt;
use crate::apt::{self, PACKAGE_ITSELF, Package};
use crate::arch::{Arch, CROSS};
use crate::progress::watch;
use crate::shell::{self, Run, command};
use crate::vm;

pub const VM: &[Package] = &[
    ("cpio", "cpio"),
    ("crun", "crun"),
    ("gcc", "build-essential"),
    ("php8.2", "php8.2-cli"),
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("xz", "xz-utils"),
    (PACKAGE_ITSELF, "busybox-static"),
];

pub const ARM64_VM: &[Package] = &[
    ("cpio", "cpio"),
    ("mke2fs", "e2fsprogs"),
    ("mmdebstrap", "mmdebstrap"),
    ("qemu-system-aarch64", "qemu-system-arm"),
    ("xz", "xz-utils"),
    (PACKAGE_ITSELF, "debian-archive-keyring"),
];

/// The programs whose stacks the tests and the benchmarks count.
pub const REAL_PROGRAMS: &[Package] = &[
    ("dpdk-testpmd", "dpdk-dev"),
    ("gcc", "build-essential"),
    ("nginx", "nginx"),
    ("openssl", "openssl"),
    ("wrk", "wrk"),
    (PACKAGE_ITSELF, "postgresql"),
];

pub const TESTS: &[Package] = &[
    ("apache2", "apache2-bin"),
    ("chromium", "chromium"),
    ("clickhouse-server", "clickhouse-server"),
    ("curl", "curl"),
    ("debuginfod", "debuginfod"),
    ("dialyzer", "erlang-dialyzer"),
    ("dwz", "dwz"),
    ("erl", "erlang-base"),
    ("exiftool", "libimage-exiftool-perl"),
    ("firefox-esr", "firefox-esr"),
    ("g++", "build-essential"),
    ("git", "git"),
    ("ip", "iproute2"),
    ("jsc", "libjavascriptcoregtk-4.0-bin"),
    ("ld.gold", "binutils-gold"),
    ("ld.lld", "lld"),
    ("lua5.1", "lua5.1"),
    ("lua5.2", "lua5.2"),
    ("lua5.3", "lua5.3"),
    ("lua5.4", "lua5.4"),
    ("luacheck", "lua-check"),
    ("luajit", "luajit"),
    ("musl-gcc", "musl-tools"),
    ("mvn", "maven"),
    ("perf", "linux-perf"),
    ("perl", "perl"),
    ("php-config8.2", "php8.2-dev"),
    ("php-fpm8.2", "php8.2-fpm"),
    ("php8.2", "php8.2-cli"),
    ("prometheus", "prometheus"),
    ("puma", "puma"),
    ("redis-server", "redis-server"),
    ("rubocop", "rubocop"),
    ("ruby", "ruby"),
    ("script", "bsdutils"),
    ("setpriv", "util-linux"),
    ("sudo", "sudo"),
    ("systemd-analyze", "systemd"),
    ("tclsh8.6", "tcl8.6"),
    ("xz", "xz-utils"),
    (PACKAGE_ITSELF, "libapache2-mod-php8.2"),
    (PACKAGE_ITSELF, "libboost-context-dev"),
    (PACKAGE_ITSELF, "libgoogle-perftools4"),
    (PACKAGE_ITSELF, "libh2-java"),
    (PACKAGE_ITSELF, "liblua5.4-dev"),
    (PACKAGE_ITSELF, "libluajit-5.1-dev"),
    (PACKAGE_ITSELF, "libpcre3"),
    (PACKAGE_ITSELF, "libphp8.2-embed"),
    (PACKAGE_ITSELF, "libpython3.11"),
    (PACKAGE_ITSELF, "libtomcat10-java"),
    (PACKAGE_ITSELF, "libzookeeper-java"),
    (PACKAGE_ITSELF, "mediawiki"),
    (PACKAGE_ITSELF, "php-codesniffer"),
    (PACKAGE_ITSELF, "php-slim"),
    (PACKAGE_ITSELF, "php-twig"),
    (PACKAGE_ITSELF, "php8.2-sqlite3"),
    (PACKAGE_ITSELF, "ruby-sinatra"),
];

/// What brings the packages of PyPI, and through one of them those of conda-forge.
const PYTHON: &[Package] = &[(PACKAGE_ITSELF, "python3-venv")];

/// With libc's symbols, perf can name the first frame of a thread.
pub const BENCHMARKS: &[Package] = &[("perf", "linux-perf"), (PACKAGE_ITSELF, "libc6-dbg")];

/// The interpreters of the soak, and of the benchmarks' mix of services.
pub const SERVICES: &[Package] = &[
    ("gcc", "build-essential"),
    ("node", "nodejs"),
    ("php8.2", "php8.2-cli"),
    (PACKAGE_ITSELF, "python3"),
];

/// What lightswitch is built with.
pub const RIVALS: &[Package] = &[
    ("clang", "clang"),
    ("pkg-config", "pkg-config"),
    (PACKAGE_ITSELF, "libclang-dev"),
    (PACKAGE_ITSELF, "libelf-dev"),
    (PACKAGE_ITSELF, "zlib1g-dev"),
];

pub const BROWSER: &[Package] = &[("chromium", "chromium")];

const PYPI: &[&str] = &[
    "asyncpg==0.*",
    "chdb-core==26.*",
    "ddtrace==4.16.0",
    "django==5.2.*",
    "duckdb==1.*",
    "fastapi==0.*",
    // The last that runs on Python 3.9.
    "click==8.1.*",
    "flask==3.1.*",
    "greenlet==3.*",
    "grpcio==1.*",
    "gunicorn==23.*",
    "mcp==2.*",
    "mypy==1.*",
    "numba==0.68.*",
    "openapi-spec-validator==0.9.*",
    "opentelemetry-proto==1.46.*",
    "prometheus-client==0.*",
    "py-spy==0.4.*",
    "pyflakes==3.4.*",
    "pyroscope-io==1.*",
    "ruff==0.14.*",
    "types-grpcio",
    "types-jsonschema",
    "types-protobuf",
    "uvicorn==0.*",
    "uvloop==0.*",
    "wasmtime==51.*",
];

const RUSTUP: &[(&str, &str)] = &[("clippy", "clippy"), ("fmt", "rustfmt")];

/// The oldest Node.js that the browser's driver runs on. Debian 12 has 18.
const OLDEST_NODE: u32 = 20;
/// The oldest Go 1.x that compiles the workloads. Debian 12 has 1.19, whose stacks stop early.
const OLDEST_GO: u32 = 26;

/// Installs everything that `cargo xtask test` needs and does not find. A step that fails stops
/// only those that build on it.
pub fn for_tests(full: bool) -> Result<()> {
    type Step = fn() -> Result<()>;
    let mut outcomes = vec![apt::offer(
        &[PYTHON, TESTS, REAL_PROGRAMS, VM, ARM64_VM, CROSS].concat(),
    )];
    let mut lanes: Vec<Step> = vec![rust_parts, java_sdk];
    if has_venv() {
        lanes.extend([python as Step, runtimes]);
    } else {
        println!("Install Python 3.10 or later with its venv module, to get the tests' runtimes.");
    }
    if vm::can_fetch_kernels(Arch::X86_64) {
        lanes.push(|| vm::fetch_kernels(Arch::X86_64));
    }
    if find("apt-get").is_some() {
        lanes.push(crate::unpacked::install);
    }
    thread::scope(|scope| {
        let running = Vec::from_iter(lanes.into_iter().map(|lane| scope.spawn(lane)));
        outcomes.extend(running.into_iter().map(shell::join));
    });
    outcomes.extend(full.then(crate::conda::install_matrix));
    outcomes.extend(full.then(crate::builds::install_matrix));
    outcomes.extend(full.then(crate::otel::install));
    all(outcomes)
}

fn all(outcomes: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let errors = outcomes.into_iter().filter_map(Result::err);
    let errors = Vec::from_iter(errors.map(|error| format!("{error:#}")));
    ensure!(errors.is_empty(), "{}", errors.join("; "));
    Ok(())
}

fn rust_parts() -> Result<()> {
    for (subcommand, component) in RUSTUP {
        if !shell::cargo().args([subcommand, "--version"]).works() {
            let mut rustup = command("rustup");
            watch(component, rustup.args(["component", "add", component]))?;
        }
    }
    // One of the WebAssembly guests is written in Rust.
    crate::arch::add_target("wasm32-unknown-unknown")
}

/// Pyroscope's agent for Java.
fn java_sdk() -> Result<()> {
    let folder = shell::cache()?.join("maven");
    if folder.join(format!("agent-{JAVA_SDK}.jar")).is_file() {
        return Ok(());
    }
    fs::create_dir_all(&folder)?;
    let mut maven = command("mvn");
    maven.args(["-B", "-q", "dependency:copy", "-DoutputDirectory=."]);
    maven.arg(format!("-Dartifact=io.pyroscope:agent:{JAVA_SDK}"));
    watch("Maven", maven.current_dir(&folder)).map(drop)
}

/// Go comes first, so that its programs are compiled while the rest is fetched.
fn runtimes() -> Result<()> {
    go_compiler()?;
    thread::scope(|scope| {
        let go = scope.spawn(|| all([go_peers(), go_probe(), newest_go(), pprof()]));
        all([
            crate::conda::install_usual(),
            node_modules(),
            shell::join(go),
        ])
    })
}

/// The number after `prefix` in what a program says of its version.
fn version(program: &str, argument: &str, prefix: &str) -> Option<u32> {
    let text = command(find(program)?).arg(argument).read().ok()?;
    let rest = text.strip_prefix(prefix)?;
    rest.split(['.', ' ']).next()?.parse().ok()
}

/// Installs conda-forge's Go, and makes it the tests' `go` unless the system has a recent one.
pub fn go_compiler() -> Result<()> {
    crate::conda::install("go")?;
    if version("go", "version", "go version go1.") >= Some(OLDEST_GO) {
        return Ok(());
    }
    // As it comes, cgo is off, and would look for conda's own C compiler.
    let script = r#"#!/bin/sh
unset GOROOT
export CGO_ENABLED="${CGO_ENABLED:-1}" CC="${CC:-gcc}" CXX="${CXX:-g++}"
exec "${0%/*}/../conda/go/bin/go" "$@"
"#;
    let mut write = command("sh");
    // A file that this process had open for writing could not be run by what it forks meanwhile.
    let steps = r#"mkdir -p "$0" && printf %s "$1" > "$0/go" && chmod 755 "$0/go""#;
    write.args(["-c", steps]).arg(shell::cache()?.join("bin"));
    write.arg(script).run()
}

/// conda-forge's Go, without cgo.
pub fn go() -> Command {
    let mut go = command(conda("go", "go"));
    go.env("CGO_ENABLED", "0").env_remove("GOROOT");
    go
}

/// Builds the programs of `tests/peers/go`: an OpenTelemetry Collector, and Pyroscope's client and SDK.
fn go_peers() -> Result<()> {
    let mut go = go();
    go.args(["-C", "tests/peers/go", "build", "-v", "-buildvcs=false"])
        // They only have to work, and this takes a third off the time to build them.
        .args(["-gcflags=all=-N -l -dwarf=false", "-ldflags=-s -w", "-o"])
        .arg(shell::cache()?.join("bin/"))
        .arg("./...");
    watch("peers in Go", &mut go).map(drop)
}

/// Builds the third-party Go programs that print their own stacks, with a hook in each comparison.
fn go_probe() -> Result<()> {
    let mut go = go();
    go.args(["-C", "tests/workloads/truth/go", "build", "-buildvcs=false"])
        .args(["-v", "-gcflags=github.com/...=-d=libfuzzer"])
        .args(["-ldflags=-checklinkname=0", "-o"])
        .arg(shell::cache()?.join("bin/truth"));
    watch("workloads in Go", &mut go).map(drop)
}

fn newest_go() -> Result<()> {
    watch(NEWEST_GO, go().arg("version").env("GOTOOLCHAIN", NEWEST_GO)).map(drop)
}

/// Go builds its `pprof` on first use, which would take a test too long.
fn pprof() -> Result<()> {
    let mut go = command(find("go").context("Go is missing")?);
    watch("pprof", go.args(["tool", "-n", "pprof"])).map(drop)
}

/// Installs what `package-lock.json` lists: the linters, the driver of the browser, Bun, and the
/// compilers of TypeScript.
pub fn node_modules() -> Result<()> {
    if version("node", "--version", "v") < Some(OLDEST_NODE) || find("npm").is_none() {
        let (environment, folder) = (format!("node-{OLDEST_NODE}"), shell::cache()?.join("bin"));
        crate::conda::install(&environment)?;
        fs::create_dir_all(&folder)?;
        for program in ["node", "npm"] {
            let _ = fs::remove_file(folder.join(program));
            std::os::unix::fs::symlink(conda(&environment, program), folder.join(program))?;
        }
    }
    watch("npm", npm()?.args(["ci", "--no-audit", "--no-fund"])).map(drop)
}

/// npm, with the Node.js that [`node_modules`] chose.
pub fn npm() -> Result<Command> {
    let mut npm = command("npm");
    npm.env("PATH", env::join_paths(search_path())?);
    Ok(npm)
}

pub fn python() -> Result<()> {
    venv("venv", PYPI).map(drop)
}

/// The system's own, where it has one: tests run it with the environment's packages.
fn interpreter() -> Command {
    command(find("/usr/bin/python3").unwrap_or("python3".into()))
}

fn has_venv() -> bool {
    let check = "import ensurepip, sys; assert sys.version_info >= (3, 10)";
    interpreter().args(["-c", check]).works()
}

/// The folder of a Python environment in the cache that has these packages from PyPI.
pub fn venv(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let folder = shell::cache()?.join(name);
    let (record, wanted) = (folder.join("installed.txt"), packages.join("\n"));
    if fs::read_to_string(&record).is_ok_and(|installed| installed == wanted) {
        return Ok(folder);
    }
    if !has_venv() {
        apt(PYTHON)?;
    }
    interpreter().args(["-m", "venv"]).arg(&folder).run()?;
    let mut pip = command(folder.join("bin/pip"));
    watch(&format!("PyPI ({name})"), pip.arg("install").args(packages))?;
    fs::write(record, wanted)?;
    Ok(folder)
}
