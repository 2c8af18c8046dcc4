//! Finds the trace that an address lies in.
//!
//! If the VM's state is not the running trace's number, that is sought in the trace's code.

use bytemuck::{Pod, Zeroable};

use super::{Layout, State, arch, mark, phase};
use crate::runtime::Visit;
use crate::stop::Stop;
use crate::walk::Process;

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
    #[inline(always)]
    pub fn search(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> u64 {
        let (Some(left), Some(found)) = (
            self.steps_left.checked_sub(1),
            arch::find_number(self.at, layout, &*visit.process),
        ) else {
            return self.otherwise;
        };
        (self.at, self.steps_left) = (self.at.wrapping_add(self.stride), left);
        let Some(number) = found else {
            return phase::SEARCH;
        };
        self.number = number.into();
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
            if number <= 0 {
                (trace.stride, trace.steps_left) = arch::search(false);
            }
        } else if visit.cursor.innermost_register(arch::DISPATCH)
            == globals.wrapping_add(layout.dispatch)
        {
            (trace.stride, trace.steps_left) = arch::search(true);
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
            let (frame, spilled) = (self.entry.frame, trace.record.spill_bytes);
            address = arch::return_address(frame, spilled, &*visit.process).wrapping_sub(1);
        }
        trace.offset = address.wrapping_sub(trace.record.code);
        if trace.offset >= trace.record.code_bytes.into() {
            return phase::SEARCH;
        }
        self.snapshot.start(trace.record.snapshot_count);
        phase::SNAPSHOT
    }
}
