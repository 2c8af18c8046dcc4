//! The package for Debian and Ubuntu.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{DESCRIPTION, FILES, SUMMARY, VERSION, place};
use crate::arch::Arch;
use crate::shell::{Run, command, root};

pub fn build(arch: Arch, tree: &Path, libraries: &str, out: &Path) -> Result<PathBuf> {
    let deb = out.join(format!("pilotlight_{VERSION}_{}.deb", arch.in_debian()));
    describe(arch, tree, libraries)?;
    let mut dpkg = command("dpkg-deb");
    dpkg.args(["--root-owner-group", "-Zgzip", "--build"])
        .args([tree, &deb]);
    dpkg.read()
        .context("a .deb needs dpkg-deb, from the package dpkg")?;
    Ok(deb)
}

fn describe(arch: Arch, tree: &Path, libraries: &str) -> Result<()> {
    let size = command("du").arg("-sk").arg(tree).read()?;
    let control = format!(
        "Package: pilotlight
Version: {VERSION}
Architecture: {}
Maintainer: The Pilotlight authors
Installed-Size: {}
Depends: {libraries}, systemd | systemd-sysusers
Section: devel
Priority: optional
Description: {SUMMARY}
 {}
",
        arch.in_debian(),
        size.split_whitespace().next().unwrap_or("0"),
        DESCRIPTION.join("\n "),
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
pub fn libraries(arch: Arch, binary: &Path) -> Result<String> {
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
