//! The capabilities that profiling takes.

use anyhow::{Result, bail};
use rustix::thread::CapabilitySet as Set;

/// Any one capability in the set will do. Then its name, and what it is for.
const NEEDS: [(Set, &str, &str); 4] = [
    (
        Set::BPF.union(Set::SYS_ADMIN),
        "CAP_BPF",
        "to load eBPF programs",
    ),
    (
        Set::PERFMON.union(Set::SYS_ADMIN),
        "CAP_PERFMON",
        "to open perf events",
    ),
    (
        Set::SYS_PTRACE,
        "CAP_SYS_PTRACE",
        "to read other processes' mappings",
    ),
    (
        Set::DAC_READ_SEARCH.union(Set::DAC_OVERRIDE),
        "CAP_DAC_READ_SEARCH",
        "to read their binaries",
    ),
];

/// Whether this process has the privileges that profiling takes.
pub fn has_privileges() -> bool {
    check().is_ok()
}

pub(crate) fn check() -> Result<()> {
    let held = rustix::thread::capabilities(None)?.effective;
    let missing: Vec<_> = NEEDS
        .iter()
        .filter(|(any, ..)| !held.intersects(*any))
        .map(|(_, name, purpose)| format!("{name} ({purpose})"))
        .collect();
    if !missing.is_empty() {
        bail!(
            "missing privileges: {}. Run as root, for example with sudo, or grant these capabilities",
            missing.join(", ")
        );
    }
    let mapping = std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    if !mapping.is_empty() && !mapping.split_whitespace().eq(["0", "0", "4294967295"]) {
        bail!(
            "missing privileges: CAP_BPF and CAP_PERFMON do not count inside a user namespace. \
             Run as the host's root, outside rootless containers"
        );
    }
    Ok(())
}
