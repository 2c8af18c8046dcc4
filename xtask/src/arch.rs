//! The architectures that Pilotlight is built for, and how to build for the other one.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::apt::{self, PACKAGE_ITSELF, Package};
use crate::progress::watch;
use crate::shell::{self, Run, command};

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Arch {
    #[default]
    #[value(name = "x86-64", alias = "amd64")]
    X86_64,
    #[value(alias = "aarch64")]
    Arm64,
}

/// What builds for arm64 on x86-64, and runs the results.
pub const CROSS: &[Package] = &[
    ("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu"),
    ("qemu-aarch64", "qemu-user"),
    (PACKAGE_ITSELF, "libc6-dev-arm64-cross"),
];

impl Arch {
    pub const ALL: [Self; 2] = [Self::X86_64, Self::Arm64];

    /// As Rust, the kernel and QEMU call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub fn in_debian(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    pub fn is_own(self) -> bool {
        self.name() == std::env::consts::ARCH
    }

    pub fn target(self) -> String {
        format!("{}-unknown-linux-gnu", self.name())
    }

    /// Where Debian's cross compiler keeps its C library.
    pub fn libraries(self) -> String {
        format!("/usr/{}-linux-gnu", self.name())
    }

    /// Installs what [`Self::cargo`] needs.
    pub fn prepare(self) -> Result<()> {
        if self.is_own() {
            return Ok(());
        }
        if self == Self::Arm64 {
            apt::require(CROSS)?;
        }
        add_target(&self.target())
    }

    /// A cargo command that builds for it. What it runs, runs in QEMU's user mode.
    pub fn cargo(self, arguments: &[&str]) -> Command {
        let (mut cargo, name, target) = (shell::cargo(), self.name(), self.target());
        cargo.args(arguments);
        if !self.is_own() {
            let key = format!("CARGO_TARGET_{}", target.to_uppercase().replace('-', "_"));
            let runner = format!("qemu-{name} -L {}", self.libraries());
            cargo.args(["--target", &target]);
            cargo.env(format!("{key}_LINKER"), format!("{name}-linux-gnu-gcc"));
            cargo.env(format!("{key}_RUNNER"), runner);
        }
        cargo
    }

    /// A command that runs one of its programs here.
    pub fn run(self, program: &std::path::Path) -> Command {
        if self.is_own() {
            return command(program);
        }
        let mut qemu = command(format!("qemu-{}", self.name()));
        qemu.arg("-L").arg(self.libraries()).arg(program);
        qemu
    }
}

/// Installs Rust's standard library for a target.
pub fn add_target(target: &str) -> Result<()> {
    let library = command("rustc")
        .args(["--print", "target-libdir", "--target", target])
        .read()?;
    if fs::exists(library.trim())? {
        return Ok(());
    }
    watch(target, command("rustup").args(["target", "add", target]))
        .map(drop)
        .with_context(|| format!("rustup cannot add Rust's standard library for {target}"))
}
