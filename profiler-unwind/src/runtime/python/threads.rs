//! Finds the sampled thread's states in the interpreters' lists, by thread ID.
//!
//! Unlike thread-local storage, the lists are the same with every C library and way of linking,
//! and they keep a thread that has released the GIL. A thread has one state for each interpreter
//! that it has entered; newer interpreters come first.

use bytemuck::{Pod, Zeroable};

use super::layout::Layout;
use crate::mix;
use crate::runtime::Visit;
use crate::stop::Stop;
use crate::walk::Process;

/// The start of `PyThreadState`, which no version has changed.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Links {
    previous: u64,
    next: u64,
    interpreter: u64,
}

const NEXT: u64 = core::mem::offset_of!(Links, next) as u64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Search {
    /// The interpreter whose list comes next, and the state to look at next.
    interpreter: u64,
    state: u64,
    /// The state that an earlier sample found, until it has been tried.
    hint: u64,
    /// Zero if there are several interpreters, when one state is not the whole answer.
    hint_key: u64,
}

impl Search {
    #[inline(always)]
    pub fn start(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<(), Stop> {
        self.interpreter = visit.field(visit.site.base, layout.interpreters)?;
        (self.state, self.hint, self.hint_key) = (0, 0, 0);
        if visit.field::<u64>(self.interpreter, layout.threads.next_interpreter)? == 0 {
            self.hint_key = mix(visit.thread.image, visit.thread.pointer);
            self.hint = visit.process.recall(self.hint_key).unwrap_or(0);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn is_over(&self) -> bool {
        self.interpreter | self.state == 0
    }

    /// Looks at one more state, and returns it if it is this thread's.
    #[inline(always)]
    pub fn advance(
        &mut self,
        layout: &Layout,
        visit: &Visit<impl Process>,
    ) -> Result<Option<u64>, Stop> {
        let mut state = core::mem::take(&mut self.hint);
        if state != 0 {
            if self.is_listed(state, layout, visit) != Ok(true) {
                return Ok(None);
            }
        } else if self.state == 0 {
            self.state = visit.field(self.interpreter, layout.threads.head)?;
            self.interpreter = visit.field(self.interpreter, layout.threads.next_interpreter)?;
            return Ok(None);
        } else {
            state = self.state;
            self.state = visit.field(state, NEXT)?;
        }
        let id: u64 = visit.field(state, layout.threads.thread_id)?;
        Ok((id == visit.thread.pointer).then_some(state))
    }

    /// Takes note that this state has frames.
    #[inline(always)]
    pub fn settle(&mut self, state: u64, visit: &mut Visit<impl Process>) {
        if self.hint_key != 0 {
            visit.process.remember(self.hint_key, state);
            (self.interpreter, self.state) = (0, 0);
        }
    }

    /// A freed state may keep its thread's ID, which the next thread often gets too.
    #[inline(always)]
    fn is_listed(
        &self,
        state: u64,
        layout: &Layout,
        visit: &Visit<impl Process>,
    ) -> Result<bool, Stop> {
        let links: Links = visit.read(state)?;
        let link = match links.previous {
            0 => self.interpreter.wrapping_add(layout.threads.head.into()),
            previous => previous.wrapping_add(NEXT),
        };
        Ok(links.interpreter == self.interpreter && visit.read::<u64>(link)? == state)
    }
}
