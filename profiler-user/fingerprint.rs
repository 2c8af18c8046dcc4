//! The hash that ties the committed eBPF objects to their sources.
//!
//! The build script checks it and `cargo xtask build-ebpf` writes it, so both include this file.

use std::path::{Path, PathBuf};
use std::{fs, io};

use xxhash_rust::xxh3::Xxh3;

/// Those that have an object, as Rust's `target_arch` names them.
pub const ARCHITECTURES: &[&str] = &["aarch64", "x86_64"];
/// Relative to the root of the repository, like the paths below.
pub const RECORD: &str = "profiler-user/bpf/fingerprint";
pub const INPUTS: &[&str] = &[
    "profiler-ebpf/Cargo.lock",
    "profiler-ebpf/Cargo.toml",
    "profiler-ebpf/src",
    "profiler-unwind/src",
];

pub fn object(architecture: &str) -> String {
    format!("profiler-user/bpf/{architecture}.o")
}

/// What [`RECORD`] must hold.
pub fn compute(root: &Path) -> io::Result<String> {
    let mut hash = Xxh3::new();
    let mut pending: Vec<PathBuf> = INPUTS.iter().map(|input| root.join(input)).collect();
    pending.extend(ARCHITECTURES.iter().map(|name| root.join(object(name))));
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            let entries = fs::read_dir(&path)?.map(|entry| entry.map(|entry| entry.path()));
            let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
            entries.retain(|entry| entry.is_dir() || entry.extension().is_some_and(|e| e == "rs"));
            entries.sort();
            pending.extend(entries);
        } else {
            hash.update(&fs::read(&path)?);
        }
    }
    Ok(format!("{:032x}\n", hash.digest128()))
}
