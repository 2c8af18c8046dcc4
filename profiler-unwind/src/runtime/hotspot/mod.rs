//! HotSpot, the JVM of OpenJDK.
//!
//! All of its generated code lies in the code cache: the interpreter, compiled methods and stubs.
//! Compiled code keeps no frame pointer, but each blob of code has a header with the size of its
//! frame. The step is called where a walk enters the cache, and goes from frame to frame by itself
//! until one returns to native code. Leaf first:
//!
//! ```text
//! libc, libjvm, [stub, compiled, compiled, interpreted, call stub], libjvm, libc
//! ```
//!
//! A frame that has called Java code is as the VM's own walker expects it. Only the innermost one
//! is in doubt: it may be half built, or have pushed something.

#[cfg_attr(
    any(target_arch = "aarch64", bpf_target_arch = "aarch64"),
    path = "aarch64/mod.rs"
)]
#[cfg_attr(
    any(target_arch = "x86_64", bpf_target_arch = "x86_64"),
    path = "x86_64/mod.rs"
)]
mod arch;
mod cache;
mod chunks;
mod compiled;
mod interpreted;
mod layout;
pub mod method;
mod stubs;

use bytemuck::{Pod, Zeroable};

use self::cache::{Blob, CodeCache};
use self::chunks::Chunks;
pub use self::layout::{Field, JavaHeap, Kind, Layout, Offsets, Position};
use super::{Next, Runtime, Visit};
use crate::arch::Register;
use crate::stop::Stop;
use crate::walk::Process;

pub struct HotSpot;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct State {
    /// This outlasts a walk, and serves the next one of the same process.
    cache: CodeCache,
    /// One of [`phase`].
    phase: u32,
    /// One of [`doubt`].
    doubt: u32,
    /// The frame. Unless it was interrupted, `pc` is a return address.
    pc: u64,
    sp: u64,
    fp: u64,
    blob: Blob,
    /// How far a search has come, and how many steps it has taken.
    at: u64,
    count: u64,
    chunks: Chunks,
}

mod phase {
    pub const OFFSETS: u32 = 0;
    pub const HEAPS: u32 = 1;
    pub const LOCATE: u32 = 2;
    pub const FIND_BLOB: u32 = 3;
    pub const COMPILED: u32 = 4;
    pub const PROLOGUE: u32 = 5;
    pub const TAIL: u32 = 6;
    pub const INTERPRETED: u32 = 7;
    pub const TRANSITION: u32 = 8;
    pub const STUB: u32 = 9;
    pub const SCAN: u32 = 10;
    pub const FIND_ENTRY: u32 = 11;
    pub const NEXT_CHUNK: u32 = 12;
}

mod doubt {
    /// The frame has called Java code.
    pub const NONE: u32 = 0;
    /// It has called a stub or native code, perhaps with registers saved around the call.
    pub const PUSHES: u32 = 1;
    pub const INTERRUPTED: u32 = 2;
}

type Outcome = Result<Next, Stop>;

impl Runtime for HotSpot {
    type Layout = Layout;
    type State = State;
    const HAS_JIT: bool = true;

    #[inline(always)]
    fn step(layout: &Layout, state: &mut State, visit: &mut Visit<impl Process>) -> Outcome {
        if visit.site.steps == 0 {
            state.arrive(visit);
            return Ok(Next::Again);
        }
        let outcome = match state.phase {
            phase::OFFSETS => state.load_offset(layout, visit),
            phase::HEAPS => state.load_heap(layout, visit),
            phase::LOCATE => state.locate(visit),
            phase::FIND_BLOB => state.find_blob(layout, visit),
            phase::COMPILED => state.compiled(layout, visit),
            phase::PROLOGUE => state.prologue(visit),
            phase::TAIL => state.tail(visit),
            phase::INTERPRETED => state.interpreted(layout, visit),
            phase::TRANSITION => state.transition(visit),
            phase::STUB => state.stub(visit),
            phase::SCAN => state.scan(visit),
            phase::FIND_ENTRY => state.find_entry(visit),
            _ => state.next_chunk(visit),
        };
        // The walk's own cursor is still at the first of the frames that have been pushed.
        Ok(outcome.unwrap_or_else(|stop| {
            state.cache.forget();
            Next::End(stop)
        }))
    }
}

impl State {
    #[inline(always)]
    fn arrive(&mut self, visit: &Visit<impl Process>) {
        let cursor = visit.cursor;
        self.doubt = doubt::PUSHES + u32::from(cursor.is_interrupted());
        self.pc = cursor.code_address() + u64::from(!cursor.is_interrupted());
        self.sp = cursor.sp();
        self.fp = cursor.register(Register::FP, &*visit.process).unwrap_or(0);
        self.chunks.begin();
        self.count = 0;
        self.phase = self.cache.first_phase(visit);
    }

    #[inline(always)]
    fn is_interrupted(&self) -> bool {
        self.doubt == doubt::INTERRUPTED
    }

    #[inline(always)]
    fn then(&mut self, phase: u32) -> Outcome {
        self.phase = phase;
        Ok(Next::Again)
    }

    /// Every frame names the library's address, by which the agent finds the VM's tables.
    #[inline(always)]
    fn push(
        position: Position,
        words: [u64; 2],
        visit: &mut Visit<impl Process>,
    ) -> Result<(), Stop> {
        visit.push(position.0, [words[0], words[1], visit.site.base])
    }

    /// Moves to the caller whose return address lies at `slot`, above its frame pointer if that
    /// `is_saved`. Java code is called from nowhere but the code cache.
    #[inline(always)]
    fn return_by(&mut self, slot: u64, is_saved: bool, visit: &Visit<impl Process>) -> Outcome {
        let link = slot.wrapping_sub(8);
        let [fp, pc]: [u64; 2] = visit.process.read(link).ok_or(Stop::UnreadableStack)?;
        if is_saved {
            self.fp = self.chunks.pointer(link, fp);
        }
        self.return_to(visit.cursor.unsigned(pc), slot.wrapping_add(8))
    }

    #[inline(always)]
    fn return_to(&mut self, pc: u64, sp: u64) -> Outcome {
        if !self.cache.holds(pc) {
            return Err(match self.doubt {
                _ if self.chunks.is_inside() => Stop::HeapFrames,
                doubt::NONE => Stop::RuntimeUnreadable,
                _ => Stop::BetweenFrames,
            });
        }
        (self.pc, self.sp, self.doubt) = (pc, sp, doubt::NONE);
        self.then(phase::LOCATE)
    }
}
