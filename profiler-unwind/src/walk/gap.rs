//! Gaps: places where native frames are missing, and the frames beyond them are still known.
//!
//! Generated code often has neither a row nor a frame pointer. An interpreter that keeps its frames
//! in a chain of its own does not need the native stack, so when the walk fails it is asked for
//! the frames that are left. Leaf first:
//!
//! ```text
//! kernel, [gap], inner, outer, <module>
//! ```
//!
//! Such code may also leave its caller's frame pointer in place. Following that goes unnoticed and
//! skips frames. So after a guess the interpreter is asked even at the root, and a guess that
//! leaves anonymous code is checked against the stack.

use bytemuck::{Pod, Zeroable};

use super::{Process, Walk, history, phase};
use crate::arch::{Arrival, FRAME_RECORD_BYTES};
use crate::frame::CodeWord;
use crate::instance::Owner;
use crate::mix;
use crate::runtime::{RuntimeInfo, Site};
use crate::stop::Stop;

/// A return address this far past the start of a function is taken to lie in it.
const FUNCTION_BYTES: u64 = 8192;
const MAX_SCANNED_BYTES: u64 = 512;
const MAX_RUNTIME_BYTES: u64 = 8 << 20;

/// The key of a hint: an address in the code of the process's interpreter, if that has a chain.
/// Without the hint, the executable is tried.
#[inline(always)]
pub const fn interpreter_key(image: u64) -> u64 {
    mix(image, 1)
}

/// A search of the stack for a return address into the function that was `called`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Scan {
    pub at: u64,
    end: u64,
    called: u64,
}

impl Walk {
    /// Starts a scan if a frame pointer has led from anonymous code to a direct call in a file.
    /// Such a call leads to a function of that file, which the walk has not met.
    #[inline(always)]
    pub(super) fn doubts_frame_pointer(&mut self, word: CodeWord, process: &impl Process) -> bool {
        let is_way_out = self.history & history::ANONYMOUS != 0 && !word.is_anonymous();
        if !is_way_out || self.cursor.arrival() != Arrival::FRAME_POINTER || self.has_jit() {
            return false;
        }
        self.history &= !history::ANONYMOUS;
        let Some(called) = self.cursor.called_function(process) else {
            return false;
        };
        let frame_pointer = self.cursor.sp().wrapping_sub(FRAME_RECORD_BYTES);
        self.scan.end = frame_pointer.min(self.scan.at.wrapping_add(MAX_SCANNED_BYTES));
        (self.scan.called, self.phase) = (called, phase::SCAN);
        true
    }

    /// Looks at one word. If none leads back into the function, that left by a tail call.
    #[inline(always)]
    pub(super) fn scan_for_caller(&mut self, process: &mut impl Process) -> Result<(), Stop> {
        let Scan { at, end, called } = self.scan;
        self.scan.at = at.wrapping_add(8);
        let word = (at < end).then(|| process.read_stack(at)).flatten();
        match word.map(|word| self.cursor.unsigned(word)) {
            Some(word) if word.wrapping_sub(called).wrapping_sub(1) >= FUNCTION_BYTES => {}
            Some(_) => {
                self.history |= history::GAP;
                self.phase = phase::ARRIVE;
                process.push(CodeWord::GAP.0)?;
            }
            None => self.phase = phase::ARRIVE,
        }
        Ok(())
    }

    /// Any address of the runtime will do, so the hint is written only if it no longer leads there.
    #[inline(always)]
    pub(super) fn remember_interpreter(&self, process: &mut impl Process) {
        let key = interpreter_key(self.thread.image);
        let address = self.cursor.code_address();
        let is_near = |known: u64| known.abs_diff(address) < MAX_RUNTIME_BYTES;
        if !process.recall(key).is_some_and(is_near) {
            process.remember(key, address);
        }
    }

    /// Whether a runtime answers for the process's anonymous code.
    #[inline(always)]
    pub(super) fn has_jit(&self) -> bool {
        self.owner != Owner::NONE && self.owner != Owner::UNKNOWN
    }

    /// Goes on with an interpreter's chain, if there is one, where the native walk ends by `stop`.
    #[inline(always)]
    pub(super) fn ask_for_the_rest(
        &mut self,
        stop: Stop,
        process: &mut impl Process,
    ) -> Result<(), Stop> {
        let is_final = match stop {
            Stop::Root => self.history & history::GUESSED == 0 || self.has_jit(),
            Stop::Truncated | Stop::Handover => true,
            _ => false,
        };
        if is_final || self.flaw != Stop::Root as u32 {
            return Err(stop);
        }
        let hint = process.recall(interpreter_key(self.thread.image));
        let address = hint.unwrap_or(self.thread.executable);
        let word = process.code_at(address).map_err(|_| stop)?.word;
        let runtime = process.runtime(word.binary());
        if word.is_anonymous() || !runtime.is_some_and(RuntimeInfo::has_chain) {
            return Err(stop);
        }
        let is_sure = self.phase == phase::ARRIVE && self.history & history::GUESSED == 0;
        let may_be_code = is_sure && runtime.is_some_and(RuntimeInfo::unprotects_code);
        (self.site.binary, self.site.base) = (word.binary(), address.wrapping_sub(word.offset().0));
        if stop == Stop::NotCode && may_be_code {
            (self.site.mark, self.site.end, self.site.steps) = (0, 0, 0);
            self.begin_visit(process);
            return Ok(());
        }
        self.open_gap(stop, process)
    }

    /// Leaves the native stack for good, and visits the runtime of `self.site` a last time.
    #[inline(always)]
    pub(super) fn open_gap(&mut self, why: Stop, process: &mut impl Process) -> Result<(), Stop> {
        process.push(CodeWord::GAP.0)?;
        (self.flaw, self.frames_at_gap) = (why as u32, self.frames);
        (self.site.mark, self.site.end, self.site.steps) = (Site::GAP, u64::MAX, 0);
        self.begin_visit(process);
        Ok(())
    }

    /// A walk that had reached the root has skipped frames if the runtime had any left.
    #[inline(always)]
    pub(super) fn end_after_gap(&mut self, error: Option<Stop>) -> Stop {
        if self.flaw == Stop::Root as u32 && (error.is_some() || self.frames != self.frames_at_gap)
        {
            self.flaw = Stop::Skipped as u32;
        }
        Stop::Root
    }
}
