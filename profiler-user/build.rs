//! Fails the build when the committed eBPF object was not made from the sources beside it.

mod fingerprint;

use std::path::Path;

fn main() {
    let root = Path::new("..");
    for input in fingerprint::INPUTS.iter().chain([&fingerprint::RECORD]) {
        println!("cargo::rerun-if-changed=../{input}");
    }
    let recorded = std::fs::read_to_string(root.join(fingerprint::RECORD)).ok();
    if recorded.is_none() || recorded != fingerprint::compute(root).ok() {
        println!(
            "cargo::error={} does not match the sources in profiler-ebpf and profiler-unwind: \
             run `cargo xtask build-ebpf`",
            fingerprint::OBJECT
        );
    }
}
