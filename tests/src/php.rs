//! The builds of PHP that the tests run, each called by its version.

use std::path::PathBuf;

use crate::machine::{IS_ARM64, cache, conda, tool};

/// The build that is thread-safe. It has a module for Apache too.
pub const THREAD_SAFE: &str = "8.4-zts";
/// Those that `xtask/src/builds.rs` puts into the cache, for the full matrix.
pub const UNPACKED: [&str; 3] = ["8.3", "8.4", THREAD_SAFE];

/// The one of [`UNPACKED`] that has a name such as `php-8.3`.
pub fn unpacked(name: &str) -> Option<&str> {
    (name.strip_prefix("php-")).filter(|build| UNPACKED.contains(build))
}

/// Of one of [`UNPACKED`].
pub fn folder(build: &str) -> PathBuf {
    cache().unwrap().join("php").join(build)
}

/// Debian 12's 8.2 is stripped, and so are [`UNPACKED`]. The others are from conda-forge.
pub fn interpreter(build: &str) -> PathBuf {
    match build {
        // An arm64 guest has one, from its own release of Debian.
        "8.2" if IS_ARM64 => tool("php"),
        "8.2" => tool("php8.2"),
        _ if UNPACKED.contains(&build) => {
            let path = folder(build).join("bin/php");
            let advice = "`cargo xtask test --full` installs it";
            assert!(path.is_file(), "PHP {build} is missing; {advice}");
            path
        }
        _ => conda(&format!("php-{build}"), "php"),
    }
}

/// The options that turn OPcache on, with the JIT in this mode. The first loads it, if need be.
pub fn opcache(build: &str, jit: &str) -> Vec<String> {
    let settings = [
        "enable_cli=1",
        "file_update_protection=0",
        "jit_buffer_size=16M",
        &format!("jit={jit}"),
    ];
    let settings = settings.map(|setting| format!("-dopcache.{setting}"));
    let extension = match build {
        "8.5" => None,
        _ if UNPACKED.contains(&build) => Some(folder(build).join("modules/opcache.so")),
        _ => Some("opcache".into()),
    };
    let load = extension.map(|file| format!("-dzend_extension={}", file.display()));
    load.into_iter().chain(settings).collect()
}
