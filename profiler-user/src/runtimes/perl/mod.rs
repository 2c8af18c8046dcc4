//! Perl: recognising the interpreter in a program or a library.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod facts;
mod instance;
mod lines;
mod order;
mod service;
#[cfg(test)]
mod tests;
mod versions;

use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::frame::{BinaryId, Frame};
use profiler_unwind::runtime::RuntimeInfo;
use profiler_unwind::runtime::perl::{Layout, Opcodes, Perl};

use self::facts::Facts;
use self::instance::Attached;
use super::{Candidate, Instance, Recognised, Runtime, Unread};
use crate::binary::tables::Mark;

/// Native functions that only lead from one Perl frame to the next, by the starts of their names.
const DISPATCH: &[&str] = &[
    "Perl_amagic_call",
    "Perl_call_",
    "Perl_magic_methcall",
    "Perl_pp_dofile",
    "Perl_pp_enter",
    "Perl_pp_require",
    "Perl_runops_",
    "Perl_sortsv",
    "Perl_try_amagic_",
    "S_docatch",
    "S_magic_meth",
    "S_mergesortsv",
    "S_require_file",
    "S_run_body",
    "S_sortcv",
    "dynprep",
    "perl_run",
];

pub(super) struct Interpreter {
    facts: Facts,
    layout: Layout,
    is_tested: bool,
}

impl Recognised for Interpreter {
    const UNREAD: Unread = Unread::interpreted("Perl");
    const LIBRARIES: &[&str] = &["libperl"];
    type Facts = Facts;

    fn examine(binary: &Candidate) -> Option<Result<Facts, String>> {
        let main_loop = binary.export("Perl_runops_standard")?;
        Some(Facts::read(binary, main_loop))
    }

    fn new(facts: Facts) -> Result<Self, String> {
        let row = versions::row(facts.version)?;
        let layout = Layout {
            current: bytemuck::cast(facts.current),
            library: bytemuck::cast(facts.library),
            statement: row.stack - 16,
            stack: row.stack,
            offsets: row.offsets,
            opcodes: Opcodes {
                next_state: facts.codes.next_state,
                leaving: facts.codes.leaving,
            },
        };
        Ok(Self {
            is_tested: row.is_tested,
            facts,
            layout,
        })
    }
}

impl Runtime for Interpreter {
    fn description(&self) -> String {
        format!("Perl {}", self.facts.version)
    }

    fn doubt(&self) -> Option<String> {
        (!self.is_tested).then(|| format!("it is Perl {}, which is untested", self.facts.version))
    }

    fn language(&self) -> Language {
        Language::Perl
    }

    fn info(&self) -> RuntimeInfo {
        RuntimeInfo::new::<Perl>(&self.layout)
    }

    fn marks(&self) -> Vec<Mark> {
        self.facts.landmarks.loops.clone()
    }

    fn attach(self: Arc<Self>, pid: u32) -> Box<dyn Instance> {
        Box::new(Attached::new(pid, self.facts.codes))
    }

    fn is_dispatch(&self, function: &str) -> bool {
        DISPATCH.iter().any(|start| function.starts_with(start))
    }

    fn arrange(&self, frames: Vec<Frame>, binary: BinaryId, is_whole: bool) -> Vec<Frame> {
        order::arrange(&frames, binary, is_whole, &self.facts.landmarks)
    }
}

/// Reads the bytes as a tree of ops, and as a command line.
pub fn fuzz(bytes: &[u8]) {
    let codes = lines::Codes {
        next_state: 1,
        scope: 2,
        leaving: [0; 3],
    };
    for sought in [lines::Sought::Op(48), lines::Sought::ReturnTo(48)] {
        lines::refine(&bytes, codes, (0, 0), sought);
    }
    service::script(&String::from_utf8_lossy(bytes));
}
