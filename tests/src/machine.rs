//! The machine that the tests run on: its privileges, its tools and its speed.

use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::{env, fs};

use tempfile::TempDir;

/// The word on the kernel command line of a guest that `cargo xtask vm` booted.
pub const GUEST_MARK: &str = "pilotlight_guest";

/// The tests run on arm64 only in a guest, which has fewer versions of each runtime.
pub const IS_ARM64: bool = cfg!(target_arch = "aarch64");

/// Their makers' own builds, for [`node_module`].
pub const BUN_ON_ARM64: &str = "@oven/bun-linux-aarch64/bin/bun";
pub const DENO_ON_ARM64: &str = "@deno/linux-arm64-glibc/deno";
pub const BUN: &str = match IS_ARM64 {
    true => BUN_ON_ARM64,
    false => "@oven/bun-linux-x64/bin/bun",
};
pub const DENO: &str = match IS_ARM64 {
    true => DENO_ON_ARM64,
    false => "@deno/linux-x64-glibc/deno",
};

/// A toolchain that `go` fetches for itself, as a module.
pub const NEWEST_GO: &str = "go1.27.1";

/// Whether this is a throw-away guest, where a test may change the whole machine.
pub fn is_guest() -> bool {
    fs::read_to_string("/proc/cmdline").is_ok_and(|line| line.contains(GUEST_MARK))
}

/// The version of Pyroscope's agent for Java.
pub const JAVA_SDK: &str = "2.9.2";

/// Whether to run every version of a runtime, and not only the oldest and the newest.
pub fn full_matrix() -> bool {
    env::var_os("E2E_FULL").is_some()
}

/// Samples a second. An emulated CPU would spend all of its time on a high rate.
pub fn rate() -> u32 {
    if is_guest() { 199 } else { 999 }
}

/// For a short workload that [`rate`] would give too few samples in an arm64 guest.
pub fn high_rate() -> u32 {
    if IS_ARM64 { 799 } else { rate() }
}

/// Whether we are root. See [`needs_root`](crate::needs_root).
pub fn may_profile() -> bool {
    if rustix::process::geteuid().is_root() {
        return true;
    }
    let in_ci = env::var("CI").is_ok_and(|value| value == "true");
    assert!(!in_ci, "this test needs root");
    // Not `eprintln!`, which the test harness would swallow.
    let _ = std::io::stderr().write_all(b"skipped: needs root; run `cargo xtask test`\n");
    false
}

/// Where fetched tools and compiled workloads are kept between runs.
pub fn cache() -> Option<PathBuf> {
    env::var_os("XDG_CACHE_HOME")
        .filter(|folder| !folder.is_empty())
        .map(PathBuf::from)
        .or_else(|| env::home_dir().map(|home| home.join(".cache")))
        .map(|base| base.join("pilotlight"))
}

/// The folders to find programs in: those that `cargo xtask test` fills, then `PATH`.
pub fn search_path() -> Vec<PathBuf> {
    let ours = ["venv/bin", "bin"].map(|folder| Some(cache()?.join(folder)));
    let path = env::var_os("PATH").unwrap_or_default();
    (ours.into_iter().flatten())
        .chain(env::split_paths(&path))
        .chain(["/usr/sbin".into(), "/sbin".into()])
        .collect()
}

/// Finds a program in [`search_path`].
pub fn find(name: &str) -> Option<PathBuf> {
    let mut candidates = search_path().into_iter().map(|folder| folder.join(name));
    candidates.find(|path| path.is_file())
}

/// Finds a program that the test cannot do without.
pub fn tool(name: &str) -> PathBuf {
    find(name).unwrap_or_else(|| panic!("{name} is missing; `cargo xtask test` installs it"))
}

/// A program in the `bin` folder of an environment that `xtask/src/conda.rs` lists.
pub fn conda(environment: &str, program: &str) -> PathBuf {
    let folder = cache().unwrap().join("conda").join(environment);
    let path = folder.join("bin").join(program);
    let name = path.display();
    assert!(
        path.is_file(),
        "{name} is missing; `cargo xtask test` installs it"
    );
    path
}

/// A file or a folder of the Debian packages that `xtask/src/unpacked.rs` lists.
pub fn unpacked(path: &str) -> PathBuf {
    let path = cache().unwrap().join("unpacked").join(path);
    let name = path.display();
    assert!(
        path.exists(),
        "{name} is missing; `cargo xtask test` unpacks it"
    );
    path
}

/// A file of the packages that `package.json` lists.
pub fn node_module(file: &str) -> PathBuf {
    let folder = match IS_ARM64 {
        true => cache().unwrap().join("conda/node_modules"),
        false => PathBuf::from(env!("CARGO_MANIFEST_DIR")).with_file_name("node_modules"),
    };
    let path = folder.join(file);
    let name = path.display();
    assert!(
        path.exists(),
        "{name} is missing; `cargo xtask test` installs it"
    );
    path
}

/// A folder that is removed when dropped. Workloads that give up root can enter it.
pub fn scratch() -> TempDir {
    let mut builder = tempfile::Builder::new();
    builder.permissions(fs::Permissions::from_mode(0o755));
    builder.prefix("pilotlight-").tempdir().unwrap()
}

/// A loopback port that was free a moment ago, for servers that cannot choose their own.
pub fn free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}

/// `xtask/src/builds.rs` makes it, for the full matrix.
pub const MUSL_PYTHON: &str = "python-3.13-musl";

/// The folder of something that is built from Debian's source.
pub fn built(name: &str) -> PathBuf {
    cache().unwrap().join("built").join(name)
}
