//! `cargo xtask check-release`: what only a release needs, and the tests leave out.

mod pod;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use pilotlight_tests::Stacks;
use pilotlight_tests::machine::conda;
use pilotlight_tests::workload::program;

use crate::progress::watch;
use crate::shell::{self, Run, command};
use crate::vm;

#[derive(clap::Args)]
pub struct Options {
    /// Run only these checks
    checks: Vec<Check>,
    /// The folder that `cargo xtask dist` has filled [default: target/dist]
    #[arg(long, value_name = "DIR")]
    packages: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Check {
    /// The licences and the sources of the dependencies, by deny.toml
    Dependencies,
    /// Each crate builds from its own package
    Crates,
    /// The .deb installs in a minimal Debian 12, and records there. It needs root
    Deb,
    /// The image builds, and a kubelet in a guest runs the agent from it. It needs root
    Pod,
}

pub fn run(options: Options) -> Result<()> {
    let checks = match options.checks.as_slice() {
        [] => Check::value_variants(),
        checks => checks,
    };
    let packages = (options.packages).unwrap_or_else(|| shell::target().join("dist"));
    let name = format!("pilotlight_{}_amd64.deb", env!("CARGO_PKG_VERSION"));
    let deb = std::path::absolute(packages.join(name))?;
    if checks.contains(&Check::Deb) || checks.contains(&Check::Pod) {
        let path = deb.display();
        ensure!(deb.is_file(), "{path} is missing: run `cargo xtask dist`");
        ensure!(rustix::process::geteuid().is_root(), "run this as root");
    }
    checks.iter().try_for_each(|check| match check {
        Check::Dependencies => dependencies(),
        Check::Crates => crates(),
        Check::Deb => install(&deb),
        Check::Pod => pod::run(&minimal_debian()?, &deb),
    })
}

/// Its check of advisories is left out, since that fetches their database.
fn dependencies() -> Result<()> {
    crate::conda::install("cargo-deny")?;
    let mut deny = command(conda("cargo-deny", "cargo-deny"));
    deny.args(["--locked", "check", "bans", "licenses", "sources"]);
    deny.run()
}

fn crates() -> Result<()> {
    let mut package = shell::cargo();
    package.args(["package", "--locked", "--allow-dirty", "--workspace"]);
    package.args(["--exclude=xtask", "--exclude=pilotlight-tests"]);
    package.run()
}

/// An archive of it, in the cache.
fn minimal_debian() -> Result<PathBuf> {
    let archive = shell::cache()?.join("bookworm-minimal.tar");
    if !archive.exists() {
        let (partial, mut make) = (archive.with_extension("partial.tar"), vm::mmdebstrap()?);
        make.args(["--variant=minbase", "bookworm"]).arg(&partial);
        watch("Debian 12", &mut make)?;
        std::fs::rename(partial, &archive)?;
    }
    Ok(archive)
}

fn install(deb: &Path) -> Result<()> {
    const SCRIPT: &str = r#"mount -t tmpfs tmpfs "$0"; cd "$0"; tar -xf "$1"
        cp "$2" pilotlight.deb; cp "$3" basic; mount -t proc proc proc; mount --rbind /sys sys
        chroot . sh -ec 'apt-get update; apt-get install --yes /pilotlight.deb; id pilotlight-agent' >&2
        chroot . pilotlight record -o - -- /basic 1000"#;
    let (root, mut unshare) = (tempfile::tempdir()?, command("unshare"));
    unshare.args(["--mount", "--pid", "--fork", "sh", "-ec", SCRIPT]);
    unshare.args([root.path(), &minimal_debian()?, deb, &program("basic.c")]);
    let stacks = Stacks::parse(&unshare.read()?);
    println!("{}", stacks.assert_path("main;outer;inner"));
    Ok(())
}
