//! CPython: at each native frame of the interpreter's loop, the Python frames that it runs.
//!
//! A call of the loop that is just starting or ending has no frames, and must not get its caller's.
//! Where the call leaves a record on the C stack, the record's address tells. Elsewhere the agent
//! leaves those instructions unmarked.

mod buffer;
mod function;
pub mod layout;
mod threads;

use bytemuck::{Pod, Zeroable};

use self::buffer::Buffer;
use self::function::Function;
pub use self::function::{Details, part_key};
use self::layout::{Layout, calls};
use self::threads::Search;
use super::{Next, Runtime, Visit};
use crate::arch::Register;
use crate::stop::Stop;
use crate::walk::{MAX_FRAMES, Process};

pub struct Python;

/// The marks on the loop's code.
pub mod mark {
    pub const RUNNING: u8 = 1;
    /// The call may have linked its `_PyCFrame` in, and not yet filled it.
    pub const OPENING: u8 = 2;
    /// As [`OPENING`], and only a register has the `_PyCFrame` before it. Its number is added to this.
    pub const LINKING: u8 = 16;
    /// A generator has cut its link to its caller, and is still the current frame. Only a register
    /// has the caller's frame. Its number is added to this.
    pub const YIELDING: u8 = 32;
    /// The bits of a mark that hold a register's number.
    pub const REGISTER: u8 = 15;
}

/// What the next step does.
mod phase {
    /// Look for frames, if none are left.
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
    /// Not zero once a state of this thread has been found.
    knows_thread: u64,
    /// The next frame or, before it is claimed, its `_PyCFrame`; zero if there are no more.
    next: u64,
    /// The first frame that is not this native frame's, and what `next` is to be after that.
    end: u64,
    after: u64,
    /// How far the look-ahead has come.
    ahead: u64,
    /// Of the frame that is about to be pushed.
    position: u64,
    tlbc_index: u64,
    search: Search,
    function: Function,
    buffer: Buffer,
}

impl Runtime for Python {
    type Layout = Layout;
    type State = State;
    /// Keys are made from content, so the workers of a server share their stacks.
    const PRIVATE: bool = false;

    /// A frame's words are the index of its instruction, the function's key and its [`Details`].
    #[inline(always)]
    fn step(
        layout: &Layout,
        state: &mut State,
        visit: &mut Visit<impl Process>,
    ) -> Result<Next, Stop> {
        if visit.is_first {
            (state.phase, state.frames_read, state.knows_thread) = (phase::SEARCH, 0, 0);
            (state.next, state.function.code) = (0, 0);
            return state.search.start(layout, visit).map(|()| Next::Again);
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
        if self.next != 0 {
            return self.go_to(phase::CLAIM);
        }
        if self.search.is_over() {
            // A greenlet's frames end early, above the native frames of the one that started it.
            let is_starting = self.knows_thread != 0 && visit.cursor.is_interrupted();
            return (self.frames_read != 0 || is_starting)
                .then_some(Next::Dispatch)
                .ok_or(Stop::RuntimeUnreadable);
        }
        if let Some(state) = self.search.advance(layout, visit)? {
            self.knows_thread = 1;
            let top: u64 = visit.field(state, layout.threads.top)?;
            // The outermost `_PyCFrame` belongs to no call.
            let proof: u64 = match layout.threads.calls {
                calls::C_FRAMES => visit.field(top, layout.threads.c_frame_previous)?,
                _ => top,
            };
            if proof != 0 {
                self.next = top;
                self.search.settle(state, visit);
            }
        }
        Ok(Next::Again)
    }

    #[inline(always)]
    fn claim(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<Next, Stop> {
        let threads = &layout.threads;
        if threads.calls == calls::ONE_FRAME {
            // Reading the frame sets the end.
            self.end = 0;
            return self.go_to(phase::FRAME);
        }
        if threads.calls == calls::C_FRAMES {
            if !holds(visit, self.next) {
                return self.pass(self.next, visit);
            }
            let mark = visit.site.mark as u8;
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
                (self.next, self.phase) = (self.after, phase::SEARCH);
                return Ok(Next::Dispatch);
            }
            self.next = match mark {
                mark::RUNNING => visit.field(self.next, threads.c_frame_current)?,
                _ => register,
            };
        }
        self.ahead = self.next;
        self.go_to(phase::LOOK_AHEAD)
    }

    /// Follows the frames to their end before any is pushed: they may be half linked.
    #[inline(always)]
    fn look_ahead(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<Next, Stop> {
        let frame = &layout.frame;
        let has_c_frames = layout.threads.calls == calls::C_FRAMES;
        if has_c_frames && self.ahead == self.end {
            return self.go_to(phase::FRAME);
        }
        self.buffer.load(visit, self.ahead, frame.size)?;
        let previous = self.buffer.word(frame.previous);
        if !has_c_frames && self.buffer.int(frame.status) as u8 >= frame.special_status {
            if !holds(visit, self.ahead) {
                return self.pass(self.ahead, visit);
            }
            (self.end, self.after) = (self.ahead, previous);
            return self.go_to(phase::FRAME);
        }
        self.ahead = previous;
        if visit.site.steps > 4 * MAX_FRAMES {
            // The stack will be cut short before the end matters.
            self.end = u64::MAX;
            self.phase = phase::FRAME;
        }
        Ok(Next::Again)
    }

    /// Leaves the frames of the call whose record is at `record` to a later native frame.
    #[inline(always)]
    fn pass(&mut self, record: u64, visit: &Visit<impl Process>) -> Result<Next, Stop> {
        self.phase = phase::SEARCH;
        (visit.cursor.is_interrupted() && visit.site.end != 0 && record >= visit.site.end)
            .then_some(Next::Dispatch)
            .ok_or(Stop::RuntimeUnreadable)
    }

    #[inline(always)]
    fn read_frame(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<Next, Stop> {
        if self.next == self.end {
            (self.next, self.phase) = (self.after, phase::SEARCH);
            return Ok(Next::Dispatch);
        }
        let (frame, buffer) = (&layout.frame, &mut self.buffer);
        buffer.load(visit, self.next, frame.size)?;
        self.next = buffer.word(frame.previous);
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
        visit.push((index as u32).into(), function.words())
    }
}

/// Whether an address is among the locals of the native frame.
#[inline(always)]
fn holds(visit: &Visit<impl Process>, address: u64) -> bool {
    (visit.cursor.sp()..visit.site.end).contains(&address)
}
