//! The JDKs, and the workloads that are written in Java.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::machine::{IS_ARM64, conda, full_matrix};
use crate::workload::{once, source};
use crate::{cmd, run};

pub const OLDEST: u32 = if IS_ARM64 { 17 } else { 8 };
pub const NEWEST: u32 = if IS_ARM64 { 17 } else { 25 };
/// Every release that is read.
pub const ALL: [u32; 5] = [8, 11, 17, 21, 25];

/// Those that this run tests live. An arm64 guest has those of its release of Debian.
pub fn versions() -> Vec<u32> {
    let is_live = |version: &u32| match IS_ARM64 {
        true => Path::new(&format!("/usr/lib/jvm/java-{version}-openjdk-arm64")).exists(),
        false => full_matrix() || [OLDEST, NEWEST].contains(version),
    };
    let live = Vec::from_iter(ALL.into_iter().filter(is_live));
    assert!(!live.is_empty(), "this guest has no JDK");
    live
}

/// The folder that has a JDK's `bin`, `lib` and `include`.
pub fn home(version: u32) -> PathBuf {
    let java = conda(&format!("openjdk-{version}"), "java");
    java.canonicalize()
        .unwrap()
        .ancestors()
        .nth(2)
        .unwrap()
        .into()
}

/// The classes of all of `workloads/java`, which the oldest JDK compiles.
pub fn classes() -> PathBuf {
    let files = fs::read_dir(source("java"))
        .unwrap()
        .map(|it| it.unwrap().path());
    let mut sources =
        Vec::from_iter(files.filter(|it| it.extension().is_some_and(|end| end == "java")));
    sources.sort();
    let content = Vec::from_iter(sources.iter().flat_map(|path| fs::read(path).unwrap()));
    once(&content, "classes", |folder| {
        fs::create_dir_all(folder).unwrap();
        let mut javac = cmd!(home(OLDEST).join("bin/javac"), "-d", folder);
        javac.args(&sources);
        run(javac);
    })
}

/// `java` with these options and the workloads' classes. The main class is still to be added.
pub fn java(version: u32, options: &[&str]) -> Command {
    let mut command = cmd!(home(version).join("bin/java"), "-cp", classes());
    command.args(options).env_remove("JAVA_TOOL_OPTIONS");
    command
}
