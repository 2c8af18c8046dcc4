//! Builds fixtures and asks for their names.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};

use object::{Object, ObjectSection, ObjectSymbol};
use profiler_user::symbols::{Naming, ObjectRef, Symbol, SymbolOptions, Symbolizer};
use tempfile::TempDir;

/// The frames of the call in `nested.c`, with DWARF.
pub const NESTED: &str = "inner nested.c:15; middle nested.c:20; outer nested.c:25";

/// A scratch folder that holds a copy of the fixtures.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/symbols/fixtures");
        for entry in fs::read_dir(fixtures).unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), folder.0.path().join(entry.file_name())).unwrap();
        }
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn sh(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        let output = (command.args(["-ec", script]).current_dir(&self.0).output()).unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{script}\n{errors}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Builds `nested.c` as `app`, with DWARF, and returns the offset of its call.
    pub fn nested(&self, flags: &str) -> u64 {
        let script = format!("gcc -O2 -g -DSALT=1 -Wl,--build-id {flags} nested.c -o app; ./app");
        self.sh(&script).trim().parse().unwrap()
    }

    /// The file offset of the first symbol whose name holds `part`.
    pub fn offset(&self, binary: &str, part: &str) -> u64 {
        let bytes = fs::read(self.path(binary)).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let mut symbols = file.symbols();
        let symbol = (symbols.find(|s| s.name().is_ok_and(|name| name.contains(part)))).unwrap();
        let section = file.section_by_index(symbol.section_index().unwrap());
        let section = section.unwrap();
        symbol.address() - section.address() + section.file_range().unwrap().0
    }

    pub fn open(&self, name: &str) -> Target {
        Target::new(File::open(self.path(name)).unwrap(), self.path(name))
    }

    /// Opens a file as a process whose root is the subfolder `root` would see it.
    pub fn open_in_root(&self, name: &str) -> Target {
        Target {
            root: Some(File::open(self.path("root")).unwrap()),
            path: name.into(),
            ..self.open(&format!("root{name}"))
        }
    }
}

pub struct Target {
    pub id: u128,
    pub file: File,
    pub path: PathBuf,
    pub root: Option<File>,
    pub build_id: Option<Vec<u8>>,
}

impl Target {
    pub fn new(file: File, path: PathBuf) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let cache = object::ReadCache::new(file.try_clone().unwrap());
        let parsed = object::File::parse(&cache).ok();
        Self {
            id: u128::MAX - u128::from(NEXT.fetch_add(1, Ordering::Relaxed)),
            build_id: parsed.and_then(|elf| Some(elf.build_id().ok()??.to_vec())),
            file,
            path,
            root: None,
        }
    }

    pub fn object(&self) -> ObjectRef<'_> {
        ObjectRef {
            id: self.id,
            file: &self.file,
            path: &self.path,
            root: self.root.as_ref().map(File::as_fd),
            build_id: self.build_id.as_deref(),
        }
    }

    /// `name file:line; ...`, innermost first.
    pub fn frames(&self, symbolizer: &mut Symbolizer, offset: u64) -> String {
        let show = |symbol: &Symbol| match (&symbol.file, symbol.line) {
            (Some(file), Some(line)) => {
                format!(
                    "{} {}:{line}",
                    symbol.name,
                    file.rsplit('/').next().unwrap()
                )
            }
            _ => symbol.name.clone(),
        };
        let frames = symbolizer.user(&self.object(), &[offset]).remove(0);
        frames.iter().map(show).collect::<Vec<_>>().join("; ")
    }

    pub fn naming(&self, symbolizer: &mut Symbolizer) -> Naming {
        symbolizer.describe(&self.object())
    }

    pub fn build_id_hex(&self) -> String {
        let bytes = self.build_id.iter().flatten();
        bytes.map(|byte| format!("{byte:02x}")).collect()
    }
}

pub fn symbolizer() -> Symbolizer {
    Symbolizer::new(SymbolOptions::default())
}
