//! Node.js: recognises its V8, in the executable or in `libnode.so`.

mod cache;
mod calls;
mod compiled;
mod exits;
mod functions;
mod intact;
mod peeled;
mod reader;
mod service;
mod strings;
mod tables;
#[cfg(test)]
mod tests;
mod versions;

use std::fs;
use std::ops::Range;
use std::sync::Arc;

use object::elf::{SHT_DYNSYM, SHT_SYMTAB};
use profiler_model::Language;
use profiler_unwind::runtime::RuntimeInfo;
use profiler_unwind::runtime::v8::{V8, mark};

use self::reader::V8Reader;
use self::versions::{Build, VERSIONS};
use super::symbols::{self, Symbols};
use super::{Candidate, Detection, Reader, Runtime};
use crate::binary::source::Source;
use crate::binary::tables::Mark;
use crate::process::procfs;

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

pub(super) fn detect(binary: &Candidate) -> Detection {
    binary.code().find(|code| code.size >= MIN_CODE_BYTES)?;
    let [address, size] = BUILTINS_GETTERS;
    let exported = [VERSION, CONSTANT, BYTECODE_SIZES, address, size];
    let mut symbols = symbols::find(binary, SHT_DYNSYM, &exported)?;
    symbols.get(&format!("{VERSION}ajor_E"))?;
    let kept = [CONSTANT, BYTECODE_SIZES, BUILTINS, FIRST_HANDLER];
    symbols.extend(symbols::find(binary, SHT_SYMTAB, &kept).unwrap_or_default());
    let number = |name: &str| binary.read::<u32>(symbols.get(name)?.start);
    let major = number(&format!("{VERSION}ajor_E"))?;
    let minor = number(&format!("{VERSION}inor_E"))?;
    let node = Node::new(binary, &symbols, (major, minor));
    Some(match node {
        Ok(node) => Ok(Arc::new(node)),
        Err(why) => Err(format!("V8 {major}.{minor} {why}")),
    })
}

struct Node {
    build: Build,
    marks: Vec<Mark>,
}

impl Node {
    fn new(binary: &Candidate, symbols: &Symbols, v8: (u32, u32)) -> Result<Self, String> {
        let Some(version) = VERSIONS.iter().find(|version| version.v8 == v8) else {
            let known: Vec<_> = VERSIONS.iter().map(|row| row.node.to_string()).collect();
            return Err(format!(
                "is not that of Node.js {}; run with --perf-basic-prof for names",
                known.join(", ")
            ));
        };
        let constant = |name: &str| {
            let value = binary.read::<u32>(symbols.get(&format!("{CONSTANT}{name}"))?.start)?;
            u16::try_from(value).ok()
        };
        if constant("TaggedSize") == Some(4) {
            return Err("was built with pointer compression".into());
        }
        let sizes = symbols.get(BYTECODE_SIZES).and_then(|sizes| {
            let offset = binary.elf.offset_of(sizes.start)?;
            Source::bytes(binary.file, offset, sizes.end - sizes.start, 3 * 256)
        });
        let stripped = |name: &str| format!("lacks the symbol {name}; use an unstripped build");
        let build = Build::new(version, constant, sizes.unwrap_or_default())
            .map_err(|name| stripped(&format!("{CONSTANT}{name}")))?;
        let Range { start, end } = builtins(binary, symbols).ok_or_else(|| stripped(BUILTINS))?;
        let handlers = (symbols.get(FIRST_HANDLER))
            .and_then(|handler| binary.elf.offset_of(handler.start))
            .map_or(end, |offset| offset.clamp(start, end));
        let marks = [
            (start..handlers, mark::BUILTIN),
            (handlers..end, mark::HANDLER),
        ];
        let marks = marks.map(|(range, mark)| Mark { range, mark }).into();
        Ok(Self { build, marks })
    }
}

/// The file offsets of the builtins' code.
fn builtins(binary: &Candidate, symbols: &Symbols) -> Option<Range<u64>> {
    let [address, size] = BUILTINS_GETTERS;
    let place = |name: &str, getter: &str| match symbols.get(name) {
        Some(symbol) => Some(symbol.start),
        None => first_operand(binary, symbols.get(getter)?.start),
    };
    let start = binary.elf.offset_of(place(BUILTINS, address)?)?;
    let size: u32 = binary.read(place(&format!("{BUILTINS}size_"), size)?)?;
    Some(start..start.checked_add(size.into())?)
}

/// The first address that a short function names.
fn first_operand(binary: &Candidate, function: u64) -> Option<u64> {
    let code: [u8; 32] = binary.read(function)?;
    let decoder = iced_x86::Decoder::with_ip(64, &code, function, iced_x86::DecoderOptions::NONE);
    (decoder.into_iter())
        .take_while(|instruction| instruction.mnemonic() != iced_x86::Mnemonic::Ret)
        .find_map(|instruction| {
            if instruction.is_ip_rel_memory_operand() {
                Some(instruction.ip_rel_memory_address())
            } else {
                instruction.try_immediate(1).ok()
            }
        })
}

impl Runtime for Node {
    fn description(&self) -> String {
        let version = self.build.version;
        format!(
            "Node.js {} (V8 {}.{})",
            version.node, version.v8.0, version.v8.1
        )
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

    fn reader(&self) -> Box<dyn Reader> {
        Box::new(V8Reader::new(self.build.clone()))
    }

    fn is_dispatch(&self, function: &str) -> bool {
        DISPATCH.iter().any(|start| function.starts_with(start))
    }

    fn service_name(&self, pid: u32) -> Option<String> {
        let command = procfs::command_line(pid)?;
        let task = procfs::living_thread(pid);
        let folder = fs::read_link(format!("/proc/{task}/cwd")).unwrap_or_default();
        service::name(command.split('\0'), &folder)
    }
}
