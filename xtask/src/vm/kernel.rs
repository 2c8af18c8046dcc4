//! Fetches Debian's kernels into the cache, without installing them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::shell::{self, Run, command};

/// The kernel series under test, and the Debian 12 package that depends on the newest of each.
pub const SERIES: &[(&str, &str)] = &[
    ("6.1", "linux-image-cloud-amd64"),
    ("6.12", "linux-image-6.12-cloud-amd64"),
];

/// The modules that tests use, under `kernel/`.
const MODULES: &[&str] = &[
    "crypto/af_alg.ko",
    "crypto/algif_hash.ko",
    "crypto/wp512.ko",
    "fs/overlayfs/overlay.ko",
];

/// A folder that holds `vmlinuz` and `modules/`.
pub fn fetch(series: &str) -> Result<PathBuf> {
    let cache = shell::cache()?;
    let folder = cache.join(format!("linux-{series}"));
    let has = |module: &&str| folder.join("modules").join(file_name(module)).exists();
    if MODULES.iter().all(has) {
        return Ok(folder);
    }

    let work = tempfile::tempdir_in(&cache)?;
    let package = package(series)?;
    command("apt-get")
        .args(["download", "-qq", &package])
        .current_dir(&work)
        .run()?;
    let unpacked = work.path().join("unpacked");
    command("dpkg")
        .arg("-x")
        .arg(only_entry(work.path())?)
        .arg(&unpacked)
        .run()?;

    let kept = work.path().join("kept");
    fs::create_dir_all(kept.join("modules"))?;
    let release = package.trim_start_matches("linux-image-");
    fs::rename(
        unpacked.join(format!("boot/vmlinuz-{release}")),
        kept.join("vmlinuz"),
    )?;
    let modules = ["lib", "usr/lib"].map(|lib| unpacked.join(lib).join("modules").join(release));
    let modules = modules
        .iter()
        .find(|path| path.exists())
        .context("the package has no modules")?;
    for module in MODULES {
        let path = modules.join("kernel").join(module);
        if !path.exists() {
            command("xz")
                .arg("-d")
                .arg(path.with_extension("ko.xz"))
                .run()?;
        }
        fs::rename(path, kept.join("modules").join(file_name(module)))?;
    }
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::rename(kept, &folder)?;
    Ok(folder)
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn only_entry(folder: &Path) -> Result<PathBuf> {
    Ok(fs::read_dir(folder)?
        .next()
        .context("apt-get fetched nothing")??
        .path())
}

/// The package that holds the newest kernel of a series.
fn package(series: &str) -> Result<String> {
    let prefix = format!("linux-image-{series}.");
    let candidates = SERIES.iter().map(|(_, package)| package);
    let depends = command("apt-cache")
        .arg("depends")
        .args(candidates)
        .read()
        .unwrap_or_default();
    let package = depends
        .split_whitespace()
        .find(|word| word.starts_with(&prefix));
    package.map(str::to_owned).with_context(|| {
        format!(
            "apt offers no Debian cloud kernel {series}. Run `apt-get update`; on a system other \
             than Debian 12, copy linux-{series}/ from the cache folder of one"
        )
    })
}
