//! Fetches Debian's kernels into the cache, without installing them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pilotlight_tests::machine::find;

use crate::apt::{self, PACKAGE_ITSELF, Package};
use crate::progress::watch;
use crate::shell::{self, Run, command};

/// Debian 12.
const SUITE: &str = "bookworm";
/// What sets up apt for a release that is not the host's. It knows Debian's mirrors.
const BOOTSTRAP: &[Package] = &[
    ("mmdebstrap", "mmdebstrap"),
    (PACKAGE_ITSELF, "debian-archive-keyring"),
];

/// Downloads into `$FOLDER` the kernel of `$SERIES` that the package `$NEWEST` depends on.
const DOWNLOAD: &str = r#"cd "$FOLDER" &&
    package=$(apt-cache depends "$NEWEST" | grep -o "linux-image-$SERIES\.[^ >]*") &&
    apt-get download -q $package"#;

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
    "drivers/block/brd.ko",
    "fs/overlayfs/overlay.ko",
];

/// Whether the cache has every kernel, or apt is here to fetch them.
pub fn can_fetch() -> bool {
    let is_cached = |(series, _): &(&str, &str)| folder(series).is_ok_and(|it| is_whole(&it));
    find("apt-get").is_some() || SERIES.iter().all(is_cached)
}

pub fn fetch_all() -> Result<()> {
    (SERIES.iter()).try_for_each(|(series, _)| fetch(series).map(drop))
}

fn folder(series: &str) -> Result<PathBuf> {
    Ok(shell::cache()?.join(format!("linux-{series}")))
}

fn is_whole(folder: &Path) -> bool {
    (MODULES.iter()).all(|module| folder.join("modules").join(file_name(module)).exists())
}

/// A folder that holds `vmlinuz` and `modules/`.
pub fn fetch(series: &str) -> Result<PathBuf> {
    let folder = folder(series)?;
    if is_whole(&folder) {
        return Ok(folder);
    }
    ensure!(
        find("apt-get").is_some(),
        "apt fetches the guests' kernels: copy {} from a machine that has it",
        folder.display()
    );
    let work = tempfile::tempdir_in(shell::cache()?)?;
    let unpacked = work.path().join("unpacked");
    command("dpkg")
        .arg("-x")
        .arg(download(series, work.path())?)
        .arg(&unpacked)
        .run()?;

    let kept = work.path().join("kept");
    fs::create_dir_all(kept.join("modules"))?;
    let release = fs::read_dir(unpacked.join("boot"))?
        .flatten()
        .find_map(|file| {
            Some(
                file.file_name()
                    .to_str()?
                    .strip_prefix("vmlinuz-")?
                    .to_owned(),
            )
        })
        .context("the package has no kernel")?;
    fs::rename(
        unpacked.join(format!("boot/vmlinuz-{release}")),
        kept.join("vmlinuz"),
    )?;
    let modules = ["lib", "usr/lib"].map(|lib| unpacked.join(lib).join("modules").join(&release));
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

/// Downloads the package of a series' newest kernel: by the host's lists, so from its own mirror,
/// if they have it, and else by lists of Debian 12 that are fetched for this alone.
fn download(series: &str, work: &Path) -> Result<PathBuf> {
    let folder = work.join("download");
    fs::create_dir(&folder)?;
    let newest = SERIES.iter().find(|(name, _)| *name == series);
    let variables = [
        ("FOLDER", folder.as_os_str()),
        ("SERIES", series.as_ref()),
        ("NEWEST", newest.context("no such kernel")?.1.as_ref()),
    ];
    if !command("sh").args(["-c", DOWNLOAD]).envs(variables).works() {
        apt::require(BOOTSTRAP)?;
        // The host's proxies, and its other settings for downloads.
        let settings = command("apt-config").args(["dump", "Acquire"]).read()?;
        let settings = settings
            .lines()
            .filter(|line| !line.starts_with("Acquire::IndexTargets") && !line.ends_with(" \"\";"));
        let mut bootstrap = command("mmdebstrap");
        bootstrap
            .args(["--mode=chrootless", "--variant=extract", "--arch=amd64"])
            .args(settings.map(|line| format!("--aptopt={line}")))
            .arg(format!(
                "--extract-hook=export APT_CONFIG=$MMDEBSTRAP_APT_CONFIG; {DOWNLOAD}"
            ))
            .args([SUITE, "/dev/null"])
            .env("TMPDIR", work)
            .envs(variables);
        watch(&format!("Linux {series}"), &mut bootstrap)?;
    }
    let package = fs::read_dir(folder)?.next();
    Ok(package.context("apt-get fetched nothing")??.path())
}
