//! `cargo xtask dist`: for each architecture a tarball and a .deb, with the same files.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::shell::{self, Run, command, root};

const VERSION: &str = env!("CARGO_PKG_VERSION");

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
        return pack(
            arch.unwrap_or_default(),
            &std::path::absolute(binary)?,
            &out,
        );
    }
    for arch in options.arch.map_or(Arch::ALL.to_vec(), |only| vec![only]) {
        arch.prepare()?;
        let mut cargo = arch.cargo(&["build", "--release", "--package", "pilotlight"]);
        let built = shell::build_with(&format!("release build for {}", arch.name()), &mut cargo)?;
        pack(arch, built.executable("pilotlight")?, &out)?;
    }
    Ok(())
}

fn pack(arch: Arch, binary: &Path, out: &Path) -> Result<()> {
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

    let deb = out.join(format!("pilotlight_{VERSION}_{}.deb", arch.in_debian()));
    describe_for_debian(arch, &tree, binary)?;
    let mut dpkg = command("dpkg-deb");
    dpkg.args(["--root-owner-group", "-Zgzip", "--build"])
        .args([&tree, &deb]);
    dpkg.read()
        .context("a .deb needs dpkg-deb, from the package dpkg")?;
    println!("{}", deb.display());
    Ok(())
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

fn describe_for_debian(arch: Arch, tree: &Path, binary: &Path) -> Result<()> {
    let size = command("du").arg("-sk").arg(tree).read()?;
    let control = format!(
        "Package: pilotlight
Version: {VERSION}
Architecture: {}
Maintainer: The Pilotlight authors
Installed-Size: {}
Depends: {}, systemd | systemd-sysusers
Section: devel
Priority: optional
Description: continuous profiler for Linux
 An agent that samples whole stacks with eBPF, and a collector that stores
 them and shows where the time went.
",
        arch.in_debian(),
        size.split_whitespace().next().unwrap_or("0"),
        libraries(arch, binary)?,
    );
    fs::write(place(tree, "DEBIAN/control")?, control)?;
    let configs = FILES
        .iter()
        .filter_map(|(from, _)| from.strip_prefix("deploy/config/"));
    let configs = String::from_iter(configs.flat_map(|name| ["/etc/pilotlight/", name, "\n"]));
    fs::write(tree.join("DEBIAN/conffiles"), configs)?;
    for script in ["postinst", "prerm"] {
        fs::copy(
            root().join("deploy/debian").join(script),
            tree.join("DEBIAN").join(script),
        )?;
    }
    for path in ["DEBIAN", "DEBIAN/postinst", "DEBIAN/prerm"] {
        fs::set_permissions(tree.join(path), fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}

/// The packages of the shared libraries that the binary needs, with their least versions.
fn libraries(arch: Arch, binary: &Path) -> Result<String> {
    // The tool insists on a source package around it.
    let source = tempfile::tempdir()?;
    fs::write(
        place(source.path(), "debian/control")?,
        "Source: pilotlight\n",
    )?;
    let mut tool = command("dpkg-shlibdeps");
    fs::copy(
        binary,
        place(source.path(), "debian/pilotlight/usr/bin/pilotlight")?,
    )?;
    fs::create_dir(source.path().join("debian/pilotlight/DEBIAN"))?;
    if !arch.is_own() {
        tool.env("DEB_HOST_ARCH", arch.in_debian());
        tool.arg(format!("-l{}/lib", arch.libraries()));
    }
    let found = tool
        .args(["-O", "debian/pilotlight/usr/bin/pilotlight"])
        .current_dir(&source)
        .read();
    let found = found.context("a .deb needs dpkg-shlibdeps, from the package dpkg-dev")?;
    // It names the cross compiler's copies of them.
    let (found, name) = (
        found.trim().trim_start_matches("shlibs:Depends="),
        arch.in_debian(),
    );
    Ok((found.replace(&format!("-{name}-cross"), "")).replace(&format!(":{name}"), ""))
}
