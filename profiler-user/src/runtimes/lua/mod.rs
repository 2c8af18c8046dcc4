//! Lua 5.1 to 5.5 from PUC-Rio: recognising it in a program or a library.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod instance;
mod landmarks;
mod names;
mod opcodes;
mod order;
mod proto;
pub(super) mod service;
#[cfg(test)]
mod tests;
mod versions;

use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::frame::{BinaryId, Frame, ScriptWords};
use profiler_unwind::runtime::RuntimeInfo;
use profiler_unwind::runtime::lua::layout::{Caller, Layout, NO_REGISTER};
use profiler_unwind::runtime::lua::{CallSite, Lua, PROTO_BYTES, flag, part};
use serde::{Deserialize, Serialize};

use self::instance::Attached;
use self::landmarks::Landmarks;
use self::versions::{Row, Version};
use super::{Candidate, Instance, Recognised, Runtime, Sources, Texts, Unread, machine, unread};
use crate::binary::source::Source;
use crate::binary::tables::Mark;

const MAX_IDENT_BYTES: u64 = 512;

/// Native functions that only lead from one Lua frame to the next, by the starts of their names.
const DISPATCH: &[&str] = &[
    "luaB_",
    "luaD_",
    "luaT_",
    "luaV_",
    "lua_call",
    "lua_cpcall",
    "lua_pcall",
    "lua_resume",
    "auxresume",
    "callTM",
    "precallC",
];
/// The same by their whole names, less what a compiler adds after a dot.
const DISPATCH_NAMES: &[&str] = &["ccall", "f_Ccall", "f_call", "resume", "unroll"];

#[derive(Serialize, Deserialize)]
pub(super) struct Facts {
    version: Version,
    landmarks: Landmarks,
}

impl Facts {
    fn read(binary: &Candidate) -> Result<Self, String> {
        let version = binary.defined("lua_ident").and_then(|ident| {
            let offset = binary.elf.offset_of(ident.start)?;
            let text = binary.file.c_string(offset, MAX_IDENT_BYTES)?;
            Version::parse(&String::from_utf8_lossy(&text))
        });
        let version = version.ok_or("it is Lua, of a version that it does not tell")?;
        let row = version.row()?;
        let landmarks = (binary.defined("lua_resume"))
            .and_then(|resume| Landmarks::find(binary, &resume, &row))
            .ok_or_else(|| format!("it is Lua {version}, but its loop was not found"))?;
        Ok(Self { version, landmarks })
    }
}

pub(super) struct Interpreter {
    facts: Facts,
    row: Row,
    layout: Layout,
}

impl Recognised for Interpreter {
    const UNREAD: Unread = Unread::interpreted("Lua");
    const ENTRIES: &[&str] = unread::LUA_ENTRIES;
    type Facts = Facts;

    fn examine(binary: &Candidate) -> Option<Result<Facts, String>> {
        let signs = ["lua_pcallk", "lua_pcall", "luaV_execute"];
        signs.into_iter().find_map(|name| binary.defined(name))?;
        // LuaJIT has the interface of 5.1.
        (binary.defined("luaJIT_setmode").is_none()).then(|| Facts::read(binary))
    }

    fn new(facts: Facts) -> Result<Self, String> {
        let (row, found) = (facts.version.row()?, &facts.landmarks);
        let mut layout = Layout {
            protected_state: found.protected_state,
            pc_register: found.pc_register.unwrap_or(NO_REGISTER),
            ..row.layout()
        };
        // A stack through any other call says that its frames are not readable.
        let callers =
            (found.callers.iter()).filter_map(|&(at, distance)| Caller::new(at, distance));
        (layout.callers.iter_mut().zip(callers)).for_each(|(place, caller)| *place = caller);
        Ok(Self { facts, row, layout })
    }
}

impl Runtime for Interpreter {
    fn description(&self) -> String {
        format!("Lua {}", self.facts.version)
    }

    fn language(&self) -> Language {
        Language::Lua
    }

    fn info(&self) -> RuntimeInfo {
        RuntimeInfo::new::<Lua>(&self.layout)
    }

    fn marks(&self) -> Vec<Mark> {
        self.facts.landmarks.marks.clone()
    }

    fn attach(self: Arc<Self>, pid: u32) -> Box<dyn Instance> {
        Box::new(Attached::new(pid, self.row))
    }

    fn is_dispatch(&self, function: &str) -> bool {
        let plain = function.split('.').next().unwrap_or(function);
        DISPATCH_NAMES.contains(&plain) || DISPATCH.iter().any(|start| function.starts_with(start))
    }

    fn arrange(&self, mut frames: Vec<Frame>, binary: BinaryId, is_whole: bool) -> Vec<Frame> {
        if !self.row.keeps_pc {
            order::drop_unstarted(&mut frames, binary);
        }
        order::arrange(&frames, binary, is_whole, &self.facts.landmarks.resume)
    }
}

/// The script that the command runs. A program that embeds Lua keeps its own name.
fn script(command: &str) -> Option<&str> {
    let program = command.split('\0').next()?.rsplit('/').next()?;
    let is_number = |letter: char| letter.is_ascii_digit() || ".-".contains(letter);
    (program.strip_prefix("lua")?.chars().all(is_number)).then(|| service::script(command))?
}

/// Takes the same bytes for a process's memory, with a function at its start, for machine code, and
/// for each kind of text.
pub fn fuzz(bytes: &[u8]) {
    struct Copies<'a>(&'a [u8]);
    impl Texts for Copies<'_> {
        fn text(&self, key: u64) -> Option<&[u8]> {
            match key == part::key(1, part::PROTO) {
                true => self.0.get(..PROTO_BYTES),
                false => self.0.get(PROTO_BYTES..),
            }
        }
    }
    let sources = Sources {
        time: 0,
        known_until: 0,
        memory: &bytes,
        texts: &Copies(bytes),
    };
    for version in [(1, 5), (2, 4), (3, 6), (4, 8), (5, 0)] {
        let row = Version(version.0, version.1).row();
        let mut instance = Attached::new(0, row.expect("a known version"));
        for position in 0..32 {
            let frame = ScriptWords {
                binary: BinaryId::NONE,
                small: position << flag::BITS,
                words: [1, 1, CallSite::new(0, position).0],
            };
            instance.name(Frame::Script(frame), &sources);
        }
    }
    let code = machine::decode_bytes(bytes, 0);
    (0..code.len().min(64)).for_each(|call| _ = arch::first_argument(&code, call));
    arch::calls_with_address(&code).for_each(drop);
    machine::returns_from(bytes, 0, 0).for_each(drop);
    let text = String::from_utf8_lossy(bytes);
    Version::parse(&text);
    script(&text);
}
