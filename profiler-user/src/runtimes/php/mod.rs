//! PHP: recognising the Zend engine in a program or a library.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod instance;
mod jit;
mod order;
mod requests;
mod service;
mod threads;
mod versions;

use std::ops::Range;
use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::arch::Rule;
use profiler_unwind::frame::{BinaryId, Frame};
use profiler_unwind::runtime::RuntimeInfo;
use profiler_unwind::runtime::php::{Layout, Php, mark};
use profiler_unwind::thread_local::ThreadLocal;
use serde::{Deserialize, Serialize};

pub(super) use self::jit::fuzz;
use self::order::Landmarks;
pub(super) use self::requests::request_source;
use self::threads::Threads;
use super::{Candidate, Instance, Recognised, Runtime, Unread, machine};
use crate::binary::tables::Mark;

/// The functions that call `execute_ex`.
const ENTRIES: [&str; 3] = [
    "zend_call_function",
    "zend_execute",
    "zend_generator_resume",
];

/// Native functions that only lead from one PHP frame to the next, by the starts of their names.
const DISPATCH: &[&str] = &[
    "ZEND_",
    "execute_ex",
    "execute_internal",
    "zend_call_",
    "zend_execute",
    "zend_fiber_",
    "zend_generator_",
    "zend_jit_",
    "zend_user_it_",
    "zif_",
    "zim_",
    "zflf_",
    "_call_user_function",
];

/// Addresses are relative, and rules are in their packed form. [`Layout`] explains most of these.
#[derive(Serialize, Deserialize)]
pub(super) struct Facts {
    version: String,
    is_cli: bool,
    threads: Option<Threads>,
    globals: u64,
    globals_slot: u64,
    frameless: u64,
    entries: [Range<u64>; 3],
    loop_rule: u64,
    loop_size: u64,
    switch_rule: u64,
    landmarks: Landmarks,
    fiber_bottom: Range<u64>,
}

impl Facts {
    fn read(binary: &Candidate, main_loop: &Range<u64>) -> Result<Self, String> {
        let version =
            versions::of(binary).ok_or("it is PHP, of a version that it does not tell")?;
        versions::offsets(&version)?;
        let threads = (Threads::find(binary).transpose())
            .map_err(|why| format!("it is a thread-safe build of PHP {version}, but {why}"))?;
        let name = threads.map_or("executor_globals", |_| "executor_globals_offset");
        let globals = (binary.symbol(name))
            .ok_or_else(|| format!("it is PHP {version}, but it has no {name}"))?;
        let unreadable = || format!("it is PHP {version}, but its execute_ex cannot be read");
        let code = machine::decode(binary, main_loop).ok_or_else(unreadable)?;
        let (loop_size, loop_rule) = arch::frame(&code).ok_or_else(unreadable)?;
        let switch_rule = (binary.export("jump_fcontext"))
            .and_then(|jump| arch::switch_rule(&machine::decode(binary, &jump)?));

        let elf = &binary.elf;
        let function = |name| {
            let code = binary.export(name).and_then(|code| elf.offsets_of(&code));
            code.unwrap_or_default()
        };
        let relative = |address: Option<u64>| address.and_then(|at| elf.relative(at)).unwrap_or(0);
        let slot = (elf.relocations(binary.file))
            .find(|entry| (entry.kind, entry.symbol) == (arch::ADDRESS_SLOT, globals.index));
        let mut loops = machine::cold_parts(binary, main_loop, &code);
        loops.push(main_loop.clone());
        Ok(Self {
            is_cli: binary.export("php_cli_get_shell_callbacks").is_some(),
            threads,
            globals: elf.relative(globals.address).ok_or_else(unreadable)?,
            globals_slot: relative(slot.map(|slot| slot.place)),
            frameless: relative(binary.symbol("zend_flf_functions").map(|it| it.address)),
            entries: ENTRIES.map(function),
            loop_rule: bytemuck::cast(loop_rule),
            loop_size,
            switch_rule: bytemuck::cast(switch_rule.unwrap_or(Rule::UNSUPPORTED)),
            landmarks: Landmarks {
                loops: loops
                    .iter()
                    .filter_map(|part| elf.offsets_of(part))
                    .collect(),
                call: function("zend_call_function"),
                destroy: function("zend_objects_destroy_object"),
            },
            fiber_bottom: function("make_fcontext"),
            version,
        })
    }
}

pub(super) struct Engine {
    facts: Facts,
    layout: Layout,
}

impl Recognised for Engine {
    const UNREAD: Unread = Unread::interpreted("PHP");
    const LIBRARIES: &[&str] = &["libphp"];
    type Facts = Facts;

    fn examine(binary: &Candidate) -> Option<Result<Facts, String>> {
        let main_loop = binary.export("execute_ex")?;
        binary.export("zend_vm_kind")?;
        Some(Facts::read(binary, &main_loop))
    }

    fn new(facts: Facts) -> Result<Self, String> {
        let layout = Layout {
            globals: facts.globals,
            globals_slot: facts.globals_slot,
            block: ThreadLocal::by_key(facts.threads.map_or(0, |threads| threads.key)),
            library: facts.threads.map(Threads::library).unwrap_or_default(),
            frameless: facts.frameless,
            entries: (facts.entries.each_ref())
                .map(|code| [code.start, code.end.saturating_sub(code.start)]),
            loop_rule: bytemuck::cast(facts.loop_rule),
            loop_size: facts.loop_size,
            switch_rule: bytemuck::cast(facts.switch_rule),
            offsets: versions::offsets(&facts.version)?,
        };
        Ok(Self { facts, layout })
    }
}

impl Runtime for Engine {
    fn description(&self) -> String {
        let build = self.facts.threads.map_or("", |_| ", thread-safe");
        format!("PHP {}{build}", self.facts.version)
    }

    fn doubt(&self) -> Option<String> {
        let version = &self.facts.version;
        let Some(threads) = self.facts.threads else {
            return super::doubt_on_arm64(
                self,
                ["8.2.", "8.4."].iter().any(|it| version.starts_with(it)),
            );
        };
        if let Some(doubt) = super::doubt_on_arm64(self, false) {
            return Some(doubt);
        }
        let library = if threads.has_musl { " for musl" } else { "" };
        (threads.has_musl || !version.starts_with(versions::TESTED_THREAD_SAFE)).then(|| {
            format!("it is a thread-safe build of PHP {version}{library}, which is untested")
        })
    }

    fn language(&self) -> Language {
        Language::Php
    }

    fn info(&self) -> RuntimeInfo {
        RuntimeInfo::new::<Php>(&self.layout)
    }

    fn marks(&self) -> Vec<Mark> {
        let loops = self
            .facts
            .landmarks
            .loops
            .iter()
            .map(|part| (part, mark::LOOP));
        let marks = loops.chain([(&self.facts.fiber_bottom, mark::FIBER_BOTTOM)]);
        marks
            .map(|(range, mark)| Mark {
                range: range.clone(),
                mark,
            })
            .collect()
    }

    fn attach(self: Arc<Self>, pid: u32) -> Box<dyn Instance> {
        let reorders = versions::reorders(&self.facts.version);
        Box::new(instance::Attached::new(pid, self.facts.is_cli, reorders))
    }

    fn is_dispatch(&self, function: &str) -> bool {
        DISPATCH.iter().any(|start| function.starts_with(start))
    }

    fn arrange(&self, frames: Vec<Frame>, binary: BinaryId, is_whole: bool) -> Vec<Frame> {
        order::arrange(&frames, binary, is_whole, &self.facts.landmarks)
    }
}
