//! Compiles the programs in `workloads/`, once for each content and set of flags.
//!
//! A source file may ask for flags of its own, in a line that starts with `// Flags:`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::machine::{cache, tool};
use crate::{cmd, run};

/// No frame pointers, and every call in the source is a call in the binary.
const C_FLAGS: &[&str] = &["-O2", "-fomit-frame-pointer", "-fno-optimize-sibling-calls"];

/// The path of a file in `workloads/`.
pub fn source(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("workloads")
        .join(file)
}

/// Compiles a workload in the usual way. The program is named after the file.
pub fn program(file: &str) -> PathBuf {
    Build::of(file).finish()
}

/// `basic.c` as a program called `name`, whose stack is `main;outer;NAME_inner`.
pub fn basic(name: &str) -> Build {
    Build::of("basic.c")
        .named(name)
        .flags(&[&format!("-DINNER={name}_inner")])
}

/// How to compile one workload.
pub struct Build {
    source: PathBuf,
    name: String,
    compiler: &'static str,
    flags: Vec<String>,
}

impl Build {
    pub fn of(file: &str) -> Self {
        let (name, extension) = file.rsplit_once('.').unwrap();
        let (compiler, flags) = match extension {
            "c" => ("gcc", C_FLAGS),
            "cpp" => ("g++", C_FLAGS),
            "rs" => ("rustc", &["--edition=2024", "-Copt-level=3"][..]),
            "go" => ("go", &["build"][..]),
            _ => panic!("no compiler for {file}"),
        };
        let source = source(file);
        let text = fs::read_to_string(&source).unwrap();
        let own = text
            .lines()
            .filter_map(|line| line.strip_prefix("// Flags:"));
        let own: Vec<_> = own.flat_map(str::split_whitespace).collect();
        let build = Self {
            source,
            name: name.into(),
            compiler,
            flags: Vec::new(),
        };
        build.flags(flags).flags(&own)
    }

    pub fn named(self, name: &str) -> Self {
        Self {
            name: name.into(),
            ..self
        }
    }

    pub fn compiler(self, compiler: &'static str) -> Self {
        Self { compiler, ..self }
    }

    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|&flag| flag.to_owned()));
        self
    }

    /// Returns the path of the program. Other tests share the file: copy it to change it.
    pub fn finish(self) -> PathBuf {
        let compiler = || cmd!(tool(self.compiler));
        once(&self.content(), &self.name, |partial| {
            self.compile(compiler(), partial)
        })
    }

    /// The path of the program for an arm64 guest, and the path at which [`Self::finish`] will look
    /// for it there. Its C code signs its return addresses, which Debian 12's does not.
    pub fn finish_for_arm64(self) -> (PathBuf, PathBuf) {
        const GCC: &str = "aarch64-linux-gnu-gcc";
        let content = self.content();
        let program = once(&[&content, &b"arm64"[..]].concat(), &self.name, |partial| {
            let mut compiler = match self.compiler {
                "go" => cmd!(tool("go")),
                _ => cmd!(tool(GCC), "-mbranch-protection=standard"),
            };
            compiler.envs([("GOARCH", "arm64"), ("CC", GCC)]);
            let has_c = fs::read_to_string(&self.source)
                .unwrap()
                .contains("import \"C\"");
            compiler.env("CGO_ENABLED", u8::from(has_c).to_string());
            self.compile(compiler, partial);
        });
        (program, folder_for(&content).join(&self.name))
    }

    fn compile(&self, mut compiler: Command, output: &Path) {
        (compiler.args(&self.flags).arg("-o").arg(output)).arg(&self.source);
        // Stable rustc cannot be asked for the legacy mangling by name.
        compiler.env("RUSTC_BOOTSTRAP", "1");
        run(compiler);
    }

    fn content(&self) -> Vec<u8> {
        // Debug information holds the source's path, which differs between checkouts.
        let (name, path) = (&self.name, self.source.display());
        let mut content = format!("{name} {path} {} {:?}", self.compiler, self.flags).into_bytes();
        for path in [&self.source, &source("workload.h")] {
            content.extend(fs::read(path).unwrap());
        }
        content
    }
}

fn folder_for(content: &[u8]) -> PathBuf {
    let key = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(content));
    cache().unwrap().join("workloads").join(key)
}

/// The path of a file or folder in the cache, which `make` writes unless it has for this `content`.
pub(crate) fn once(content: &[u8], name: &str, make: impl FnOnce(&Path)) -> PathBuf {
    let folder = folder_for(content);
    let made = folder.join(name);
    fs::create_dir_all(&folder).unwrap();
    let lock = fs::File::create(folder.join(".lock")).unwrap();
    lock.lock().unwrap();
    if !made.exists() {
        let partial = folder.join("partial");
        make(&partial);
        fs::rename(partial, &made).unwrap();
    }
    made
}

/// Writes a program with this content.
pub fn install(path: &Path, content: &[u8]) {
    let draft = tempfile::NamedTempFile::new().unwrap();
    fs::write(&draft, content).unwrap();
    copy(draft.path(), path);
}

/// Copies a program to a new file, and makes the folders that lead to it.
///
/// Another process does the writing. If we held the file open, a process that another test forked
/// meanwhile would inherit the descriptor, and running the program would fail with ETXTBSY.
pub fn copy(from: &Path, to: &Path) {
    let script = r#"mkdir -p "${1%/*}"; rm -f "$1"; cp "$0" "$1"; chmod 755 "$1""#;
    run(cmd!("sh", "-ec", script, from, to));
}
