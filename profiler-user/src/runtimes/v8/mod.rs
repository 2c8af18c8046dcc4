//! Node.js and Deno: recognises their V8, in the executable or in `libnode.so`.

mod calls;
mod compiled;
mod deno;
mod exits;
mod functions;
mod instance;
mod intact;
mod peeled;
mod strings;
mod tables;
#[cfg(test)]
mod tests;
mod translations;
mod versions;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use object::elf::{SHT_DYNSYM, SHT_SYMTAB};
use profiler_model::Language;
use profiler_unwind::runtime::RuntimeInfo;
use profiler_unwind::runtime::v8::{V8, mark};
use serde::{Deserialize, Serialize};

use self::deno::{Builtins, Image};
use self::instance::Attached;
use self::translations::Translations;
use self::versions::{Build, Host, VERSIONS, Version};
use super::candidate::Symbols;
use super::{Candidate, Instance, Recognised, Runtime, Unread, machine};
use crate::binary::elf::Elf;
use crate::binary::source::Source;
use crate::binary::tables::Mark;

/// No build of V8 has less code, so the symbols of other binaries need not be read.
const MIN_CODE_BYTES: u64 = 4 << 20;

const VERSION: &str = "_ZN2v88internal7Version6m";
const CONSTANT: &str = "v8dbg_";
const BUILTINS: &str = "v8_Default_embedded_blob_code_";
/// Two functions, which return the address and the size of the builtins.
const BUILTINS_GETTERS: [&str; 2] = [
    "_ZN2v88internal23DefaultEmbeddedBlobCodeEv",
    "_ZN2v88internal27DefaultEmbeddedBlobCodeSizeEv",
];
/// The bytecode handlers are the last of the builtins.
const FIRST_HANDLER: &str = "Builtins_WideHandler";
const BYTECODE_SIZES: &str = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE";

/// The beginnings of the names of functions that only pass a call on.
const DISPATCH: &[&str] = &[
    "Builtins_CEntry_",
    "Builtins_CallApiCallback",
    "Builtins_JSBuiltinsConstructStub",
    "Builtins_JSConstructEntry",
    "Builtins_JSConstructStubGeneric",
    "Builtins_JSEntry",
    "Builtins_JSRunMicrotasksEntry",
    "Builtins_ConstructHandler",
    "Builtins_Construct_",
    "Builtins_InterpreterPushArgsThen",
    "v8::internal::(anonymous namespace)::Invoke",
    "v8::internal::Execution::",
];

#[derive(Serialize, Deserialize)]
pub(super) struct Facts {
    #[serde(default)]
    host: Host,
    v8: (u32, u32),
    /// Those of the `v8dbg_` symbols that are used.
    constants: BTreeMap<String, u16>,
    bytecode_sizes: Vec<u8>,
    marks: Vec<Mark>,
    /// If no symbols name them.
    #[serde(skip)]
    builtins: Builtins,
}

fn stripped(name: &str) -> String {
    format!("lacks the symbol {name}; use an unstripped build")
}

fn with_version((major, minor): (u32, u32), why: String) -> String {
    format!("V8 {major}.{minor} {why}")
}

fn version(host: Host, v8: (u32, u32)) -> Result<&'static Version, String> {
    let rows = || VERSIONS.iter().filter(|row| row.host == host);
    rows().find(|row| row.v8 == v8).ok_or_else(|| {
        let known = Vec::from_iter(rows().map(|row| row.release)).join(", ");
        let flag = match host {
            Host::Node => "--perf-basic-prof",
            Host::Deno => "--v8-flags=--perf-basic-prof",
        };
        format!(
            "is not that of {} {known}; run with {flag} for names",
            host.name()
        )
    })
}

fn build(
    version: &'static Version,
    constant: impl Fn(&str) -> Option<u16>,
    bytecode_sizes: Vec<u8>,
) -> Result<Build, String> {
    if constant("TaggedSize") == Some(4) {
        return Err("was built with pointer compression".into());
    }
    let constant =
        |name: &str| constant(name).or_else(|| version.stripped.as_ref()?.constant(name));
    Build::new(version, constant, bytecode_sizes)
        .map_err(|name| stripped(&format!("{CONSTANT}{name}")))
}

impl Facts {
    fn of_node(binary: &Candidate) -> Option<Result<Self, String>> {
        let [address, size] = BUILTINS_GETTERS;
        let exported = [VERSION, CONSTANT, BYTECODE_SIZES, address, size];
        let mut symbols = binary.search(SHT_DYNSYM, &exported);
        symbols.get(&format!("{VERSION}ajor_E"))?;
        let kept = [CONSTANT, BYTECODE_SIZES, BUILTINS, FIRST_HANDLER];
        symbols.extend(binary.search(SHT_SYMTAB, &kept));
        let number = |end: &str| binary.read::<u32>(symbols.get(&format!("{VERSION}{end}"))?.start);
        let v8 = (number("ajor_E")?, number("inor_E")?);
        Some(Self::read(binary, &symbols, v8).map_err(|why| with_version(v8, why)))
    }

    fn of_deno(image: Image) -> Option<Result<Self, String>> {
        let v8 = image.version()?;
        let read = || {
            let version = version(Host::Deno, v8)?;
            let shared = build(version, |_| None, Vec::new())?.layout.function_shared;
            let found = version
                .stripped
                .as_ref()
                .and_then(|row| Some((Builtins::find(image, shared)?, image.bytecode_sizes(row)?)));
            let (builtins, bytecode_sizes) =
                found.ok_or("is not built as in the releases of Deno that were checked")?;
            Ok(Self {
                host: Host::Deno,
                v8,
                constants: BTreeMap::new(),
                bytecode_sizes,
                marks: builtins.marks(),
                builtins,
            })
        };
        Some(read().map_err(|why| with_version(v8, why)))
    }

    fn read(binary: &Candidate, symbols: &Symbols, v8: (u32, u32)) -> Result<Self, String> {
        let constants = RefCell::new(BTreeMap::new());
        let constant = |name: &str| {
            let value = binary.read::<u32>(symbols.get(&format!("{CONSTANT}{name}"))?.start)?;
            let value = u16::try_from(value).ok()?;
            constants.borrow_mut().insert(name.to_owned(), value);
            Some(value)
        };
        build(version(Host::Node, v8)?, constant, Vec::new())?;
        let sizes = symbols.get(BYTECODE_SIZES).and_then(|sizes| {
            let offset = binary.elf.offset_of(sizes.start)?;
            Source::bytes(binary.file, offset, sizes.end - sizes.start, 3 * 256)
        });
        let Range { start, end } = builtins(binary, symbols).ok_or_else(|| stripped(BUILTINS))?;
        let handlers = (symbols.get(FIRST_HANDLER))
            .and_then(|handler| binary.elf.offset_of(handler.start))
            .map_or(end, |offset| offset.clamp(start, end));
        let marks = [
            (start..handlers, mark::BUILTIN),
            (handlers..end, mark::HANDLER),
        ];
        Ok(Self {
            host: Host::Node,
            builtins: Builtins::default(),
            v8,
            constants: constants.into_inner(),
            bytecode_sizes: sizes.unwrap_or_default(),
            marks: marks.map(|(range, mark)| Mark { range, mark }).into(),
        })
    }
}

pub(super) struct Node {
    build: Arc<Build>,
    marks: Vec<Mark>,
    builtins: Builtins,
}

impl Recognised for Node {
    const UNREAD: Unread = Unread::compiled("JavaScript");
    type Facts = Facts;

    fn examine(binary: &Candidate) -> Option<Result<Facts, String>> {
        binary.code().find(|code| code.size >= MIN_CODE_BYTES)?;
        Facts::of_node(binary).or_else(|| Facts::of_deno(Image::of(binary)?))
    }

    fn new(facts: Facts) -> Result<Self, String> {
        let constant = |name: &str| facts.constants.get(name).copied();
        let build = version(facts.host, facts.v8)
            .and_then(|version| build(version, constant, facts.bytecode_sizes));
        Ok(Self {
            build: Arc::new(build.map_err(|why| with_version(facts.v8, why))?),
            marks: facts.marks,
            builtins: facts.builtins,
        })
    }
}

/// The file offsets of the builtins' code.
fn builtins(binary: &Candidate, symbols: &Symbols) -> Option<Range<u64>> {
    let [address, size] = BUILTINS_GETTERS;
    let place = |name: &str, getter: &str| match symbols.get(name) {
        Some(symbol) => Some(symbol.start),
        None => machine::first_operand(&machine::decode(binary, symbols.get(getter)?)?),
    };
    let start = binary.elf.offset_of(place(BUILTINS, address)?)?;
    let size: u32 = binary.read(place(&format!("{BUILTINS}size_"), size)?)?;
    Some(start..start.checked_add(size.into())?)
}

impl Runtime for Node {
    fn description(&self) -> String {
        let Version {
            host, release, v8, ..
        } = self.build.version;
        format!("{} {release} (V8 {}.{})", host.name(), v8.0, v8.1)
    }

    fn doubt(&self) -> Option<String> {
        super::doubt_on_arm64(self, self.build.version.release != "2.8")
    }

    fn language(&self) -> Language {
        Language::JavaScript
    }

    fn info(&self) -> RuntimeInfo {
        RuntimeInfo::new::<V8>(&self.build.layout)
    }

    fn marks(&self) -> Vec<Mark> {
        self.marks.clone()
    }

    fn attach(self: Arc<Self>, pid: u32) -> Box<dyn Instance> {
        Box::new(Attached::new(pid, self.build.clone()))
    }

    fn function_at(&self, offset: u64) -> Option<&str> {
        self.builtins.name_at(offset)
    }

    fn is_dispatch(&self, function: &str) -> bool {
        DISPATCH.iter().any(|start| function.starts_with(start))
    }
}

/// Reads any bytes as Deno's binary, and as translations.
pub fn fuzz(bytes: &[u8]) {
    if let Some(elf) = &Elf::parse(bytes) {
        Facts::of_deno(Image { file: &bytes, elf });
    }
    for operands in VERSIONS.iter().filter_map(|row| row.translation_operands) {
        let mut translations = Translations::new(bytes, operands);
        (0..bytes.len().min(64)).for_each(|start| drop(translations.frames(start)));
    }
}
