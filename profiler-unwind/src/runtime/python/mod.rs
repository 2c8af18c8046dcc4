//! CPython: at each native frame of the interpreter's loop, the Python frames that it runs.
//!
//! A call of the loop that is just starting or ending has no frames, and must not get its caller's.
//! Where the call leaves a record on the C stack, the record's address tells. Elsewhere the agent
//! leaves those instructions unmarked.

pub(super) mod buffer;
mod chains;
mod function;
pub mod layout;
mod threads;

use bytemuck::{Pod, Zeroable};

use self::buffer::Buffer;
use self::chains::{Chains, Place, Proposal};
use self::function::Function;
pub use self::function::{Details, part_key};
use self::layout::{Layout, calls};
pub use self::threads::state_key;
use super::{Next, Runtime, Visit};
use crate::arch::{Register, SAVED_BYTES};
use crate::mix;
use crate::stop::Stop;
use crate::walk::{MAX_FRAMES, Process};

pub struct Python;

/// The marks on the loop's code.
pub mod mark {
    pub const RUNNING: u8 = 1;
    /// The call may have linked its `_PyCFrame` in, and not yet filled it.
    pub const OPENING: u8 = 2;
    /// As [`OPENING`], and only a register has the `_PyCFrame` before it. Its number is added to this.
    pub const LINKING: u8 = REGISTER + 1;
    /// A generator has cut its link to its caller, and is still the current frame. Only a register
    /// has the caller's frame. Its number is added to this.
    pub const YIELDING: u8 = 2 * LINKING;
    /// The bits of a mark that hold a register's number.
    pub const REGISTER: u8 = crate::arch::Register::COUNT - 1;
}

/// What the next step does.
mod phase {
    /// Find a chain of frames to try.
    pub const SEARCH: u32 = 0;
    /// Find out whether the next frames are this native frame's.
    pub const CLAIM: u32 = 1;
    pub const LOOK_AHEAD: u32 = 2;
    pub const FRAME: u32 = 3;
    pub const FUNCTION: u32 = 4;
    pub const PUSH: u32 = 5;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct State {
    phase: u32,
    /// How many frames have been read in this walk.
    frames_read: u32,
    /// The next frame to read.
    next: u64,
    /// The first frame that is not this native frame's, and where the chain goes on after that.
    end: u64,
    after: u64,
    /// How far the look-ahead has come, and over how many frames.
    ahead: u64,
    looked: u64,
    /// Of the frame that is about to be pushed.
    frame: u64,
    position: u64,
    tlbc_index: u64,
    chains: Chains,
    function: Function,
    buffer: Buffer,
}

impl Runtime for Python {
    type Layout = Layout;
    type State = State;
    /// Keys are made from content, so the workers of a server share their stacks.
    const PRIVATE: bool = false;
    const HAS_CHAIN: bool = true;

    /// A frame's words are the index of its instruction, the function's key and its [`Details`].
    #[inline(always)]
    fn step(
        layout: &Layout,
        state: &mut State,
        visit: &mut Visit<impl Process>,
    ) -> Result<Next, Stop> {
        if visit.is_first {
            (state.frames_read, state.function.code) = (0, 0);
            state.chains.start();
            // The agent has to read the name of a short thread while it runs.
            (visit.process).announce(mix(!visit.thread.image, visit.thread.id));
        }
        if visit.site.steps == 0 {
            state.phase = phase::SEARCH;
            state.chains.arrive();
            return Ok(Next::Again);
        }
        match state.phase {
            phase::SEARCH => return state.search(layout, visit),
            phase::CLAIM => return state.claim(layout, visit),
            phase::LOOK_AHEAD => return state.look_ahead(layout, visit),
            phase::FRAME => return state.read_frame(layout, visit),
            phase::FUNCTION => {
                if state.function.advance(layout, &mut state.buffer, visit) {
                    state.phase = phase::PUSH;
                }
            }
            _ => state.push(layout, visit)?,
        }
        Ok(Next::Again)
    }
}

impl State {
    #[inline(always)]
    fn go_to(&mut self, phase: u32) -> Result<Next, Stop> {
        self.phase = phase;
        Ok(Next::Again)
    }

    #[inline(always)]
    fn search(&mut self, layout: &Layout, visit: &mut Visit<impl Process>) -> Result<Next, Stop> {
        match self.chains.propose(layout, visit)? {
            Proposal::None => Ok(Next::Again),
            Proposal::Trial => self.go_to(phase::CLAIM),
            Proposal::Fallback => self.take_one_frame(visit),
            Proposal::Exhausted if self.chains.may_be_empty(layout, visit) => Ok(Next::Dispatch),
            Proposal::Exhausted => Err(Stop::RuntimeUnreadable),
        }
    }

    #[inline(always)]
    fn claim(&mut self, layout: &Layout, visit: &mut Visit<impl Process>) -> Result<Next, Stop> {
        let threads = &layout.threads;
        self.next = self.chains.trial.next;
        if threads.calls == calls::ONE_FRAME {
            return self.claim_one_frame(layout, visit);
        }
        if threads.calls == calls::C_FRAMES {
            if !self.adopts(self.next, visit)? {
                return self.go_to(phase::SEARCH);
            }
            let mark = if visit.site.is_gap() {
                mark::RUNNING
            } else {
                visit.site.mark as u8
            };
            let register = visit
                .cursor
                .innermost_register(Register(mark & mark::REGISTER));
            let outer: u64 = if mark & mark::LINKING != 0 {
                register
            } else {
                visit.field(self.next, threads.c_frame_previous)?
            };
            self.end = visit.field(outer, threads.c_frame_current)?;
            self.after = if self.end == 0 { 0 } else { outer };
            if mark != mark::RUNNING && mark < mark::YIELDING {
                self.chains.resume_at(self.after);
                return Ok(Next::Dispatch);
            }
            self.next = match mark {
                mark::RUNNING => visit.field(self.next, threads.c_frame_current)?,
                _ => register,
            };
        }
        (self.ahead, self.looked) = (self.next, 0);
        self.go_to(phase::LOOK_AHEAD)
    }

    /// Takes the chain on trial if its next record is this call's.
    #[inline(always)]
    fn adopts(&mut self, record: u64, visit: &mut Visit<impl Process>) -> Result<bool, Stop> {
        let place = self.chains.locate(record, visit);
        if place != Place::Elsewhere {
            self.chains.adopt(visit);
        }
        match place {
            Place::Skipped => Err(Stop::Skipped),
            place => Ok(place == Place::Here),
        }
    }

    /// 3.10 has a record, which a call gives up a little before its frame. 3.9 has none, but a call
    /// nearly always has pointers into its frame among its locals.
    #[inline(always)]
    fn claim_one_frame(
        &mut self,
        layout: &Layout,
        visit: &mut Visit<impl Process>,
    ) -> Result<Next, Stop> {
        let record = self.chains.trial.record;
        let is_proved = if layout.threads.c_frame != 0 {
            let is_here = self.adopts(record, visit)?;
            if is_here {
                self.chains.trial.record = visit.field(record, layout.threads.c_frame_previous)?;
            } else if !visit.cursor.is_interrupted() {
                return self.go_to(phase::SEARCH);
            }
            is_here
        } else if visit.site.is_gap() {
            !self.chains.is_foreign()
        } else {
            (self.chains.is_held() && !threads::has_several_interpreters(layout, visit)?)
                || self.locals_point_into(self.next, visit)?
        };
        if is_proved {
            return self.take_one_frame(visit);
        }
        self.chains.set_aside(layout.threads.c_frame != 0, visit);
        self.go_to(phase::SEARCH)
    }

    #[inline(always)]
    fn take_one_frame(&mut self, visit: &mut Visit<impl Process>) -> Result<Next, Stop> {
        self.chains.adopt(visit);
        // Reading the frame sets the end.
        (self.next, self.end) = (self.chains.trial.next, 0);
        self.go_to(phase::FRAME)
    }

    /// Searches both ends of the native frame's locals.
    #[inline(always)]
    fn locals_point_into(&mut self, frame: u64, visit: &Visit<impl Process>) -> Result<bool, Stop> {
        /// Up to the first of `f_localsplus`.
        const FRAME_BYTES: u64 = 376;
        // The caller's registers may point to the caller's frame.
        let (start, end) = (
            visit.cursor.sp().wrapping_add(SAVED_BYTES[0]),
            visit.site.end.saturating_sub(SAVED_BYTES[1]),
        );
        let size = end.saturating_sub(start).min(248) as u8;
        for address in [start, end.wrapping_sub(size.into())] {
            self.buffer.load(visit, address, size)?;
            if self.buffer.points_into(size, frame, FRAME_BYTES) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Follows the frames to their end before any is pushed: they may be half linked.
    #[inline(always)]
    fn look_ahead(
        &mut self,
        layout: &Layout,
        visit: &mut Visit<impl Process>,
    ) -> Result<Next, Stop> {
        let frame = &layout.frame;
        let has_c_frames = layout.threads.calls == calls::C_FRAMES;
        if has_c_frames && self.ahead == self.end {
            return self.go_to(phase::FRAME);
        }
        if let Err(stop) = self.buffer.load(visit, self.ahead, frame.size) {
            if has_c_frames {
                return Err(stop);
            }
            self.chains.distrust();
            return self.go_to(phase::SEARCH);
        }
        let previous = self.buffer.word(frame.previous);
        if !has_c_frames && self.buffer.int(frame.status) as u8 >= frame.special_status {
            if !self.adopts(self.ahead, visit)? {
                return self.go_to(phase::SEARCH);
            }
            (self.end, self.after) = (self.ahead, previous);
            return self.go_to(phase::FRAME);
        }
        (self.ahead, self.looked) = (previous, self.looked + 1);
        if self.looked <= 4 * u64::from(MAX_FRAMES) {
            Ok(Next::Again)
        } else if self.chains.is_foreign() && !has_c_frames {
            self.go_to(phase::SEARCH)
        } else {
            // The stack will be cut short before the end matters.
            self.end = u64::MAX;
            self.go_to(phase::FRAME)
        }
    }

    #[inline(always)]
    fn read_frame(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<Next, Stop> {
        if self.next == self.end {
            self.chains.resume_at(self.after);
            if visit.site.is_gap() && self.after != 0 {
                self.chains.arrive();
                return self.go_to(phase::SEARCH);
            }
            return Ok(Next::Dispatch);
        }
        let (frame, buffer) = (&layout.frame, &mut self.buffer);
        buffer.load(visit, self.next, frame.size)?;
        (self.frame, self.next) = (self.next, buffer.word(frame.previous));
        self.frames_read += 1;
        if self.frames_read > 4 * MAX_FRAMES {
            // Frames that are left out go round in a circle.
            return Err(Stop::RuntimeUnreadable);
        }
        let status = buffer.int(frame.status) as u8;
        if layout.threads.calls == calls::ONE_FRAME {
            // `throw` links in generators that no call runs. The innermost frame looks like one
            // while it starts and ends.
            let is_bystander = status != frame.special_status && self.frames_read > 1;
            if is_bystander && self.next == 0 {
                // `throw` has kept the caller only in a local variable.
                return Err(Stop::RuntimeUnreadable);
            }
            self.end = if is_bystander { 0 } else { self.next };
            self.after = self.next;
        } else if status >= frame.special_status {
            return Ok(Next::Again);
        }
        self.position = buffer.word(frame.position);
        self.tlbc_index = buffer.int(frame.tlbc_index).into();
        // The low bits are the tag of a `_PyStackRef`.
        let code = buffer.word(frame.code) & !3;
        if code == self.function.code && code != 0 {
            return self.go_to(phase::PUSH);
        }
        self.function.open(code, layout, buffer, visit)?;
        self.go_to(phase::FUNCTION)
    }

    #[inline(always)]
    fn push(&mut self, layout: &Layout, visit: &mut Visit<impl Process>) -> Result<(), Stop> {
        self.phase = phase::FRAME;
        let function = &self.function;
        let mut index = self.position;
        if layout.threads.calls != calls::ONE_FRAME {
            let start = match layout.frame.tlbc_index {
                0 => function.code.wrapping_add(layout.code.size.into()),
                // `_PyCodeArray` is a size and then the copies.
                _ => visit.field(function.tlbc, 8 + 8 * self.tlbc_index)?,
            };
            // A frame that has not started points one instruction before the first.
            let begun = index.wrapping_sub(start).wrapping_add(2) / 2;
            if begun > function.instructions {
                return Err(Stop::RuntimeUnreadable);
            }
            // As in a traceback, such frames and the interpreter's own shims are left out.
            if begun <= function.first_traceable {
                return Ok(());
            }
            index = begun - 1;
        }
        (visit.process).note_call(self.frame, function.code, function.words()[0]);
        visit.push((index as u32).into(), function.words())
    }
}
