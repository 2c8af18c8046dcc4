//! Fails the build when the committed eBPF object was not made from the sources beside it.

mod fingerprint;

use std::path::Path;

fn main() {
    let root = Path::new("..");
    let architecture = std::env::var("CARGO_CFG_TARGET_ARCH").unwrap_or_default();
    if !fingerprint::ARCHITECTURES.contains(&architecture.as_str()) {
        println!("cargo::error=the agent has not been ported to {architecture}");
    }
    println!("cargo::rustc-env=OBJECT_ARCH={architecture}");
    // A packaged crate has the objects, and not their sources.
    if Path::new("Cargo.toml.orig").exists() {
        return;
    }
    let object = fingerprint::object(&architecture);
    for input in fingerprint::INPUTS
        .iter()
        .chain([&fingerprint::RECORD, &object.as_str()])
    {
        println!("cargo::rerun-if-changed=../{input}");
    }
    let recorded = std::fs::read_to_string(root.join(fingerprint::RECORD)).ok();
    if recorded.is_none() || recorded != fingerprint::compute(root).ok() {
        println!(
            "cargo::error={object} does not match the sources in profiler-ebpf and profiler-unwind: \
             run `cargo xtask build-ebpf`"
        );
    }
}
