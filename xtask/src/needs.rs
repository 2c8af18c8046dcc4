//! What the tests and benchmarks need besides Rust, and how each thing is installed.

use std::fs;

use anyhow::{Context, Result};
use pilotlight_tests::machine::{NEWEST_GO, conda, find};

use crate::shell::{self, Run, command};

/// Something from apt: the program that shows that it is here, and the package that brings it.
/// A program from any other source will do.
pub type Package = (&'static str, &'static str);

pub const VM: &[Package] = &[
    ("cpio", "cpio"),
    ("crun", "crun"),
    ("gcc", "build-essential"),
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("xz", "xz-utils"),
    (PACKAGE_ITSELF, "busybox-static"),
];

/// The programs whose stacks the tests and the benchmarks count.
pub const REAL_PROGRAMS: &[Package] = &[
    ("dpdk-testpmd", "dpdk-dev"),
    ("gcc", "build-essential"),
    ("go", "golang-go"),
    ("nginx", "nginx"),
    ("openssl", "openssl"),
    ("wrk", "wrk"),
    (PACKAGE_ITSELF, "postgresql"),
];

pub const TESTS: &[Package] = &[
    ("chromium", "chromium"),
    ("clickhouse-server", "clickhouse-server"),
    ("curl", "curl"),
    ("dwz", "dwz"),
    ("erl", "erlang-base"),
    ("g++", "build-essential"),
    ("git", "git"),
    ("ip", "iproute2"),
    ("jsc", "libjavascriptcoregtk-4.0-bin"),
    ("ld.gold", "binutils-gold"),
    ("ld.lld", "lld"),
    ("lua5.4", "lua5.4"),
    ("luajit", "luajit"),
    ("musl-gcc", "musl-tools"),
    ("npm", "npm"),
    ("perf", "linux-perf"),
    ("perl", "perl"),
    ("php-config8.2", "php8.2-dev"),
    ("php-fpm8.2", "php8.2-fpm"),
    ("php8.2", "php8.2-cli"),
    ("ruby", "ruby"),
    ("script", "bsdutils"),
    ("setpriv", "util-linux"),
    ("sudo", "sudo"),
    ("systemd-analyze", "systemd"),
    ("xz", "xz-utils"),
    (PACKAGE_ITSELF, "liblua5.4-dev"),
    (PACKAGE_ITSELF, "libphp8.2-embed"),
    (PACKAGE_ITSELF, "libpython3.11"),
    (PACKAGE_ITSELF, "python3-venv"),
];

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

pub const BROWSER: &[Package] = &[("chromium", "chromium"), ("npm", "npm")];

/// Stands for the program where only the package will do.
const PACKAGE_ITSELF: &str = "";

const PYPI: &[&str] = &[
    "chdb-core==26.*",
    "duckdb==1.*",
    // The last that runs on Python 3.9.
    "click==8.1.*",
    "flask==3.1.*",
    "grpcio==1.*",
    "gunicorn==23.*",
    "mypy==1.*",
    "opentelemetry-proto==1.46.*",
    "prometheus-client==0.*",
    "py-spy==0.4.*",
    "pyroscope-io==1.*",
    "ruff==0.14.*",
    "types-grpcio",
    "types-protobuf",
    "wasmtime==51.*",
];

const RUSTUP: &[(&str, &str)] = &[("clippy", "clippy"), ("fmt", "rustfmt")];

/// Installs everything that `cargo xtask test` needs and does not find.
pub fn for_tests() -> Result<()> {
    apt(&[TESTS, REAL_PROGRAMS, VM].concat())?;
    for (subcommand, component) in RUSTUP {
        if !shell::cargo().args([subcommand, "--version"]).works() {
            command("rustup")
                .args(["component", "add", component])
                .run()?;
        }
    }
    crate::conda::install("")?;
    python()?;
    wasm_target()?;
    node_modules()?;
    go_peers()?;
    newest_go()?;
    pprof()
}

/// Builds the programs of `tests/peers/go`: an OpenTelemetry Collector, and a client of Pyroscope.
fn go_peers() -> Result<()> {
    command(conda("go", "go"))
        .args(["-C", "tests/peers/go", "build", "-buildvcs=false"])
        // They only have to work, and this takes a third off the time to build them.
        .args(["-gcflags=all=-N -l -dwarf=false", "-ldflags=-s -w", "-o"])
        .arg(shell::cache()?.join("bin/"))
        .arg("./...")
        .env("CGO_ENABLED", "0")
        .env_remove("GOROOT")
        .run()
}

fn newest_go() -> Result<()> {
    command(conda("go", "go"))
        .arg("version")
        .env("GOTOOLCHAIN", NEWEST_GO)
        .env_remove("GOROOT")
        .run()
}

/// Installs what `package-lock.json` lists: the linters, the driver of the browser, Bun, and the
/// compilers of TypeScript.
pub fn node_modules() -> Result<()> {
    command("npm").args(["ci", "--no-audit", "--no-fund"]).run()
}

/// Installs the packages that are missing, as root, without starting their services.
pub fn apt(packages: &[Package]) -> Result<()> {
    let missing = packages
        .iter()
        .filter(|(program, package)| find(program).is_none() && !is_installed(package));
    let missing: Vec<_> = missing.map(|(_, package)| *package).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let list = missing.join(" ");
    find("apt-get")
        .with_context(|| format!("install the likes of these Debian packages: {list}"))?;
    println!("installing {list}");
    shell::as_root("sh", &[])?
        .args(["-c", include_str!("install.sh"), "sh"])
        .args(missing)
        .run()
}

fn is_installed(package: &str) -> bool {
    let query = command("dpkg-query")
        .args(["-W", "-f=${db:Status-Status}", package])
        .output();
    query.is_ok_and(|output| output.stdout == b"installed")
}

pub fn python() -> Result<()> {
    let venv = shell::cache()?.join("venv");
    let (record, wanted) = (venv.join("installed.txt"), PYPI.join("\n"));
    if fs::read_to_string(&record).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    command("/usr/bin/python3")
        .args(["-m", "venv"])
        .arg(&venv)
        .run()?;
    command(venv.join("bin/pip"))
        .args(["install", "--quiet"])
        .args(PYPI)
        .run()?;
    Ok(fs::write(record, wanted)?)
}

/// The standard library for the WebAssembly guest that is written in Rust.
fn wasm_target() -> Result<()> {
    const TARGET: &str = "wasm32-unknown-unknown";
    let library = command("rustc")
        .args(["--print", "target-libdir", "--target", TARGET])
        .read()?;
    if fs::exists(library.trim())? {
        return Ok(());
    }
    command("rustup").args(["target", "add", TARGET]).run()
}

fn pprof() -> Result<()> {
    if find("pprof").is_some() || command("go").args(["tool", "-n", "pprof"]).works() {
        return Ok(());
    }
    command("go")
        .args(["install", "github.com/google/pprof@latest"])
        .env("GOBIN", shell::cache()?.join("bin"))
        .run()
}
