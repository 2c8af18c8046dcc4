//! Searches a stripped Ruby's machine code, in the ways that all architectures share.

use std::ops::Range;

use super::arch::{self, SWITCH, SWITCH_REACH};
use crate::runtimes::machine::{Instruction, decode_bytes};

const MAX_FUNCTION_BYTES: usize = 1 << 18;
/// More than one function has of callees, or than the VM has of functions that call C methods.
pub(super) const MAX_CANDIDATES: usize = 64;
/// The interpreter has about 200 instructions, and each ends in a jump to the next.
const MIN_DISPATCHES: usize = 50;
/// The flags of a C method's frame, without and with keywords.
pub(super) const C_FRAME_FLAGS: [u32; 2] = [0x5555_0083, 0x5555_0483];
/// `rb_method_cfunc_t.invoker`, counted from the method's definition.
pub(super) const INVOKER_AT: u64 = 16;

/// A binary's code.
pub(super) struct Text {
    pub start: u64,
    pub bytes: Vec<u8>,
    /// Those that have unwind information, in ascending order.
    pub functions: Vec<Range<u64>>,
}

impl Text {
    pub fn decode(&self, function: &Range<u64>) -> Vec<Instruction> {
        let [from, to] = [function.start, function.end].map(|at| at.wrapping_sub(self.start));
        let bytes = self.bytes.get(from as usize..to as usize);
        let bytes = bytes.filter(|bytes| bytes.len() <= MAX_FUNCTION_BYTES);
        decode_bytes(bytes.unwrap_or_default(), function.start)
    }

    fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let after = self.functions.partition_point(|it| it.start <= address);
        let function = self.functions.get(after.checked_sub(1)?)?;
        function.contains(&address).then(|| function.clone())
    }

    pub fn places_of<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = u64> {
        let found = memchr::memmem::find_iter(&self.bytes, bytes).take(MAX_CANDIDATES);
        found.map(|at| self.start.wrapping_add(at as u64))
    }

    /// Each function that holds one of the addresses, once.
    pub fn functions_at(&self, places: impl Iterator<Item = u64>) -> Vec<Range<u64>> {
        let mut functions = Vec::from_iter(places.filter_map(|at| self.function_at(at)));
        functions.sort_by_key(|function| function.start);
        functions.dedup();
        functions
    }

    /// The functions that one calls or jumps to directly, by what gives such a `target`.
    fn callees(
        &self,
        function: &Range<u64>,
        target: fn(&Instruction) -> Option<u64>,
    ) -> impl Iterator<Item = Range<u64>> {
        let targets = self
            .decode(function)
            .into_iter()
            .filter_map(move |step| target(&step));
        (targets.filter_map(|target| self.function_at(target).filter(|it| it.start == target)))
            .take(MAX_CANDIDATES)
    }

    /// `vm_exec_core`, if this is `vm_exec`.
    pub fn interpreter(&self, entry: &Range<u64>) -> Option<Range<u64>> {
        let dispatches = |step: &&Instruction| arch::is_dispatch(step);
        (self.callees(entry, arch::called))
            .find(|callee| self.decode(callee).iter().filter(dispatches).count() >= MIN_DISPATCHES)
    }

    /// `vm_exec`, in which `rb_iseq_eval` ends.
    pub fn entry(&self, iseq_eval: &Range<u64>) -> Option<Range<u64>> {
        (self.callees(iseq_eval, arch::jumped_to))
            .chain(self.callees(iseq_eval, arch::called))
            .find(|callee| self.interpreter(callee).is_some())
    }

    /// `coroutine_transfer`, which is written in assembly, unless it has unwind information.
    pub fn switch(&self) -> Option<Range<u64>> {
        let at = (self.places_of(&SWITCH)).find(|&at| self.function_at(at).is_none())?;
        let after = self.functions.partition_point(|it| it.start <= at);
        let low = self.functions[..after].last().map_or(0, |it| it.end);
        let high = self.functions.get(after).map_or(u64::MAX, |it| it.start);
        Some(at.saturating_sub(SWITCH_REACH).max(low)..at.saturating_add(SWITCH_REACH).min(high))
    }

    /// The GOT's pair for the first thread-local of a function, or of the first that it calls.
    pub fn first_thread_local(&self, function: &Range<u64>) -> Option<u64> {
        let callee = || self.thread_local(&self.callees(function, arch::called).next()?);
        self.thread_local(function).or_else(callee)
    }

    /// The table of symbols, from `rb_id2str` or a function in which that ends.
    pub fn symbols(&self, id2str: &Range<u64>) -> Option<u64> {
        let mut functions =
            std::iter::once(id2str.clone()).chain(self.callees(id2str, arch::jumped_to));
        functions.find_map(|function| self.chunks(&function))
    }
}

/// Runs every search over the same bytes, as functions of 256 bytes with gaps between.
pub(super) fn fuzz(bytes: &[u8]) {
    let starts = (0..bytes.len() as u64).step_by(300);
    let text = Text {
        start: 0,
        bytes: bytes.to_vec(),
        functions: (starts.map(|start| start..(start + 256).min(bytes.len() as u64))).collect(),
    };
    text.method_calls();
    text.switch();
    for function in text.functions.iter().take(4) {
        text.entry(function);
        text.first_thread_local(function);
        text.symbols(function);
        text.second_argument(function);
        text.shapes(function);
        text.loads_member(function, 128);
    }
}
