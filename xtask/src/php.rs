//! The builds of PHP that neither Debian 12 nor conda-forge has. `php.sh` says where each is from.

use std::fs;

use anyhow::Result;
use pilotlight_tests::php::{self, UNPACKED};

use crate::apt::{self, PACKAGE_ITSELF, Package};
use crate::progress::watch;
use crate::shell::{self, command};

const SCRIPT: &str = include_str!("php.sh");

const TOOLS: &[Package] = &[
    ("apache2", "apache2-bin"),
    ("apxs", "apache2-dev"),
    ("make", "build-essential"),
    ("patchelf", "patchelf"),
    ("pkg-config", "pkg-config"),
    ("xz", "xz-utils"),
    (PACKAGE_ITSELF, "debian-archive-keyring"),
];

pub fn install_matrix() -> Result<()> {
    UNPACKED.into_iter().try_for_each(install)
}

/// Makes one of [`UNPACKED`], unless the cache has it.
pub fn install(build: &str) -> Result<()> {
    let folder = php::folder(build);
    let record = folder.join("installed.txt");
    if record.exists() {
        return Ok(());
    }
    apt::require(TOOLS)?;
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    let work = tempfile::tempdir_in(shell::cache()?)?;
    let mut script = command("sh");
    script.args(["-c", SCRIPT, "sh", build]);
    script.arg(&folder).arg(work.path());
    watch(&format!("PHP {build}"), &mut script)?;
    Ok(fs::write(record, build)?)
}
