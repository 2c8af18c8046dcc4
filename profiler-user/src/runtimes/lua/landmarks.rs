//! Finds the functions that Lua does not export, from one that it does:
//!
//! ```text
//! lua_resume: luaD_rawrunprotected(L, resume, ...)
//! resume:     luaV_execute(L), at once or through one more function
//! ```

use std::collections::BTreeSet;
use std::ops::Range;

use profiler_unwind::runtime::lua::mark;
use serde::{Deserialize, Serialize};

use super::arch;
use super::versions::Row;
use crate::binary::tables::Mark;
use crate::runtimes::Candidate;
use crate::runtimes::machine::{self, Home, Instruction, Prologue};

/// No other function of the core that has a table of opcodes comes near this.
const MIN_LOOP_BYTES: u64 = 2048;
/// Of functions that are decoded in one search.
const MAX_FUNCTIONS: usize = 64;

/// Addresses are file offsets. [`Layout`](profiler_unwind::runtime::lua::layout::Layout) explains
/// most of these.
#[derive(Serialize, Deserialize)]
pub(super) struct Landmarks {
    pub marks: Vec<Mark>,
    pub callers: Vec<(u64, i64)>,
    pub protected_state: u64,
    pub pc_register: Option<u8>,
    pub resume: Range<u64>,
}

struct Program<'a> {
    binary: &'a Candidate<'a>,
    starts: Vec<u64>,
}

impl Program<'_> {
    fn around(&self, address: u64) -> Option<Range<u64>> {
        let next = self.starts.partition_point(|&start| start <= address);
        Some(*self.starts.get(next.checked_sub(1)?)?..*self.starts.get(next)?)
    }

    fn at(&self, start: u64) -> Option<Range<u64>> {
        self.around(start).filter(|it| it.start == start)
    }

    fn code(&self, function: &Range<u64>) -> Vec<Instruction> {
        machine::decode(self.binary, function).unwrap_or_default()
    }

    fn find_loop(&self, resume: u64) -> Option<Range<u64>> {
        let callees = |start: &u64| {
            let code = self.at(*start).map(|it| self.code(&it)).unwrap_or_default();
            Vec::from_iter(
                code.iter()
                    .filter_map(arch::target)
                    .filter(|&it| self.at(it).is_some()),
            )
        };
        let mut reached = BTreeSet::from_iter(callees(&resume));
        reached.extend(Vec::from_iter(
            reached.iter().take(MAX_FUNCTIONS).flat_map(callees),
        ));
        (reached.into_iter().filter_map(|start| self.at(start)))
            .filter(|function| function.end - function.start >= MIN_LOOP_BYTES)
            .take(MAX_FUNCTIONS)
            .filter(|function| arch::dispatches(&self.code(function)))
            .max_by_key(|function| function.end - function.start)
    }

    /// The return address of each direct call of a function, and where its first argument stays.
    fn calls_of(&self, function: u64) -> Vec<(u64, Home)> {
        let callers = machine::callers(self.binary, function).into_iter();
        let calls = callers.filter_map(|(returns_to, code)| {
            let call = code.iter().position(|it| it.next_ip() == returns_to)?;
            Some((returns_to, arch::first_argument(&code, call)?))
        });
        calls.collect()
    }
}

impl Landmarks {
    /// `None` if the code is not as Lua's is known to be.
    pub fn find(binary: &Candidate, lua_resume: &Range<u64>, row: &Row) -> Option<Self> {
        let starts = machine::function_starts(binary)?;
        let (program, elf) = (Program { binary, starts }, &binary.elf);
        let (protect, main_loop) = arch::calls_with_address(&program.code(lua_resume))
            .take(MAX_FUNCTIONS)
            .find_map(|(called, given)| Some((program.at(called)?, program.find_loop(given)?)))?;

        let protecting = program.code(&protect);
        let index = arch::computed_call(&protecting)?;
        let (call, home) = (
            &protecting[index],
            arch::first_argument(&protecting, index)?,
        );
        let mut calls = Some(program.calls_of(main_loop.start)).filter(|it| !it.is_empty())?;
        // `resume` may jump to the loop.
        calls.push((call.next_ip(), home));

        let code = program.code(&main_loop);
        let prologue = Prologue::of(&code);
        let mut parts = machine::cold_parts(binary, &main_loop, &code);
        parts.push(prologue.end..main_loop.end);
        let mut marks = Vec::from_iter(parts.into_iter().map(|part| (part, mark::LOOP)));
        let mut protected_state = 0;
        // In C++ there is no `setjmp` to drive the state out of its register.
        if let Home::Stack(offset) = home {
            protected_state = offset as u64;
            marks.push((call.ip()..call.next_ip(), mark::PROTECTED));
        }
        let marks = marks.into_iter().map(|(part, mark)| {
            let range = elf.offsets_of(&part)?;
            Some(Mark { range, mark })
        });
        let callers = (calls.into_iter())
            .filter_map(|(at, home)| Some((elf.offset_of(at)?, prologue.distance(home)?)));
        let saved_pc = if row.state.pc == 0 {
            row.call.pc
        } else {
            row.state.pc
        };
        Some(Self {
            marks: marks.collect::<Option<_>>()?,
            callers: callers.collect(),
            protected_state,
            pc_register: arch::most_stored(&code, saved_pc).filter(|_| row.keeps_pc),
            resume: elf.offsets_of(lua_resume)?,
        })
    }
}
