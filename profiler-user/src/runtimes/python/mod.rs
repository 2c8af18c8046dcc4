//! CPython: recognising the interpreter in a program or a library.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod asyncio;
mod instance;
mod lines;
mod linked;
mod objects;
mod requests;
mod service;
#[cfg(test)]
mod tests;
mod threads;
mod versions;

use std::ops::Range;
use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::runtime::RuntimeInfo;
use profiler_unwind::runtime::python::layout::{Layout, calls};
use profiler_unwind::runtime::python::{Python, mark};
use serde::{Deserialize, Serialize};

pub(super) use self::asyncio::fuzz as fuzz_tasks;
use self::instance::{Attached, Places};
pub(super) use self::requests::request_source;
use self::versions::{Build, Exports, Version};
use super::tasks::TaskReader;
use super::{Candidate, Instance, Recognised, Runtime, Unread, machine};
use crate::binary::tables::Mark;

/// Native functions that only lead from one Python frame to the next, by parts of their names.
const DISPATCH: &[&str] = &[
    "Vectorcall",
    "vectorcall",
    "PyEval_",
    "PyObject_Call",
    "PyVectorcall_",
    "_PyObject_FastCall",
    "_PyObject_MakeTpCall",
    "_PyEval_",
    "_Py_Call",
    "_TAIL_CALL_",
    "PyIter_Send",
    "PyIter_Next",
    "PyGen_",
    "PyObject_GetAttr",
    "PyObject_GenericGetAttr",
    "property_descr_",
    "call_function",
    "call_method",
    "call_unbound",
    "do_call_core",
    "function_code_fastcall",
    "cfunction_call",
    "gen_iternext",
    "gen_send",
    "gen_throw",
    "slot_",
    "type_call",
];

/// The same for those that start a script or a module, by the starts of their names.
const START_UP: &[&str] = &[
    "PyRun_",
    "_PyRun_",
    "pymain_",
    "pyrun_",
    "run_eval_code_obj",
    "run_mod",
];

#[derive(Serialize, Deserialize)]
pub(super) struct Facts {
    version: Version,
    exports: Exports,
    marks: Vec<Mark>,
}

/// The loop of the tail-calling interpreter only calls the first instruction's function.
const MAX_TAIL_CALLING_BYTES: u64 = 4096;

impl Facts {
    fn read(binary: &Candidate, get_version: &Range<u64>) -> Result<Self, String> {
        let version = match binary.export("Py_Version") {
            Some(number) => binary.read(number.start).map(Version::from_number),
            None => arch::strings(binary, get_version).find_map(|text| Version::parse(&text)),
        };
        let version = version.ok_or("it is CPython, of a version that it does not tell")?;
        let exports = Exports::read(binary);
        let marks = loop_marks(binary, &Build::of(&exports, version)?.layout)
            .map_err(|why| format!("it is CPython {version}, but its loop {why}"))?;
        Ok(Self {
            version,
            exports,
            marks,
        })
    }
}

pub(super) struct Interpreter {
    version: Version,
    build: Build,
    marks: Vec<Mark>,
    places: Places,
}

impl Recognised for Interpreter {
    const UNREAD: Unread = Unread::interpreted("Python");
    const LIBRARIES: &[&str] = &["libpython"];
    type Facts = Facts;

    fn examine(binary: &Candidate) -> Option<Result<Facts, String>> {
        let get_version = binary.export("Py_GetVersion")?;
        binary.export("PyCode_Type")?;
        Some(Facts::read(binary, &get_version))
    }

    fn new(facts: Facts) -> Result<Self, String> {
        Ok(Self {
            build: Build::of(&facts.exports, facts.version)?,
            version: facts.version,
            marks: facts.marks,
            places: Places::new(),
        })
    }
}

fn loop_marks(binary: &Candidate, layout: &Layout) -> Result<Vec<Mark>, &'static str> {
    let hot = (binary.export("_PyEval_EvalFrameDefault")).ok_or("is not exported")?;
    let mut code = machine::decode(binary, &hot).ok_or("cannot be read")?;
    let mut parts = machine::cold_parts(binary, &hot, &code);
    let top = layout.threads.top.into();
    let mut opening = hot.start..hot.start;
    let (mut special, mut yielding) = (Vec::new(), Vec::new());
    if layout.threads.calls == calls::C_FRAMES {
        opening.end = arch::end_of_opening(&code, top).unwrap_or(hot.start);
        yielding = arch::yielding(&code, layout).unwrap_or_default();
        if let Some((part, register)) = arch::linking(&code, top) {
            special.push((opening.start..part.start, mark::OPENING));
            opening.start = part.end;
            special.push((part, mark::LINKING + register));
        }
    }
    if layout.threads.calls == calls::ONE_FRAME {
        let decode = |part| machine::decode(binary, part).unwrap_or_default();
        code.extend(parts.iter().flat_map(decode));
        parts = linked::linked_code(&code, top).ok_or("does not link its frames in a known way")?;
    } else {
        let mut start = opening.end;
        for (part, register) in yielding {
            if part.start >= start {
                parts.push(start..part.start);
                start = part.end;
                special.push((part, mark::YIELDING + register));
            }
        }
        parts.push(start..hot.end);
    }
    let parts = parts.into_iter().map(|part| (part, mark::RUNNING));
    let marks = parts
        .chain(special)
        .chain([(opening, mark::OPENING)])
        .filter_map(|(part, mark)| {
            let range = binary.elf.offsets_of(&part)?;
            Some(Mark { range, mark })
        });
    Ok(marks.collect())
}

impl Runtime for Interpreter {
    fn description(&self) -> String {
        let kind = if self.build.free_threaded {
            ", free-threaded"
        } else {
            ""
        };
        format!("CPython {}{kind}", self.version)
    }

    fn doubt(&self) -> Option<String> {
        let bytes: u64 = (self.marks.iter().map(|it| it.range.end - it.range.start)).sum();
        (self.version.minor() >= 14 && bytes < MAX_TAIL_CALLING_BYTES).then(|| {
            let version = self.version;
            format!("it is CPython {version} with the tail-calling interpreter, which is untested")
        })
    }

    fn language(&self) -> Language {
        Language::Python
    }

    fn info(&self) -> RuntimeInfo {
        RuntimeInfo::new::<Python>(&self.build.layout)
    }

    fn marks(&self) -> Vec<Mark> {
        self.marks.clone()
    }

    fn attach(self: Arc<Self>, pid: u32) -> Box<dyn Instance> {
        Box::new(Attached::new(pid, self.build, self.places.clone()))
    }

    fn tasks(&self) -> Option<Box<dyn TaskReader>> {
        Some(Box::new(asyncio::Reader::new(self.build, self.version)))
    }

    fn is_dispatch(&self, function: &str) -> bool {
        DISPATCH.iter().any(|part| function.contains(part))
            || START_UP.iter().any(|start| function.starts_with(start))
    }
}
