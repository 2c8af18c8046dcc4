//! Fetches Debian's kernels into the cache, without installing them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pilotlight_tests::machine::find;

use super::debian;
use crate::arch::Arch;
use crate::progress::watch;
use crate::shell::{self, Run, command};

/// Downloads into `$FOLDER` the kernel of `$SERIES` that the package `$NEWEST` depends on.
const DOWNLOAD: &str = r#"cd "$FOLDER" &&
    package=$(apt-cache depends "$NEWEST" | grep -o "linux-image-$SERIES\.[^ >]*") &&
    apt-get download -q $package"#;

/// The kernel series under test.
pub const SERIES: [&str; 2] = ["6.1", "6.12"];

/// The Debian 12 package that depends on the newest kernel of a series.
fn newest(arch: Arch, series: &str) -> &'static str {
    match (arch, series) {
        (Arch::X86_64, "6.1") => "linux-image-cloud-amd64",
        (Arch::X86_64, _) => "linux-image-6.12-cloud-amd64",
        (Arch::Arm64, "6.1") => "linux-image-cloud-arm64",
        (Arch::Arm64, _) => "linux-image-6.12-arm64-16k",
    }
}

/// The modules that tests use, under `kernel/`.
const MODULES: &[&str] = &[
    "crypto/af_alg.ko",
    "crypto/algif_hash.ko",
    "crypto/wp512.ko",
    "drivers/block/brd.ko",
    "fs/overlayfs/overlay.ko",
];
/// Those that an arm64 guest needs for its disk, unless they are built in. `init.sh` has their order.
const FOR_DISK: &[&str] = &[
    "crypto/crc32c_generic.ko",
    "drivers/block/virtio_blk.ko",
    "drivers/virtio/virtio.ko",
    "drivers/virtio/virtio_mmio.ko",
    "drivers/virtio/virtio_ring.ko",
    "fs/ext4/ext4.ko",
    "fs/jbd2/jbd2.ko",
    "fs/mbcache.ko",
    "lib/crc16.ko",
];

/// Whether the cache has every kernel, or apt is here to fetch them.
pub fn can_fetch(arch: Arch) -> bool {
    let is_cached = |series: &&str| folder(arch, series).is_ok_and(|it| is_whole(&it));
    find("apt-get").is_some() || SERIES.iter().all(is_cached)
}

pub fn fetch_all(arch: Arch) -> Result<()> {
    (SERIES.iter()).try_for_each(|series| fetch(arch, series).map(drop))
}

fn folder(arch: Arch, series: &str) -> Result<PathBuf> {
    let suffix = if arch == Arch::Arm64 { "-arm64" } else { "" };
    Ok(shell::cache()?.join(format!("linux-{series}{suffix}")))
}

fn is_whole(folder: &Path) -> bool {
    (MODULES.iter()).all(|module| folder.join("modules").join(file_name(module)).exists())
}

/// A folder that holds `vmlinuz` and `modules/`.
pub fn fetch(arch: Arch, series: &str) -> Result<PathBuf> {
    let folder = folder(arch, series)?;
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
        .arg(download(arch, series, work.path())?)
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
    let for_disk = FOR_DISK.iter().filter(|_| arch == Arch::Arm64);
    for module in MODULES.iter().chain(for_disk) {
        let path = modules.join("kernel").join(module);
        let packed = path.with_extension("ko.xz");
        if packed.exists() {
            command("xz").arg("-d").arg(packed).run()?;
        } else if !path.exists() && FOR_DISK.contains(module) {
            continue;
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
fn download(arch: Arch, series: &str, work: &Path) -> Result<PathBuf> {
    let folder = work.join("download");
    fs::create_dir(&folder)?;
    let variables = [
        ("FOLDER", folder.as_os_str()),
        ("SERIES", series.as_ref()),
        ("NEWEST", newest(arch, series).as_ref()),
    ];
    if !arch.is_own() || !command("sh").args(["-c", DOWNLOAD]).envs(variables).works() {
        let hook = format!("--extract-hook=export APT_CONFIG=$MMDEBSTRAP_APT_CONFIG; {DOWNLOAD}");
        let mut bootstrap = debian::bootstrap(
            debian::Release::Bookworm,
            arch,
            &[hook],
            Path::new("/dev/null"),
        )?;
        bootstrap.env("TMPDIR", work).envs(variables);
        watch(&format!("Linux {series}"), &mut bootstrap)?;
    }
    let package = fs::read_dir(folder)?.next();
    Ok(package.context("apt-get fetched nothing")??.path())
}
