//! Finds the trace that an address lies in.
//!
//! The VM's state is the running trace's number, except in a trace's first instructions and during
//! a step of the collector. Then the number is taken from the instruction that stores it.

use bytemuck::{Pod, Zeroable};

use super::{Layout, State, arch, mark, phase};
use crate::runtime::Visit;
use crate::stop::Stop;
use crate::walk::Process;

/// In steps of eight bytes: from a trace's start to that instruction, and from there to its end.
const MAX_STEPS_AHEAD: u64 = 128;
const MAX_STEPS_BACK: u64 = 4096;

/// The start of `GCtrace`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Record {
    header: [u8; 10],
    pub snapshot_count: u16,
    unused: [u32; 5],
    pub instructions: u64,
    counts: u64,
    pub snapshots: u64,
    pub entries: u64,
    start: [u32; 5],
    code_bytes: u32,
    code: u64,
    /// Where its loop starts, or 0.
    pub loop_offset: u32,
    children: u16,
    spill_bytes: u16,
    number: u16,
    /// The trace that it goes on to, or 0.
    link: u16,
    family: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Trace {
    pub record: Record,
    number: u64,
    /// Of the frame's instruction, in the trace's code.
    pub offset: u64,
    /// The search for the number: where it is, how it moves, and how long it may go on.
    at: u64,
    stride: u64,
    steps_left: u64,
    /// The phase in case that no trace is found.
    otherwise: u64,
}

impl Trace {
    /// Looks at eight places.
    #[inline(always)]
    pub fn search(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> u64 {
        let at = self.at;
        let (Some(left), Ok([low, high])) =
            (self.steps_left.checked_sub(1), visit.read::<[u64; 2]>(at))
        else {
            return self.otherwise;
        };
        (self.at, self.steps_left) = (at.wrapping_add(self.stride), left);
        let mut found = 0;
        for place in 0..8 {
            let code = low >> (8 * place) | high << (63 - 8 * place) << 1;
            if code & ((1 << (8 * arch::NUMBER_STORE_BYTES)) - 1) == layout.number_store {
                found = at.wrapping_add(place + arch::NUMBER_STORE_BYTES);
                break;
            }
        }
        if found == 0 {
            return phase::SEARCH;
        }
        self.number = visit.read::<u16>(found).unwrap_or(0).into();
        phase::TRACE
    }

    /// Whether only the jump to the next trace is left, whose base is already in force.
    #[inline(always)]
    pub fn is_leaving(&self) -> bool {
        let record = &self.record;
        let end = self
            .offset
            .wrapping_add(arch::tail_bytes(record.spill_bytes));
        record.link != 0 && record.loop_offset == 0 && end >= record.code_bytes.into()
    }
}

impl State {
    /// Decides whether a trace runs, and how to find it if the VM's state does not tell.
    #[inline(always)]
    pub(super) fn read_number(
        &mut self,
        layout: &Layout,
        visit: &Visit<impl Process>,
    ) -> Result<u64, Stop> {
        let (trace, globals) = (&mut self.trace, self.entry.coroutine.globals);
        let number: i32 = visit.field(globals, layout.state)?;
        let base: u64 = visit.field(globals, layout.trace_base)?;
        if base != 0 {
            self.stack.base = base;
        }
        (trace.number, trace.steps_left) = (number.max(0) as u64, 0);
        trace.at = visit.cursor.code_address();
        if visit.site.mark != u64::from(mark::GENERATED) {
            trace.otherwise = phase::FRAME;
            return Ok(match visit.site.is_gap() && base != 0 {
                true => phase::TRACE,
                false => phase::FRAME,
            });
        }
        trace.otherwise = phase::FOREIGN;
        if base == 0 && number < 0 {
            return Ok(phase::FOREIGN);
        }
        if !visit.cursor.is_interrupted() {
            if number < 0 {
                (trace.stride, trace.steps_left) = (8u64.wrapping_neg(), MAX_STEPS_BACK);
            }
        } else if visit.cursor.innermost_register(arch::DISPATCH)
            == globals.wrapping_add(layout.dispatch)
        {
            (trace.stride, trace.steps_left) = (8, MAX_STEPS_AHEAD);
            if arch::is_exit_stub(trace.at, &*visit.process) {
                trace.otherwise = phase::FRAME;
            }
        }
        Ok(phase::TRACE)
    }

    /// Reads the trace with `number`, and checks that the frame is its.
    #[inline(always)]
    pub(super) fn read_trace(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> u64 {
        let trace = &mut self.trace;
        let address = (visit.field(self.entry.coroutine.globals, layout.traces))
            .and_then(|traces| visit.field(traces, trace.number.wrapping_mul(8)));
        let record = bytemuck::bytes_of_mut(&mut trace.record);
        if !address.is_ok_and(|address| visit.process.read_bytes(address, record)) {
            return phase::SEARCH;
        }
        let mut address = visit.cursor.code_address();
        if visit.site.is_gap() {
            let at = arch::return_address_at(self.entry.frame, trace.record.spill_bytes);
            address = visit.read(at).unwrap_or(0u64).wrapping_sub(1);
        }
        trace.offset = address.wrapping_sub(trace.record.code);
        if trace.offset >= trace.record.code_bytes.into() {
            return phase::SEARCH;
        }
        self.snapshot.start(trace.record.snapshot_count);
        phase::SNAPSHOT
    }
}
