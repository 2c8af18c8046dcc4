//! LuaJIT 2.1: recognising its VM in a program or a library.
//!
//! The VM is one hand-written function with one unwind rule. Its code gives all offsets that differ
//! between builds, and shows whether the others are as the step expects.

#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod arch;
mod names;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::frame::Frame;
use profiler_unwind::runtime::RuntimeInfo;
use profiler_unwind::runtime::luajit::{Layout, LuaJit};
use serde::{Deserialize, Serialize};

use super::lua::service;
use super::{Candidate, Functions, Instance, Recognised, Runtime, Sources, Unread, unread};
use crate::binary::source::Source;
use crate::binary::tables::{self, Mark};

/// The VM has about 16 KiB.
const VM_BYTES: std::ops::Range<u64> = 10 << 10..32 << 10;
const VERSION: &str = "LuaJIT 2.";
/// A part of the usage text of the `luajit` command.
const COMMAND: &str = "Perform LuaJIT control command";

/// Native functions that only lead from one Lua frame to the next, by the starts of their names.
const DISPATCH: &[&str] = &[
    "lj_",
    "lua_call",
    "lua_cpcall",
    "lua_pcall",
    "lua_resume",
    "docall",
    "pmain",
];

#[derive(Serialize, Deserialize)]
pub(super) struct Facts {
    version: String,
    is_command: bool,
    /// The VM's file offset.
    start: u64,
    code: Code,
}

/// What the VM's code says. Places are offsets in it.
#[derive(Debug, Serialize, Deserialize)]
struct Code {
    /// The length of each stretch of it, and its mark.
    marks: Vec<(u32, u8)>,
    callback: u64,
    /// From `global_State` to the dispatch table.
    dispatch: i32,
    /// From the dispatch table: see [`Layout`].
    state: i32,
    current: i32,
    trace_base: i32,
    traces: i32,
}

impl Code {
    /// These end the sentence "it is LuaJIT 2.1, ...".
    const TOO_OLD: &str = "from before April 2021, whose traces do not say what is inlined where";

    fn unknown(what: &str) -> String {
        format!("in a build whose {what} is not known")
    }
}

/// Joins the instructions that have one mark. Each comes with its length.
fn stretches(marks: impl Iterator<Item = (u32, u8)>) -> Vec<(u32, u8)> {
    let mut all: Vec<(u32, u8)> = Vec::new();
    for (bytes, mark) in marks {
        match all.last_mut() {
            Some((length, last)) if *last == mark => *length += bytes,
            _ => all.push((bytes, mark)),
        }
    }
    all
}

/// The VM's file offset and its code.
fn find_vm(binary: &Candidate) -> Option<(u64, Vec<u8>)> {
    let mut functions = tables::functions(binary.file).into_iter();
    functions.find_map(|function| {
        let place = binary.elf.offsets_of(&function)?;
        let size = Some(place.end - place.start).filter(|size| VM_BYTES.contains(size))?;
        let bytes = binary.file.bytes(place.start, size, VM_BYTES.end)?;
        arch::is_vm(&bytes).then_some((place.start, bytes))
    })
}

/// LuaJIT throws errors with a personality routine of its own. Unlike that of C++ or Rust, it reads
/// no tables, and this shows even in a stripped program that exports nothing.
fn throws_like_luajit(binary: &Candidate) -> bool {
    binary.mentions("_Unwind_GetCFA")
        && binary.mentions("_Unwind_SetIP")
        && !binary.mentions("_Unwind_GetLanguageSpecificData")
}

impl Facts {
    fn read(binary: &Candidate, vm: Option<(u64, Vec<u8>)>) -> Result<Self, String> {
        let text = binary.constant_from(VERSION, |_| true).unwrap_or_default();
        let version = version(text.as_bytes()).unwrap_or("LuaJIT").to_owned();
        let (start, bytes) = vm.ok_or_else(|| {
            format!("it is {version}, built without GC64 or without unwind information")
        })?;
        Ok(Self {
            code: arch::read(&bytes).map_err(|why| format!("it is {version}, {why}"))?,
            is_command: binary.constant_from(COMMAND, |_| true).is_some(),
            version,
            start,
        })
    }
}

fn version(constants: &[u8]) -> Option<&str> {
    let text = &constants[memchr::memmem::find(constants, VERSION.as_bytes())?..];
    let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b".-".contains(byte);
    let rest = text[VERSION.len()..].iter().take(24).take_while(is_part);
    str::from_utf8(&text[..VERSION.len() + rest.count()]).ok()
}

pub(super) struct Vm(Facts);

impl Recognised for Vm {
    const UNREAD: Unread = unread::LUAJIT;
    const LIBRARIES: &[&str] = &["libluajit"];
    type Facts = Facts;

    fn examine(binary: &Candidate) -> Option<Result<Facts, String>> {
        let is_sure = binary.export("luaJIT_setmode").is_some();
        let vm = (is_sure || throws_like_luajit(binary)).then(|| find_vm(binary))?;
        (is_sure || vm.is_some()).then(|| Facts::read(binary, vm))
    }

    fn new(facts: Facts) -> Result<Self, String> {
        Ok(Self(facts))
    }
}

impl Runtime for Vm {
    fn description(&self) -> String {
        self.0.version.clone()
    }

    fn language(&self) -> Language {
        Language::LuaJit
    }

    fn info(&self) -> RuntimeInfo {
        let code = &self.0.code;
        let in_globals = |offset: i32| (i64::from(code.dispatch) + i64::from(offset)) as u64;
        RuntimeInfo::new::<LuaJit>(&Layout {
            state: in_globals(code.state),
            current: in_globals(code.current),
            trace_base: in_globals(code.trace_base),
            traces: in_globals(code.traces),
            dispatch: in_globals(0),
            number_store: profiler_unwind::runtime::luajit::number_store(code.state as u32),
            callback: self.0.start.wrapping_add(code.callback),
        })
    }

    fn marks(&self) -> Vec<Mark> {
        let mut end = self.0.start;
        let marks = self.0.code.marks.iter().map(|&(length, mark)| {
            let start = end;
            end = start.saturating_add(length.into());
            let range = start..end;
            Mark { range, mark }
        });
        marks.collect()
    }

    fn attach(self: Arc<Self>, pid: u32) -> Box<dyn Instance> {
        let is_command = self.0.is_command;
        Box::new(Attached { pid, is_command })
    }

    fn is_dispatch(&self, function: &str) -> bool {
        DISPATCH.iter().any(|start| function.starts_with(start))
    }
}

/// One process. Its frames are named from what the kernel has copied.
struct Attached {
    pid: u32,
    is_command: bool,
}

impl Instance for Attached {
    fn name(&mut self, frame: Frame, sources: &Sources) -> Option<Functions> {
        Some(Arc::new([names::of(frame.script()?, sources.texts)?]))
    }

    /// A program that embeds LuaJIT keeps its own name.
    fn service_name(&self) -> Option<String> {
        self.is_command.then(|| service::name(self.pid))?
    }
}

/// Reads the bytes as a VM's code, and as the names of a function's variables.
pub fn fuzz(bytes: &[u8]) {
    arch::fuzz(bytes);
    version(bytes);
    if let Some((&[slot, position], names)) = bytes.split_first_chunk() {
        names::local(names, slot, position.into());
    }
}
