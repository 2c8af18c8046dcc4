//! Builds the guest's root file system, an initramfs: busybox, Pilotlight, tests and workloads.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pilotlight_tests::workload::Build;
use pilotlight_tests::{java, machine, workload};
use tempfile::TempDir;

use super::debian::System;
use crate::arch::Arch;
use crate::conda;
use crate::shell::{self, Artifacts, Run, command};

/// An x86-64 guest has no compiler, and an arm64 guest only a slow one for C. So the workloads of
/// their tests are built here.
fn workloads(arch: Arch) -> Vec<Build> {
    let plain = [
        "awaits.c",
        "awkward.c",
        "basic.c",
        "deep.c",
        "fibers.c",
        "heap.go",
        "labelled.c",
        "pages.c",
        "waits.c",
    ];
    let own: &[&str] = match arch {
        Arch::X86_64 => &[
            "family.c",
            "i386.c",
            "kernel_code.c",
            "moved.c",
            "packets.c",
            "same_pid.c",
        ],
        Arch::Arm64 => &["contended.c", "server.go"],
    };
    let stripped = [
        Build::of("switches.go").flags(&["-ldflags=-s -w"]),
        Build::of("pprof_labels.go").flags(&["-buildmode=pie", "-ldflags=-s -w"]),
    ];
    let more = stripped.into_iter().chain([
        Build::of("tasks/parked.go")
            .named("parked")
            .flags(&["-ldflags=-s -w"]),
        Build::of("leaks/leak.go").named("leak"),
    ]);
    let named = ["first", "second", "third"].map(workload::basic);
    (plain.iter().chain(own).map(|file| Build::of(file)))
        .chain(named)
        .chain(more.filter(|_| arch == Arch::Arm64))
        .chain([workload::basic("second").flags(&["-static"])])
        .chain([Build::of("../../examples/interpreter/tiny.c").named("tiny")])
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
    pub fn new(script: &str, busybox: &Path) -> Result<Self> {
        let image = Self(tempfile::tempdir()?);
        fs::create_dir(image.path("/"))?;
        image.add(busybox, "/bin/busybox")?;
        fs::write(image.path("/script"), script)?;
        image.add_executable(include_bytes!("init.sh"), "/init")?;
        Ok(image)
    }

    /// With programs of this machine in `/bin`, and the files of `folder` in `/in`.
    pub fn with_programs(script: &str, programs: &[PathBuf], folder: &Path) -> Result<Self> {
        let image = Self::new(script, Path::new("/bin/busybox"))?;
        for program in programs {
            let name = program.file_name().unwrap_or_default();
            image.add_program(program, Path::new("/bin").join(name))?;
        }
        image.add_folder(folder, Path::new("/in"))?;
        Ok(image)
    }

    /// With this machine's own runtimes.
    pub fn for_x86_64(script: &str, pilotlight: &Path, tests: &Path) -> Result<Self> {
        let image = Self::new(script, Path::new("/bin/busybox"))?;
        image.add_program(pilotlight, "/bin/pilotlight")?;
        image.add_program(tests, "/bin/e2e")?;
        image.add_program(&machine::tool("crun"), "/bin/crun")?;
        image.add_program(&machine::tool("setarch"), "/usr/bin/setarch")?;
        let workloads = workloads(Arch::X86_64).into_iter().map(Build::finish);
        for program in workloads.chain([machine::conda("node-20", "node")]) {
            image.add_program(&program, in_guest(&program)?)?;
        }
        image.add_program(&machine::tool("php8.2"), "/bin/php8.2")?;
        image.add_program(Path::new("/usr/bin/perl"), "/usr/bin/perl")?;
        image.add_python()?;
        Ok(image)
    }

    /// The runtimes and the libraries are on the system's disk.
    pub fn for_arm64(
        script: &str,
        system: &System,
        pilotlight: &Path,
        built: &Artifacts,
    ) -> Result<Self> {
        let image = Self::new(script, &system.root().join("usr/bin/busybox"))?;
        image.add(pilotlight, "/bin/pilotlight")?;
        for name in ["capture", "e2e"] {
            image.add(built.executable(name)?, Path::new("/bin").join(name))?;
        }
        for build in workloads(Arch::Arm64) {
            let (program, in_cache) = build.finish_for_arm64();
            image.add(&program, in_guest(&in_cache)?)?;
        }
        if system.dotnet().exists() {
            image.add_executable(&super::dotnet::program(&system.dotnet())?, "/bin/shop")?;
        }
        conda::install("openjdk-8")?;
        image.add_tree(&java::classes(), &in_guest(&java::classes())?)?;
        image.add_tree(&workload::source(""), &workload::source(""))?;
        image.add_folder(
            &shell::root().join("include"),
            &shell::root().join("include"),
        )?;
        Ok(image)
    }

    pub fn add_modules(&self, kernel: &Path) -> Result<()> {
        self.add_folder(&kernel.join("modules"), Path::new("/modules"))
    }

    /// Adds what the end-to-end tests need on any architecture.
    pub fn add_tests(&self, kernel: &Path) -> Result<()> {
        self.add_modules(kernel)?;
        // The sources are the keys under which the tests find the compiled workloads.
        for folder in ["", "stacks", "../../examples/interpreter"].map(workload::source) {
            self.add_folder(&folder, &folder)?;
        }
        Ok(())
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

    fn add_executable(&self, content: &[u8], inside: &str) -> Result<()> {
        fs::write(self.path(inside), content)?;
        Ok(fs::set_permissions(
            self.path(inside),
            fs::Permissions::from_mode(0o755),
        )?)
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

    fn add_tree(&self, folder: &Path, inside: &Path) -> Result<()> {
        fs::create_dir_all(self.path(inside))?;
        command("cp")
            .arg("-RT")
            .arg(folder)
            .arg(self.path(inside))
            .run()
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
