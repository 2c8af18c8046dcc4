//! The builds of Ruby that the tests run.

use std::process::Command;

use crate::machine::{IS_ARM64, conda, full_matrix, tool};

/// Debian's 3.1, which is stripped. The others are from conda-forge.
pub const DEBIAN: &str = "debian";
pub const NEWEST: &str = "4.0";
pub const ALL: [&str; 6] = [DEBIAN, "3.1", "3.2", "3.3", "3.4", NEWEST];

/// conda-forge's 3.2 is built without it.
pub fn has_yjit(version: &str) -> bool {
    version != "3.2"
}

/// Each version that runs live, with and without YJIT, as a title and a command.
pub fn builds() -> Vec<(String, Command)> {
    let mut builds = Vec::new();
    for version in ALL.into_iter().filter(|&it| !IS_ARM64 || it == DEBIAN) {
        for is_compiled in [false, true] {
            let is_usual = [(DEBIAN, false), (NEWEST, true)].contains(&(version, is_compiled));
            if is_usual || (full_matrix() && (!is_compiled || has_yjit(version))) {
                let mut command = ruby(version);
                command.args(is_compiled.then_some("--yjit"));
                let suffix = if is_compiled { " with YJIT" } else { "" };
                builds.push((format!("Ruby {version}{suffix}"), command));
            }
        }
    }
    builds
}

pub fn ruby(version: &str) -> Command {
    let mut command = Command::new(match version {
        DEBIAN => tool("ruby"),
        _ => conda(&format!("ruby-{version}"), "ruby"),
    });
    command.env("LC_ALL", "C.UTF-8");
    command
}
