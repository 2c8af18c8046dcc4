//! BEAM: recognising the virtual machine of Erlang and Elixir, with its JIT.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod frames;
mod instance;
mod lines;
mod names;
#[cfg(test)]
mod tests;
mod versions;

use std::ops::Range;
use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::runtime::RuntimeInfo;
use profiler_unwind::runtime::beam::{Beam, DIRTY_MARK, Layout};
use profiler_unwind::thread_local::ThreadLocal;
use serde::{Deserialize, Serialize};

use self::instance::Attached;
use self::versions::Row;
use super::{Candidate, Instance, Recognised, Runtime, Unread, machine, thread_local, unread};
use crate::binary::tables::Mark;

/// Addresses are relative. [`Layout`] explains most of these.
#[derive(Serialize, Deserialize)]
pub(super) struct Facts {
    release: u32,
    scheduler_key: u64,
    library: [u64; 2],
    ranges: u64,
    active_index: u64,
    atoms: u64,
    main_return: u64,
    main_frame_bytes: u16,
    /// The file offsets of the calls with which a dirty scheduler runs a BIF or a NIF.
    dirty_calls: Vec<Range<u64>>,
}

impl Facts {
    fn read(binary: &Candidate) -> Result<Self, String> {
        // It is a variable, which only a build with link-time optimisation makes a constant.
        let banner = [".data", ".rodata"]
            .into_iter()
            .find_map(|section| binary.text_from(section, "Erlang/OTP ", versions::is_banner));
        let release = versions::release(&banner.unwrap_or_default())?;
        Self::search(binary, release, versions::row(release)?)
            .map_err(|what| format!("it is OTP {release}, but its {what} cannot be found"))
    }

    /// An error names what is missing.
    fn search(binary: &Candidate, release: u32, row: &Row) -> Result<Self, &'static str> {
        let elf = &binary.elf;
        let symbol = |name| binary.defined(name).ok_or(name);
        let code = |name| machine::decode(binary, &symbol(name)?).ok_or(name);
        let relative = |at: Option<u64>, what| at.and_then(|at| elf.relative(at)).ok_or(what);

        // Its search for the module is a function of its own, or else inlined.
        let (mut lookup, active) = (
            code("erts_lookup_function_info")?,
            symbol("the_active_code_index")?,
        );
        arch::uses_member(&lookup, row.offsets.functions).ok_or("layout of modules")?;
        if let Some(callee) = lookup.iter().find_map(arch::callee) {
            lookup.extend(machine::decode(binary, &(callee..callee + 64)).unwrap_or_default());
        }

        let callers = machine::callers(binary, symbol("process_main")?.start);
        let [(main_return, caller)] = &callers[..] else {
            return Err("scheduler's loop");
        };
        let distance = arch::frame_pointer(caller).unwrap_or(0);
        let callees = [
            symbol("erts_call_dirty_nif")?,
            symbol("erts_call_dirty_bif")?,
        ];
        let mut calls = code("erts_dirty_process_main")?;
        calls.retain(|step| {
            callees
                .iter()
                .any(|it| arch::callee(step) == Some(it.start))
        });
        let key = machine::first_operand(&code("erts_get_scheduler_data")?);
        Ok(Self {
            release,
            scheduler_key: relative(key, "key to a thread's scheduler")?,
            library: bytemuck::cast(thread_local::library_of(binary)),
            ranges: relative(
                arch::other_variable(&lookup, active.start),
                "table of modules",
            )?,
            active_index: relative(Some(active.start), "active code")?,
            atoms: relative(Some(symbol("erts_atom_table")?.start), "table of atoms")?,
            main_return: relative(Some(*main_return), "scheduler's loop")?,
            main_frame_bytes: distance.try_into().map_err(|_| "scheduler's frame")?,
            dirty_calls: calls
                .iter()
                .filter_map(|call| elf.offsets_of(&(call.ip()..call.next_ip())))
                .collect(),
        })
    }
}

pub(super) struct Vm {
    facts: Facts,
    row: &'static Row,
}

impl Recognised for Vm {
    const UNREAD: Unread = unread::BEAM;
    type Facts = Facts;

    fn examine(binary: &Candidate) -> Option<Result<Facts, String>> {
        binary.export("enif_make_atom")?;
        Some(Facts::read(binary))
    }

    fn new(facts: Facts) -> Result<Self, String> {
        let row = versions::row(facts.release)?;
        Ok(Self { facts, row })
    }
}

impl Runtime for Vm {
    fn description(&self) -> String {
        format!("Erlang/OTP {}", self.facts.release)
    }

    fn doubt(&self) -> Option<String> {
        super::doubt_on_arm64(self, self.facts.release != 26)
    }

    fn language(&self) -> Language {
        Language::Beam
    }

    fn info(&self) -> RuntimeInfo {
        let facts = &self.facts;
        RuntimeInfo::new::<Beam>(&Layout {
            scheduler: ThreadLocal::by_key(facts.scheduler_key),
            library: bytemuck::cast(facts.library),
            ranges: facts.ranges,
            active_index: facts.active_index,
            main_return: facts.main_return,
            main_frame_bytes: facts.main_frame_bytes,
            offsets: self.row.offsets,
        })
    }

    fn marks(&self) -> Vec<Mark> {
        let mark = |range| Mark {
            range,
            mark: DIRTY_MARK,
        };
        self.facts.dirty_calls.iter().cloned().map(mark).collect()
    }

    fn attach(self: Arc<Self>, pid: u32) -> Box<dyn Instance> {
        Box::new(Attached::new(pid, self.row, self.facts.atoms))
    }
}

/// Takes the same bytes for a module, for a function's code, and for each kind of text.
pub fn fuzz(bytes: &[u8]) {
    for pc in (0..bytes.len() as u64).step_by(1 + bytes.len() / 8) {
        lines::place(&bytes, 0, pc % 4, pc);
        frames::slots(bytes, pc);
    }
    let text = String::from_utf8_lossy(bytes);
    let _ = versions::release(&text);
    let (module, function) = text.split_once('\0').unwrap_or((&text, ""));
    names::function(module, function, 1);
    names::service(&text);
}
