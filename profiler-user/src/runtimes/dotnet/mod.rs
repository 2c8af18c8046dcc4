//! .NET: recognises CoreCLR, in `libcoreclr.so` or in a single-file program.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;
mod instance;
mod service;
mod statement;
#[cfg(test)]
mod tests;
mod versions;

use std::collections::BTreeMap;
use std::sync::Arc;

use memchr::memmem;
use profiler_model::Language;
use profiler_unwind::runtime::dotnet::Dotnet;
use profiler_unwind::runtime::{OWNER_MARK, RuntimeInfo};
use serde::{Deserialize, Serialize};

use self::instance::Attached;
pub(crate) use self::statement::Statement;
use self::versions::Build;
use super::{Candidate, Instance, Recognised, Runtime, Unread, doubt_on_arm64};
use crate::binary::elf::Segment;
use crate::binary::source::Source;
use crate::binary::tables::Mark;

/// A single-file program has 8 MiB of code.
const MAX_SEGMENT_BYTES: u64 = 32 << 20;
/// As in `@(#)Version 8.0.1525.16413`, which is 8.0.15.
const VERSION: &[u8] = b"@(#)Version ";
/// From .NET 9, the library describes some of its structs in JSON.
const CONTRACT: &[u8] = br#"{"version":0,"baseline":"empty","types":"#;

#[derive(Serialize, Deserialize)]
pub(super) struct Facts {
    version: [u32; 3],
    /// `g_dacTable`, from the base.
    globals: u64,
    /// The offsets of the members of `Module` that it describes.
    module: BTreeMap<String, u16>,
    marks: Vec<Mark>,
}

/// The text in the binary's data that starts so, without that start.
fn text_after(binary: &Candidate, start: &[u8]) -> Option<String> {
    let mut data = binary.elf.segments.iter().rev().filter(|it| !it.is_code());
    data.find_map(|segment| {
        let bytes = contents(binary, segment)?;
        let rest = &bytes[memmem::find(&bytes, start)? + start.len()..];
        Some(String::from_utf8_lossy(&rest[..memchr::memchr(0, rest)?]).into())
    })
}

fn contents(binary: &Candidate, segment: &Segment) -> Option<Vec<u8>> {
    Source::bytes(binary.file, segment.offset, segment.size, MAX_SEGMENT_BYTES)
}

fn version(text: &str) -> Option<[u32; 3]> {
    let mut numbers = text
        .split(['.', ' '])
        .map(|number| number.parse::<u32>().ok());
    // The third number ends in the year of the build.
    Some([numbers.next()??, numbers.next()??, numbers.next()?? / 100])
}

/// `types` starts with an object of structs, and goes on with the rest of the contract.
fn module_members(types: &str) -> Option<BTreeMap<String, u16>> {
    let mut values = serde_json::Deserializer::from_str(types).into_iter::<serde_json::Value>();
    let types = values.next()?.ok()?;
    let members = types.get("Module")?.as_object()?.iter();
    let offset = |value: &serde_json::Value| u16::try_from(value.as_u64()?).ok();
    Some(
        members
            .filter_map(|(name, at)| Some((name.clone(), offset(at)?)))
            .collect(),
    )
}

/// All of the code that is not special says whose the process's generated code is.
fn marks(binary: &Candidate) -> Option<Vec<Mark>> {
    let segment = binary.code().next()?;
    let code = contents(binary, segment)?;
    let mut special = arch::special_code(&code)?;
    special.sort_by_key(|(range, _)| range.start);
    let (mut marks, mut done) = (Vec::new(), 0);
    for (range, mark) in special {
        marks.push((done..range.start, OWNER_MARK));
        done = range.end;
        marks.push((range, mark));
    }
    marks.push((done..code.len(), OWNER_MARK));
    let offset = |at: usize| segment.offset + at as u64;
    let placed = marks.into_iter().map(|(range, mark)| Mark {
        range: offset(range.start)..offset(range.end),
        mark,
    });
    Some(placed.collect())
}

pub(super) struct CoreClr {
    version: [u32; 3],
    build: Build,
    marks: Vec<Mark>,
}

/// What `dotnet`, and each application's own launcher, looks up in `libhostfxr.so`.
const HOST_ENTRY: &[u8] = b"hostfxr_main_startupinfo";
const MAX_HOST_CONSTANTS_BYTES: u64 = 32 << 10;

impl Recognised for CoreClr {
    const UNREAD: Unread = super::unread::DOTNET;
    const LIBRARIES: &[&str] = &["libcoreclr.so"];
    type Facts = Facts;

    fn examine(binary: &Candidate) -> Option<Result<Facts, String>> {
        let globals = binary.export("g_dacTable")?.start;
        let read = || {
            let version = text_after(binary, VERSION).and_then(|text| version(&text));
            let version = version.ok_or("this .NET does not say which version it is")?;
            Build::row(version)?;
            let unknown = "this build of .NET has code that is not known";
            let module = text_after(binary, CONTRACT).and_then(|types| module_members(&types));
            Ok(Facts {
                version,
                globals: binary.elf.relative(globals).ok_or(unknown)?,
                module: module.unwrap_or_default(),
                marks: marks(binary).ok_or(unknown)?,
            })
        };
        Some(read())
    }

    fn foretold_by(binary: &Candidate) -> Option<&'static str> {
        let constants = binary.elf.section(".rodata")?;
        let constants = constants.bytes(binary.file, MAX_HOST_CONSTANTS_BYTES)?;
        memchr::memmem::find(&constants, HOST_ENTRY)?;
        Some(RuntimeInfo::step_of::<Dotnet>())
    }

    fn new(facts: Facts) -> Result<Self, String> {
        Ok(Self {
            version: facts.version,
            build: Build::row(facts.version)?.described(facts.globals, &facts.module),
            marks: facts.marks,
        })
    }
}

impl Runtime for CoreClr {
    fn description(&self) -> String {
        let [major, minor, patch] = self.version;
        format!(".NET {major}.{minor}.{patch}")
    }

    fn doubt(&self) -> Option<String> {
        let precompiled = "whose precompiled code is untested on arm64";
        let doubt = || format!("it is {}, {precompiled}", self.description());
        doubt_on_arm64(self, self.version[0] == 10)
            .or_else(|| cfg!(target_arch = "aarch64").then(doubt))
    }

    fn language(&self) -> Language {
        Language::Dotnet
    }

    fn info(&self) -> RuntimeInfo {
        RuntimeInfo::new::<Dotnet>(&self.build.layout)
    }

    fn marks(&self) -> Vec<Mark> {
        self.marks.clone()
    }

    fn attach(self: Arc<Self>, pid: u32) -> Box<dyn Instance> {
        Box::new(Attached::new(pid, self.build))
    }

    fn can_walk_late(&self) -> bool {
        true
    }
}
