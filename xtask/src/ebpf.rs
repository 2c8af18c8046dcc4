//! Builds the eBPF programs with stable Rust, and rewrites the committed objects.

#[path = "../../profiler-user/fingerprint.rs"]
mod fingerprint;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use object::build::elf::{Builder, SectionData};

use crate::shell::{self, Run};

/// The last release that borrows rustc's own LLVM; later ones need the system's.
const LINKER_VERSION: &str = "0.10.3";
const TARGET: &str = "bpfel-unknown-none";
const TARGET_DIR: &str = "target/ebpf";

pub fn run() -> Result<()> {
    let linker = linker()?;
    let root = shell::root();
    let built = root
        .join(TARGET_DIR)
        .join(TARGET)
        .join("release/profiler-ebpf");
    for architecture in fingerprint::ARCHITECTURES {
        cargo("build", architecture, Some(&linker))?.run()?;
        let object = fingerprint::object(architecture);
        fs::write(root.join(&object), without_dwarf(&fs::read(&built)?)?)?;
        eprintln!("wrote {object}");
    }
    fs::write(root.join(fingerprint::RECORD), fingerprint::compute(root)?)?;
    Ok(())
}

/// Runs rustfmt and clippy on the eBPF crate, which is outside the workspace.
pub fn lint() -> Result<()> {
    let format = [
        "fmt",
        "--check",
        "--manifest-path",
        "profiler-ebpf/Cargo.toml",
    ];
    shell::cargo().args(format).run()?;
    fingerprint::ARCHITECTURES
        .iter()
        .try_for_each(|architecture| {
            cargo("clippy", architecture, None)?
                .args(["--locked", "--", "-D", "warnings"])
                .run()
        })
}

fn cargo(subcommand: &str, architecture: &str, linker: Option<&Path>) -> Result<Command> {
    let library = standard_library()?;
    let mut flags: Vec<String> = [
        &format!(r#"--cfg=bpf_target_arch="{architecture}""#),
        "-Cdebuginfo=2",
        "-Clink-arg=--btf",
        // Otherwise each small `memset` or `memmove` is a call to a loop over bytes.
        "-Clink-arg=--disable-expand-memcpy-in-order",
        "-Ctarget-cpu=v3",
    ]
    .map(String::from)
    .into();
    flags.extend(linker.map(|linker| format!("-Clinker={}", linker.display())));
    // BTF holds the path of every source file, and the object must not depend on who built it.
    let mut remap =
        |from: &Path, to| flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    remap(shell::root(), "pilotlight");
    remap(&library, "library");
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home
        .or_else(|| Some(env::home_dir()?.join(".cargo")))
        .unwrap_or_default();
    for registry in fs::read_dir(home.join("registry/src"))
        .into_iter()
        .flatten()
        .flatten()
    {
        remap(&registry.path(), "crates");
    }

    let mut cargo = shell::cargo();
    cargo
        .args([
            subcommand,
            "--release",
            "--target",
            TARGET,
            "-Zbuild-std=core",
        ])
        .args([
            "--manifest-path",
            "profiler-ebpf/Cargo.toml",
            "--target-dir",
            TARGET_DIR,
        ])
        // There is no prebuilt `core` for this target, and building it is an unstable feature.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", &library)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(cargo)
}

/// Installs `bpf-linker` into the cache, where it is on nobody's `PATH`.
fn linker() -> Result<PathBuf> {
    let folder = shell::cache()?.join(format!("bpf-linker-{LINKER_VERSION}"));
    let linker = folder.join("bin/bpf-linker");
    if !linker.is_file() {
        let name = format!("bpf-linker@{LINKER_VERSION}");
        shell::cargo()
            .args(["install", &name, "--locked", "--root"])
            .arg(&folder)
            .run()?;
    }
    Ok(linker)
}

/// The source of the standard library: rustup's, or else conda-forge's copy in the cache.
fn standard_library() -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let present = |library: &Path| library.join("core/src/lib.rs").is_file();
    let sysroot = shell::command("rustc")
        .args(["--print", "sysroot"])
        .read()?;
    let version = shell::command("rustc").arg("--version").read()?;
    let version = version
        .split_whitespace()
        .nth(1)
        .context("rustc gave no version")?;
    let prefix = shell::cache()?.join(format!("rust-src-{version}"));
    let (own, cached) = (
        Path::new(sysroot.trim()).join(LIBRARY),
        prefix.join(LIBRARY),
    );

    if !present(&own) && !present(&cached) {
        let added = shell::command("rustup")
            .args(["component", "add", "rust-src"])
            .works();
        if !added {
            crate::conda::create([(prefix, format!("rust-src={version}"))])?;
        }
    }
    match [own, cached].into_iter().find(|library| present(library)) {
        Some(library) => Ok(library),
        None => bail!("`rustup component add rust-src` failed: install rust-src {version} by hand"),
    }
}

/// Keeps only the functions of `.BTF.ext`. aya copies a section's lines for each function in it.
fn cut_lines(section: &mut Vec<u8>) {
    // `hdr_len` and `line_info_off`. Then come `line_info_len`, and the place of CO-RE's records.
    let [header, lines] = [4, 16].map(|at| {
        let word: [u8; 4] = std::array::from_fn(|byte| section[at + byte]);
        u32::from_le_bytes(word) as usize
    });
    section.truncate(header + lines);
    section[20..header].fill(0);
}

/// The linker makes BTF from DWARF, which is then dead weight.
fn without_dwarf(object: &[u8]) -> Result<Vec<u8>> {
    let mut elf = Builder::read(object)?;
    for section in &mut elf.sections {
        let unused: [&[u8]; 3] = [b".debug", b".rel.debug", b".rel.BTF.ext"];
        section.delete = unused.iter().any(|start| section.name.starts_with(start));
        if let (b".BTF.ext", SectionData::Data(bytes)) = (&*section.name, &mut section.data) {
            cut_lines(bytes.to_mut());
        }
    }
    elf.delete_orphans();
    // LLVM keeps section names among the symbols' names, and the writer wants them apart.
    let names = elf.sections.add();
    names.name = ".shstrtab".into();
    (names.sh_type, names.data) = (object::elf::SHT_STRTAB, SectionData::SectionString);
    let mut stripped = Vec::new();
    elf.write(&mut stripped)?;
    Ok(stripped)
}
