//! Tests against real compilers, linkers and libraries.

mod inference;
mod precompiled;
mod programs;
mod properties;
mod readelf;
mod sweep;

use std::fs;
use std::path::Path;
use std::process::Command;

use object::{Object, ObjectSegment, ObjectSymbol};
use profiler_unwind::arch::{Cfa, Register, Rule};

use super::{Compiled, compile_bytes};

const LIBRARIES: &str = "/usr/lib/x86_64-linux-gnu";

fn run(command: &mut Command) -> String {
    let output = command.output();
    let output = output.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed: {errors}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Compiles a source text. `command` is a compiler and its flags.
fn build(command: &str, file_name: &str, source: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(file_name), source).unwrap();
    let mut words = command.split_whitespace();
    let mut compiler = Command::new(words.next().unwrap());
    run(compiler.current_dir(&folder).arg(file_name).args(words));
    fs::read(folder.path().join("a.out")).unwrap()
}

fn from_rsp(offset: i32) -> Cfa {
    let base = Register::RSP;
    Cfa::Offset { base, offset }
}

/// A binary and its table. Addresses are translated by the `object` crate, not by the code under test.
struct Subject {
    bytes: Vec<u8>,
    compiled: Compiled,
    /// Address, size and file offset.
    segments: Vec<(u64, u64, u64)>,
}

impl Subject {
    fn new(bytes: Vec<u8>) -> Self {
        let file = object::File::parse(&*bytes).unwrap();
        let segments = file.segments();
        let segments = segments.map(|s| (s.address(), s.file_range().1, s.file_range().0));
        Self {
            segments: segments.collect(),
            compiled: compile_bytes(&bytes, &[]).unwrap(),
            bytes,
        }
    }

    fn open(path: impl AsRef<Path>) -> Self {
        let path = Path::new(LIBRARIES).join(path);
        Self::new(fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display())))
    }

    fn elf(&self) -> object::File<'_> {
        object::File::parse(&*self.bytes).unwrap()
    }

    fn offset(&self, address: u64) -> u64 {
        let mut segments = self.segments.iter();
        let found = segments.find(|(start, size, _)| (*start..start + size).contains(&address));
        let (start, _, offset) = found.unwrap();
        address - start + offset
    }

    fn at(&self, address: u64) -> Rule {
        self.compiled.find(self.offset(address))
    }

    fn symbol(&self, name: &str) -> std::ops::Range<u64> {
        let elf = self.elf();
        let mut symbols = elf.symbols().chain(elf.dynamic_symbols());
        let symbol = symbols.find(|symbol| symbol.name() == Ok(name));
        let symbol = symbol.unwrap_or_else(|| panic!("no symbol {name}"));
        symbol.address()..symbol.address() + symbol.size()
    }

    fn at_symbol(&self, name: &str) -> Rule {
        self.at(self.symbol(name).start)
    }

    fn bytes_from(&self, source: &str) -> u64 {
        let mut sources = self.compiled.sources.iter();
        sources.find(|s| s.name == source).map_or(0, |s| s.bytes)
    }
}

/// Removes the section headers, and with them the symbols, as `sstrip` does.
fn without_sections(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[0x28..0x30].fill(0);
    bytes[0x3c..0x40].fill(0);
    bytes
}
