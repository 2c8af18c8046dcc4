//! Language runtimes: recognising one, and naming its frames in each process that runs it.
//!
//! Most live in a binary, and have a step in the kernel. Others are known only by the code that
//! they generate. Both kinds have an [`Instance`] for each process.

mod beam;
mod cache;
mod candidate;
mod caveat;
mod dealing;
mod dotnet;
mod generator;
pub(crate) mod goroutines;
mod hhvm;
mod hotspot;
mod inlining;
mod instance;
mod jitdump;
mod jsc;
mod launchers;
mod logs;
mod lua;
mod luajit;
mod machine;
mod perf_map;
mod perl;
mod php;
mod published;
mod python;
mod requests;
mod ruby;
mod runtime;
pub(crate) mod source_maps;
mod sources;
pub(crate) mod tasks;
#[cfg(test)]
mod tests;
mod thread_local;
mod unread;
mod v8;
mod wasmtime;
mod writer;

use std::sync::Arc;

pub use self::beam::fuzz as fuzz_beam;
pub(crate) use self::candidate::Candidate;
pub(crate) use self::caveat::{Caveat, Unread};
pub(crate) use self::generator::{Generator, JitSample, generated_address};
pub use self::hotspot::fuzz as fuzz_hotspot;
pub(crate) use self::instance::{Changes, Functions, Instance, NamedFrame, Remap, Status, Update};
pub use self::jsc::fuzz as fuzz_jsc;
pub use self::lua::fuzz as fuzz_lua;
pub use self::luajit::fuzz as fuzz_luajit;
pub use self::perl::fuzz as fuzz_perl;
pub(crate) use self::requests::RequestSources;
pub use self::ruby::fuzz as fuzz_ruby;
use self::runtime::{InBinary, Recognised, doubt_on_arm64};
pub(crate) use self::runtime::{Runtime, SavedFacts};
pub(crate) use self::sources::{Recall, Sources, Texts};
pub use self::v8::fuzz as fuzz_v8;

enum Listed {
    InBinary(InBinary),
    /// It is attached to every process that is sampled in generated code. It may block.
    InGeneratedCode(fn(&Generator) -> Box<dyn Instance>),
}

/// Of those that answer for a binary or for an address, the first is taken.
const RUNTIMES: &[Listed] = &[
    Listed::InBinary(InBinary::of::<published::Publisher>()),
    Listed::InBinary(InBinary::of::<php::Engine>()),
    Listed::InBinary(InBinary::of::<python::Interpreter>()),
    Listed::InBinary(InBinary::of::<v8::Node>()),
    Listed::InBinary(InBinary::of::<hotspot::Jvm>()),
    Listed::InBinary(InBinary::of::<dotnet::CoreClr>()),
    Listed::InBinary(InBinary::of::<ruby::Vm>()),
    Listed::InBinary(InBinary::of::<perl::Interpreter>()),
    Listed::InBinary(InBinary::of::<luajit::Vm>()),
    Listed::InBinary(InBinary::of::<lua::Interpreter>()),
    Listed::InBinary(InBinary::of::<beam::Vm>()),
    Listed::InBinary(InBinary::of::<jsc::Engine>()),
    Listed::InGeneratedCode(wasmtime::attach),
    Listed::InGeneratedCode(jitdump::attach),
    Listed::InGeneratedCode(perf_map::attach),
];

fn in_binaries() -> impl Iterator<Item = &'static InBinary> {
    RUNTIMES.iter().filter_map(|listed| match listed {
        Listed::InBinary(kind) => Some(kind),
        Listed::InGeneratedCode(_) => None,
    })
}

/// `None` for a binary that holds no runtime, and whose native frames are all that there is.
pub(crate) fn detect(candidate: &Candidate) -> Option<Result<Arc<dyn Runtime>, Caveat>> {
    let known = in_binaries().find_map(|kind| {
        let in_file = |name: &&str| candidate.elf.offsets_of(&candidate.defined(name)?);
        Some((kind.detect)(candidate)?.map_err(|why| Caveat {
            code: kind.entries.iter().filter_map(in_file).collect(),
            ..Caveat::new(Some(kind.unread), why)
        }))
    });
    known.or_else(|| (Caveat::of_go(candidate).or_else(|| unread::detect(candidate))).map(Err))
}

/// See [`Recognised::foretold_by`].
pub(crate) fn foretold_step(candidate: &Candidate) -> Option<&'static str> {
    in_binaries().find_map(|kind| (kind.foretold_by)(candidate))
}

/// What [`detect`] reads from a runtime's binary, so that it can be [restored](restore) without it.
pub(crate) fn save(candidate: &Candidate) -> Option<Result<SavedFacts, String>> {
    in_binaries().find_map(|kind| (kind.save)(candidate))
}

pub(crate) fn restore(saved: &SavedFacts) -> Result<Arc<dyn Runtime>, String> {
    let kind = in_binaries().find(|kind| kind.unread.name == saved.name);
    (kind
        .ok_or_else(|| format!("no runtime is called {:?}", saved.name))?
        .restore)(saved)
}

/// Whether a library is worth loading in search of an interpreter that no stack has reached.
pub(crate) fn is_named_like_one(path: &std::path::Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    in_binaries().any(|kind| kind.libraries.iter().any(|start| name.starts_with(start)))
}

/// Where a runtime lies that the library of this name goes on to load: see
/// [`Recognised::LAUNCHERS`].
pub(crate) fn launched_by(library: &[u8]) -> impl Iterator<Item = &'static str> {
    let all = in_binaries().flat_map(|kind| kind.launchers);
    all.filter_map(move |&(launcher, path)| (launcher.as_bytes() == library).then_some(path))
}

/// The instances that may have names for a process's generated code, the most trusted first.
pub(crate) fn attach_to_generated(generator: &Generator) -> Vec<Box<dyn Instance>> {
    let attach = |listed: &Listed| match listed {
        Listed::InBinary(_) => None,
        Listed::InGeneratedCode(attach) => Some(attach(generator)),
    };
    RUNTIMES.iter().filter_map(attach).collect()
}

/// Runs every reader of parked tasks over the same bytes.
pub fn fuzz_tasks(bytes: &[u8]) {
    goroutines::fuzz(bytes);
    python::fuzz_tasks(bytes);
}

/// Runs every reader of generated code's names over the same bytes.
pub fn fuzz_generated(bytes: &[u8]) {
    logs::fuzz(Box::new(perf_map::Lines), bytes);
    logs::fuzz(Box::new(jitdump::Records::default()), bytes);
    wasmtime::fuzz(bytes);
    php::fuzz(bytes);
}
