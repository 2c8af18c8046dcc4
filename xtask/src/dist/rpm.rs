//! The package for RHEL, Fedora and SUSE.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{DESCRIPTION, SUMMARY, VERSION};
use crate::apt;
use crate::arch::Arch;
use crate::shell::{Run, command};

/// As the scripts in `deploy/debian`. `$1` counts the versions that will be installed.
const SCRIPTS_AND_FILES: &str = r#"%post
systemd-sysusers pilotlight.conf
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart pilotlight-collector.service pilotlight-agent.service
fi

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now pilotlight-agent.service pilotlight-collector.service
fi

%files
%defattr(-,root,root)
%dir /etc/pilotlight
%config(noreplace) /etc/pilotlight/*
/usr/bin/*
/usr/include/*
/usr/lib/*/*pilotlight*
/usr/lib/systemd/system/*
/usr/share/*/*/*pilotlight*
%doc /usr/share/doc/pilotlight
"#;

pub fn build(arch: Arch, tree: &Path, out: &Path) -> Result<PathBuf> {
    apt::require(&[("rpmbuild", "rpm")])?;
    let work = tempfile::tempdir()?;
    let (spec, name) = (
        work.path().join("spec"),
        format!("pilotlight-{VERSION}-1.{}.rpm", arch.name()),
    );
    // The binary keeps its symbols, so no script is run over the files.
    let text = format!(
        "%global __os_install_post %{{nil}}
%global _build_id_links none
%global _topdir {work}
%global _rpmdir {out}
%global _rpmfilename {name}
%global _buildhost localhost
Name: pilotlight
Version: {VERSION}
Release: 1
Summary: {SUMMARY}
License: {license}
Requires(post): systemd

%description
{description}

%install
cp -aT '{tree}' %{{buildroot}}

{SCRIPTS_AND_FILES}",
        work = work.path().display(),
        out = out.display(),
        license = env!("CARGO_PKG_LICENSE"),
        description = DESCRIPTION.join("\n"),
        tree = tree.display(),
    );
    fs::write(&spec, text)?;
    let mut build = command("rpmbuild");
    build
        .args(["--quiet", "-bb", "--target", arch.name()])
        .arg(spec)
        .read()?;
    Ok(out.join(name))
}
