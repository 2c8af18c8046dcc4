//! Environments from conda-forge, which has the versions of runtimes that Debian lacks.
//!
//! Tests find their programs with `machine::conda(NAME, PROGRAM)`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::needs;
use crate::progress::watch;
use crate::shell::{self, command};

/// The conda project's own client, from PyPI.
const CLIENT: &str = "py-rattler==0.28.*";

/// A name, and the packages in it.
type Environment = (&'static str, &'static [&'static str]);

const ENVIRONMENTS: &[Environment] = &[
    ("deno", &["deno=2.8"]),
    ("dotnet-8", &["dotnet-runtime=8"]),
    ("dotnet-10", &["dotnet-runtime=10"]),
    ("erlang-29", &["erlang=29"]),
    ("go", &["go-nocgo=1.26"]),
    ("helm", &["kubernetes-helm=4"]),
    (
        "kubernetes",
        &["kubernetes-server=1.34", "kubernetes-client=1.34", "etcd"],
    ),
    ("lua-5.5", &["lua=5.5.0"]),
    ("luajit-openresty", &["luajit-openresty=2.1_20260415"]),
    ("node-22", &["nodejs=22"]),
    ("openjdk-8", &["openjdk=8"]),
    ("openjdk-25", &["openjdk=25"]),
    ("perl-5.26", &["perl=5.26"]),
    ("perl-5.44", &["perl=5.44"]),
    ("php-7.4", &["php=7.4"]),
    ("php-8.0", &["php=8.0"]),
    ("php-8.1", &["php=8.1"]),
    ("php-8.5", &["php=8.5"]),
    ("powershell-7", &["powershell=7"]),
    ("node-20", &["nodejs=20"]),
    ("node-24", &["nodejs=24"]),
    ("node-26", &["nodejs=26", "typescript=5.9"]),
    ("python-3.9", &["python=3.9"]),
    ("python-3.10", &["python=3.10"]),
    ("python-3.11", &["python=3.11"]),
    ("python-3.12", &["python=3.12"]),
    ("python-3.13", &["python=3.13"]),
    ("python-3.13t", &["python-freethreading=3.13"]),
    ("python-3.14", &["python=3.14"]),
    ("python-3.14t", &["python-freethreading=3.14"]),
    ("ruby-4.0", &["ruby=4.0"]),
];

/// Those that only `cargo xtask test --full` runs, and captures come from.
const MATRIX: &[Environment] = &[
    ("dotnet-9", &["dotnet-runtime=9"]),
    ("dotnet-sdk", &["dotnet-sdk=10", "dotnet-aspnetcore=10"]),
    ("lua-5.4", &["lua=5.4.8"]),
    ("elixir", &["elixir=1.19"]),
    ("erlang-26", &["erlang=26"]),
    ("erlang-27", &["erlang=27"]),
    ("erlang-28", &["erlang=28"]),
    ("luajit-2025", &["luajit=2.1.1744318430"]),
    ("openjdk-11", &["openjdk=11"]),
    ("openjdk-17", &["openjdk=17"]),
    ("openjdk-21", &["openjdk=21"]),
    ("ruby-3.1", &["ruby=3.1"]),
    ("ruby-3.2", &["ruby=3.2"]),
    ("ruby-3.3", &["ruby=3.3"]),
    ("ruby-3.4", &["ruby=3.4"]),
    ("perl-5.30", &["perl=5.30"]),
    ("perl-5.32", &["perl=5.32"]),
];

/// Those of `cargo xtask check-release`.
const RELEASE: &[Environment] = &[
    ("cargo-deny", &["cargo-deny=0"]),
    ("kubelet", &["kubernetes-node=1.34"]),
];

/// Creates the environments whose names start with `prefix`, unless the cache has them.
pub fn install(prefix: &str) -> Result<()> {
    let all = ENVIRONMENTS.iter().chain(MATRIX).chain(RELEASE);
    in_cache(all.filter(|(name, _)| name.starts_with(prefix)))
}

pub fn install_usual() -> Result<()> {
    in_cache(ENVIRONMENTS)
}

pub fn install_matrix() -> Result<()> {
    in_cache(MATRIX)
}

fn in_cache<'a>(chosen: impl IntoIterator<Item = &'a Environment>) -> Result<()> {
    let folder = shell::cache()?.join("conda");
    let chosen = chosen.into_iter();
    create(chosen.map(|(name, packages)| (folder.join(name), packages.join(" "))))
}

/// Creates environments for a guest below `folder`, and tells whether any was missing.
pub fn install_for_arm64(names: &[&str], folder: &Path) -> Result<bool> {
    let chosen = ENVIRONMENTS.iter().filter(|(name, _)| names.contains(name));
    let chosen = chosen.map(|(name, packages)| (folder.join(name), packages.join(" ")));
    create_for("linux-aarch64", chosen)
}

/// Gives each folder its packages, which are split by spaces, unless it has them.
pub fn create(environments: impl IntoIterator<Item = (PathBuf, String)>) -> Result<()> {
    create_for("", environments).map(drop)
}

/// An empty `platform` is this machine's.
fn create_for(
    platform: &str,
    environments: impl IntoIterator<Item = (PathBuf, String)>,
) -> Result<bool> {
    let missing = Vec::from_iter(environments.into_iter().filter(|(folder, wanted)| {
        !fs::read_to_string(folder.join("installed.txt")).is_ok_and(|has| has == *wanted)
    }));
    if missing.is_empty() {
        return Ok(false);
    }
    let mut client = command(needs::venv("rattler", &[CLIENT])?.join("bin/python"));
    client
        .arg("xtask/src/conda.py")
        .arg(shell::cache()?.join("rattler-cache"))
        .arg(platform);
    for (folder, wanted) in missing {
        if folder.exists() {
            fs::remove_dir_all(&folder)
                .with_context(|| format!("cannot remove {}", folder.display()))?;
        }
        client.arg(folder).arg(wanted);
    }
    watch("conda-forge", &mut client).map(|_| true)
}
