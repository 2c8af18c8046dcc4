//! Ruby: recognising CRuby in a program or a library.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod facts;
mod instance;
mod order;
mod service;
mod text;
mod versions;

use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::frame::{BinaryId, Frame};
use profiler_unwind::runtime::RuntimeInfo;
use profiler_unwind::runtime::ruby::layout::Layout;
use profiler_unwind::runtime::ruby::{Ruby, mark};

use self::facts::Facts;
use super::{Candidate, Instance, Recognised, Runtime, Unread};
use crate::binary::tables::Mark;

/// Native functions that only lead from one Ruby frame to the next, by the starts of their names.
const DISPATCH: &[&str] = &[
    "call_cfunc_",
    "invoke_block_",
    "ractor_safe_call_cfunc_",
    "rb_block_call",
    "rb_call",
    "rb_check_funcall",
    "rb_ec_exec_node",
    "rb_ensure",
    "rb_funcall",
    "rb_iseq_eval",
    "rb_iterate",
    "rb_proc_call",
    "rb_protect",
    "rb_rescue",
    "rb_vm_",
    "rb_vrescue",
    "rb_yield",
    "vm_",
];

pub(super) struct Vm {
    facts: Facts,
    layout: Layout,
}

impl Recognised for Vm {
    const UNREAD: Unread = Unread::interpreted("Ruby");
    const LIBRARIES: &[&str] = &["libruby"];
    type Facts = Facts;

    fn examine(binary: &Candidate) -> Option<Result<Facts, String>> {
        binary.export("ruby_init")?;
        Some(Facts::read(binary))
    }

    fn new(facts: Facts) -> Result<Self, String> {
        let layout = facts.layout()?;
        Ok(Self { facts, layout })
    }
}

impl Runtime for Vm {
    fn description(&self) -> String {
        format!("Ruby {}", self.facts.version)
    }

    fn doubt(&self) -> Option<String> {
        // 3.3 has run too, but no build that has YJIT.
        super::doubt_on_arm64(self, self.facts.version.starts_with("3.1."))
    }

    fn language(&self) -> Language {
        Language::Ruby
    }

    fn info(&self) -> RuntimeInfo {
        RuntimeInfo::new::<Ruby>(&self.layout)
    }

    fn marks(&self) -> Vec<Mark> {
        let landmarks = &self.facts.landmarks;
        let callers = landmarks.entry.iter().chain(&landmarks.calls);
        (callers.map(|range| (range, mark::CALLER)))
            .chain([(&self.facts.switch, mark::SWITCH)])
            .map(|(range, mark)| Mark {
                range: range.clone(),
                mark,
            })
            .collect()
    }

    fn attach(self: Arc<Self>, pid: u32) -> Box<dyn Instance> {
        Box::new(instance::Attached { pid })
    }

    fn is_dispatch(&self, function: &str) -> bool {
        DISPATCH.iter().any(|start| function.starts_with(start))
    }

    fn arrange(&self, frames: Vec<Frame>, binary: BinaryId, is_whole: bool) -> Vec<Frame> {
        order::arrange(&frames, binary, is_whole, &self.facts.landmarks)
    }
}

/// Runs the readers of Ruby's machine code, version, labels and command line over the same bytes.
pub fn fuzz(bytes: &[u8]) {
    text::fuzz(bytes);
    let text = String::from_utf8_lossy(bytes);
    versions::parse(&text).map(|version| versions::offsets(&version));
    let (label, class) = text.split_once('\0').unwrap_or((&text, ""));
    instance::qualified(label, class, false);
    service::from_command(&text);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_bytes_make_a_reader_panic(
            code in prop::collection::vec(any::<u8>(), 0..700),
            words in "(ruby|block | in |<|é|-|I|e|3\\.|4| |/|\0){0,12}",
        ) {
            super::fuzz(&code);
            super::fuzz(words.as_bytes());
        }
    }
}
