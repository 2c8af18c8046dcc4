//! Builds the guest's only file system, an initramfs: busybox, Pilotlight, tests and workloads.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pilotlight_tests::workload::Build;
use pilotlight_tests::{machine, workload};
use tempfile::TempDir;

use crate::shell::{self, Run, command};

/// The guest has no compiler, so the workloads of its tests are built here.
fn workloads() -> Vec<PathBuf> {
    let plain = [
        "awaits.c",
        "awkward.c",
        "basic.c",
        "deep.c",
        "family.c",
        "fibers.c",
        "heap.go",
        "i386.c",
        "kernel_code.c",
        "labelled.c",
        "moved.c",
        "packets.c",
        "pages.c",
        "same_pid.c",
        "waits.c",
    ];
    let named = ["first", "second", "third"].map(|name| workload::basic(name).finish());
    plain
        .map(workload::program)
        .into_iter()
        .chain(named)
        .chain([workload::basic("second").flags(&["-static"]).finish()])
        .chain([Build::of("../../examples/interpreter/tiny.c")
            .named("tiny")
            .finish()])
        .collect()
}

/// The guest has the cache folder in a place of its own.
fn in_guest(path: &Path) -> Result<PathBuf> {
    let cached = path.strip_prefix(shell::cache()?);
    Ok(cached.map_or(path.into(), |rest| {
        Path::new("/cache/pilotlight").join(rest)
    }))
}

/// A file system in the making.
pub struct Image(TempDir);

impl Image {
    /// An image that runs `script` and powers off.
    pub fn new(script: &str) -> Result<Self> {
        let image = Self(tempfile::tempdir()?);
        fs::create_dir(image.path("/"))?;
        image.add(Path::new("/bin/busybox"), "/bin/busybox")?;
        fs::write(image.path("/script"), script)?;
        fs::write(image.path("/init"), include_str!("init.sh"))?;
        fs::set_permissions(image.path("/init"), fs::Permissions::from_mode(0o755))?;
        Ok(image)
    }

    /// Adds what the end-to-end tests need.
    pub fn add_tests(&self, pilotlight: &Path, tests: &Path, kernel: &Path) -> Result<()> {
        self.add_program(pilotlight, "/bin/pilotlight")?;
        self.add_program(tests, "/bin/e2e")?;
        self.add_program(&machine::tool("crun"), "/bin/crun")?;
        self.add_folder(&kernel.join("modules"), Path::new("/modules"))?;
        // The sources are the keys under which the tests find the compiled workloads.
        self.add_folder(&workload::source(""), &workload::source(""))?;
        for folder in ["stacks", "../../examples/interpreter"].map(workload::source) {
            self.add_folder(&folder, &folder)?;
        }
        for program in workloads()
            .into_iter()
            .chain([machine::conda("node-20", "node")])
        {
            self.add_program(&program, in_guest(&program)?)?;
        }
        self.add_program(&machine::tool("php8.2"), "/bin/php8.2")?;
        self.add_program(Path::new("/usr/bin/perl"), "/usr/bin/perl")?;
        self.add_python()
    }

    /// Debian's, with the few files that it needs to start.
    fn add_python(&self) -> Result<()> {
        const PYTHON: &str = "/usr/bin/python3";
        let script = "import encodings, os; print(os.__file__, *encodings.__path__)";
        let found = command(PYTHON).args(["-c", script]).read()?;
        let (landmark, encodings) = found
            .trim()
            .split_once(' ')
            .context("Python has no library")?;
        self.add(Path::new(landmark), landmark)?;
        self.add_folder(Path::new(encodings), Path::new(encodings))?;
        self.add_program(Path::new(PYTHON), PYTHON)
    }

    /// Packs the image into a file that lives as long as it does.
    pub fn pack(&self) -> Result<PathBuf> {
        command("sh")
            .args([
                "-c",
                "find . | cpio --quiet -o -H newc -R 0:0 > ../initramfs",
            ])
            .current_dir(self.path("/"))
            .run()?;
        Ok(self.0.path().join("initramfs"))
    }

    fn path(&self, inside: impl AsRef<Path>) -> PathBuf {
        let inside = inside.as_ref();
        self.0
            .path()
            .join("root")
            .join(inside.strip_prefix("/").unwrap_or(inside))
    }

    fn add(&self, file: &Path, inside: impl AsRef<Path>) -> Result<()> {
        let copy = self.path(inside);
        fs::create_dir_all(copy.parent().unwrap_or(&copy))?;
        fs::copy(file, copy).with_context(|| format!("cannot copy {}", file.display()))?;
        Ok(())
    }

    fn add_folder(&self, folder: &Path, inside: &Path) -> Result<()> {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.path().is_file() {
                self.add(&entry.path(), inside.join(entry.file_name()))?;
            }
        }
        Ok(())
    }

    /// Adds a program with its shared libraries.
    fn add_program(&self, program: &Path, inside: impl AsRef<Path>) -> Result<()> {
        // ldd fails on a static program, and lists nothing.
        let libraries = command("ldd").arg(program).output()?.stdout;
        for word in String::from_utf8_lossy(&libraries).split_whitespace() {
            if word.starts_with('/') {
                self.add(Path::new(word), in_guest(Path::new(word))?)?;
            }
        }
        self.add(program, inside)
    }
}
