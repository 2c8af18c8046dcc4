//! `cargo xtask dist`: for each architecture a tarball, a .deb and an .rpm, with the same files.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pilotlight_tests::machine::search_path;

use crate::arch::Arch;
use crate::needs;
use crate::shell::{self, Run, command};

mod deb;
mod rpm;

const SUMMARY: &str = "continuous profiler for Linux";
const DESCRIPTION: [&str; 2] = [
    "An agent that samples whole stacks with eBPF, and a collector that stores",
    "them and shows where the time went.",
];
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// That of RHEL 8 and Debian 10.
const OLDEST_GLIBC: &str = "2.28";
const ZIG: &[&str] = &["cargo-zigbuild==0.*", "ziglang==0.14.*"];

/// From the checkout, to the installed system.
const FILES: &[(&str, &str)] = &[
    ("deploy/config/agent.toml", "etc/pilotlight/"),
    ("deploy/config/collector.toml", "etc/pilotlight/"),
    (
        "deploy/systemd/pilotlight-agent.service",
        "usr/lib/systemd/system/",
    ),
    (
        "deploy/systemd/pilotlight-collector.service",
        "usr/lib/systemd/system/",
    ),
    (
        "deploy/systemd/pilotlight.sysusers",
        "usr/lib/sysusers.d/pilotlight.conf",
    ),
    ("include/pilotlight_frames.h", "usr/include/"),
    ("docs", "usr/share/doc/pilotlight/"),
    ("CHANGELOG.md", "usr/share/doc/pilotlight/"),
    ("README.md", "usr/share/doc/pilotlight/"),
    ("LICENSE-APACHE", "usr/share/doc/pilotlight/"),
    ("LICENSE-MIT", "usr/share/doc/pilotlight/"),
];
const COMPLETIONS: &[(&str, &str)] = &[
    ("bash", "usr/share/bash-completion/completions/pilotlight"),
    (
        "fish",
        "usr/share/fish/vendor_completions.d/pilotlight.fish",
    ),
    ("zsh", "usr/share/zsh/vendor-completions/_pilotlight"),
];

#[derive(clap::Args)]
pub struct Options {
    /// Pack this binary, in place of a release build of the checkout
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Make only this architecture's [default: both; with --binary, this machine's]
    #[arg(long, value_enum)]
    arch: Option<Arch>,
    /// Where to put the packages [default: target/dist]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<()> {
    let out = options.out.unwrap_or_else(|| shell::target().join("dist"));
    if let Some(binary) = options.binary {
        let arch = options
            .arch
            .or(Arch::ALL.into_iter().find(|it| it.is_own()));
        let (arch, binary) = (arch.unwrap_or_default(), std::path::absolute(binary)?);
        return pack(arch, &binary, &deb::libraries(arch, &binary)?, &out);
    }
    for arch in options.arch.map_or(Arch::ALL.to_vec(), |only| vec![only]) {
        // dpkg-shlibdeps would ask for the release in which this machine's glibc moved its symbols.
        pack(
            arch,
            &build(arch)?,
            &format!("libc6 (>= {OLDEST_GLIBC})"),
            &out,
        )?;
    }
    Ok(())
}

/// Zig's C compiler and linker know the symbols of each release of glibc.
fn build(arch: Arch) -> Result<PathBuf> {
    arch.prepare()?;
    let tools = needs::venv("zig", ZIG)?.join("bin");
    let mut cargo = shell::cargo();
    cargo.args(["zigbuild", "--locked", "--release", "--package=pilotlight"]);
    cargo.arg(format!("--target={}.{OLDEST_GLIBC}", arch.target()));
    // Asked to drop debug information, that linker drops the symbols too.
    cargo.arg("--config=profile.release.package.pilotlight.strip=false");
    cargo.env("LZMA_API_STATIC", "1");
    let path = [tools].into_iter().chain(search_path());
    cargo.env("PATH", std::env::join_paths(path)?);
    let built = shell::build_with(&format!("release build for {}", arch.name()), &mut cargo)?;
    let linked = built.executable("pilotlight")?;
    let stripped = linked.with_extension("dist");
    let mut strip = command(format!("{}-linux-gnu-objcopy", arch.name()));
    strip.arg("--strip-debug").args([linked, &stripped]).run()?;
    Ok(stripped)
}

/// `libraries` are the Debian packages that the binary needs.
fn pack(arch: Arch, binary: &Path, libraries: &str, out: &Path) -> Result<()> {
    let out = std::path::absolute(out)?;
    fs::create_dir_all(&out).with_context(|| format!("cannot create {}", out.display()))?;
    let (work, name) = (
        tempfile::tempdir()?,
        format!("pilotlight-{VERSION}-{}-linux", arch.name()),
    );
    let tree = work.path().join(&name);
    lay_out(arch, binary, &tree)?;

    let tarball = out.join(format!("{name}.tar.gz"));
    let mut tar = command("tar");
    tar.args(["--owner=0", "--group=0", "--sort=name", "-czf"])
        .arg(&tarball);
    tar.arg("-C").arg(work.path()).arg(&name).run()?;
    println!("{}", tarball.display());

    // The .deb adds its control files to the tree, so it comes last.
    let rpm = rpm::build(arch, &tree, &out)?;
    println!(
        "{}\n{}",
        deb::build(arch, &tree, libraries, &out)?.display(),
        rpm.display()
    );
    write_checksums(&out)
}

/// Of every package in the folder, as `sha256sum --check` reads them.
fn write_checksums(out: &Path) -> Result<()> {
    let mut sum = command("sh");
    sum.args(["-c", "sha256sum pilotlight[-_]* > SHA256SUMS"]);
    sum.current_dir(out).run()
}

/// `path` below `tree`, with the folders that lead to it.
fn place(tree: &Path, path: &str) -> Result<PathBuf> {
    fs::create_dir_all(tree.join(path.rsplit_once('/').map_or("", |(folder, _)| folder)))?;
    Ok(tree.join(path))
}

fn lay_out(arch: Arch, binary: &Path, tree: &Path) -> Result<()> {
    // Its symbols stay, so that it has names in its own profiles.
    let installed = place(tree, "usr/bin/pilotlight")?;
    fs::copy(binary, installed).with_context(|| format!("cannot read {}", binary.display()))?;
    for (from, to) in FILES {
        command("cp")
            .args(["-R", from])
            .arg(place(tree, to)?)
            .run()?;
    }
    for (shell, to) in COMPLETIONS {
        fs::write(
            place(tree, to)?,
            arch.run(binary).args(["completions", shell]).read()?,
        )?;
    }
    let pages = tree.join("usr/share/man/man1");
    arch.run(binary).arg("manual").arg(&pages).run()?;
    command("gzip").arg("-9nr").arg(&pages).run()?;
    command("chmod").args(["-R", "u=rwX,go=rX"]).arg(tree).run()
}
