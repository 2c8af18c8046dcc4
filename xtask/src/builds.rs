//! The builds of PHP and Python that neither Debian 12 nor conda-forge has. `builds.sh` says where each is from.

use std::fs;
use std::path::Path;

use anyhow::Result;
use pilotlight_tests::machine::{MUSL_PYTHON, built};
use pilotlight_tests::php::{self, UNPACKED};

use crate::apt::{self, PACKAGE_ITSELF, Package};
use crate::progress::watch;
use crate::shell::{self, command};

const SCRIPT: &str = include_str!("builds.sh");

const TOOLS: &[Package] = &[
    ("apache2", "apache2-bin"),
    ("apxs", "apache2-dev"),
    ("make", "build-essential"),
    ("musl-gcc", "musl-tools"),
    (PACKAGE_ITSELF, "libffi-dev"),
    ("patchelf", "patchelf"),
    ("pkg-config", "pkg-config"),
    ("xz", "xz-utils"),
    (PACKAGE_ITSELF, "debian-archive-keyring"),
];

pub fn install_matrix() -> Result<()> {
    UNPACKED.into_iter().try_for_each(install_php)?;
    install(MUSL_PYTHON, &built(MUSL_PYTHON))
}

/// One of [`UNPACKED`].
pub fn install_php(build: &str) -> Result<()> {
    install(&format!("php-{build}"), &php::folder(build))
}

/// Does nothing if the cache has it.
fn install(build: &str, folder: &Path) -> Result<()> {
    let record = folder.join("installed.txt");
    if record.exists() {
        return Ok(());
    }
    apt::require(TOOLS)?;
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir_all(folder)?;
    let work = tempfile::tempdir_in(shell::cache()?)?;
    let mut script = command("sh");
    script.args(["-c", SCRIPT, "sh", build]);
    script.arg(folder).arg(work.path());
    watch(build, &mut script)?;
    Ok(fs::write(record, build)?)
}
