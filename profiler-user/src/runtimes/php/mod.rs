//! PHP: recognising the Zend engine in a program or a library.

mod names;
mod order;
mod service;
mod versions;
mod x86_64;

use std::ops::Range;
use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::arch::Rule;
use profiler_unwind::frame::{BinaryId, Frame};
use profiler_unwind::runtime::RuntimeInfo;
use profiler_unwind::runtime::php::{Layout, Php, mark};

use self::order::Landmarks;
use self::x86_64 as arch;
use super::{Candidate, Detection, Reader, Runtime, machine};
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

pub(super) fn detect(binary: &Candidate) -> Detection {
    let main_loop = binary.export("execute_ex")?;
    binary.export("zend_vm_kind")?;
    Some(Engine::new(binary, &main_loop).map(|engine| Arc::new(engine) as _))
}

struct Engine {
    version: String,
    is_cli: bool,
    layout: Layout,
    landmarks: Landmarks,
    fiber_bottom: Range<u64>,
}

impl Engine {
    fn new(binary: &Candidate, main_loop: &Range<u64>) -> Result<Self, String> {
        let version =
            versions::of(binary).ok_or("it is PHP, of a version that it does not tell")?;
        let offsets = versions::offsets(&version)?;
        let Some(globals) = binary.export("executor_globals") else {
            return Err(format!("it is a thread-safe build of PHP {version}"));
        };
        let unreadable = || format!("it is PHP {version}, but its execute_ex cannot be read");
        let code = machine::decode(binary, main_loop).ok_or_else(unreadable)?;
        let (loop_size, loop_rule) = arch::frame(&code).ok_or_else(unreadable)?;
        let switch_rule = (binary.export("jump_fcontext"))
            .and_then(|jump| arch::switch_rule(&machine::decode(binary, &jump)?));

        let in_file = |function: Range<u64>| {
            let start = binary.elf.offset_of(function.start)?;
            Some(start..start.checked_add(function.end - function.start)?)
        };
        let function = |name| binary.export(name).and_then(in_file).unwrap_or_default();
        let relative = |data: Range<u64>| binary.relative(data.start);
        let mut loops = machine::cold_parts(binary, main_loop, &code);
        loops.push(main_loop.clone());
        Ok(Self {
            is_cli: binary.export("php_cli_get_shell_callbacks").is_some(),
            layout: Layout {
                globals_slot: arch::address_slot(binary, globals.start)
                    .and_then(|slot| binary.relative(slot))
                    .unwrap_or(0),
                globals: relative(globals).ok_or_else(unreadable)?,
                frameless: binary
                    .export("zend_flf_functions")
                    .and_then(relative)
                    .unwrap_or(0),
                entries: ENTRIES
                    .map(function)
                    .map(|code| [code.start, code.end - code.start]),
                loop_rule,
                loop_size,
                switch_rule: switch_rule.unwrap_or(Rule::UNSUPPORTED),
                offsets,
            },
            landmarks: Landmarks {
                loops: loops.into_iter().filter_map(in_file).collect(),
                call: function("zend_call_function"),
                destroy: function("zend_objects_destroy_object"),
            },
            fiber_bottom: function("make_fcontext"),
            version,
        })
    }
}

impl Runtime for Engine {
    fn description(&self) -> String {
        format!("PHP {}", self.version)
    }

    fn language(&self) -> Language {
        Language::Php
    }

    fn info(&self) -> RuntimeInfo {
        RuntimeInfo::new::<Php>(&self.layout)
    }

    fn marks(&self) -> Vec<Mark> {
        let loops = self.landmarks.loops.iter().map(|part| (part, mark::LOOP));
        let marks = loops.chain([(&self.fiber_bottom, mark::FIBER_BOTTOM)]);
        marks
            .map(|(range, mark)| Mark {
                range: range.clone(),
                mark,
            })
            .collect()
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::new(names::Names)
    }

    fn is_dispatch(&self, function: &str) -> bool {
        DISPATCH.iter().any(|start| function.starts_with(start))
    }

    fn arrange(&self, frames: &[Frame], binary: BinaryId, is_whole: bool) -> Option<Vec<Frame>> {
        Some(order::arrange(frames, binary, is_whole, &self.landmarks))
    }

    fn service_name(&self, pid: u32) -> Option<String> {
        service::name(pid, self.is_cli)
    }
}
