//! Lists the thread states that the sampled thread may be running, the likeliest first.
//!
//! Unlike thread-local storage, the interpreters' lists are the same with every C library and way
//! of linking, and they keep a thread that has released the GIL. A state has the ID of the thread
//! that made it, which is mostly the one that runs it, but a server may lend it to another.

use bytemuck::{Pod, Zeroable};

use super::layout::Layout;
use crate::arch::is_control_block;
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

/// `_status.active`: some thread has the state attached.
const ACTIVE: u32 = 1 << 4;

/// Which states come next.
mod pass {
    /// The one that an earlier sample found.
    pub const HINT: u64 = 0;
    pub const OWN: u64 = 1;
    pub const FOREIGN: u64 = 2;
    pub const OVER: u64 = FOREIGN + 1;
}

#[derive(Clone, Copy)]
pub struct Found {
    pub state: u64,
    /// Whether it has the sampled thread's ID.
    pub is_own: bool,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Search {
    pass: u64,
    /// The interpreter whose list comes next, and the state to look at next.
    interpreter: u64,
    state: u64,
}

/// The key of a hint: the state that a thread was last seen to run.
#[inline(always)]
pub const fn state_key(image: u64, thread_pointer: u64) -> u64 {
    mix(image, thread_pointer)
}

#[inline(always)]
fn hint_key(visit: &Visit<impl Process>) -> u64 {
    state_key(visit.thread.image, visit.thread.pointer)
}

/// Has the next sample of this thread try the state first.
#[inline(always)]
pub fn remember(state: u64, visit: &mut Visit<impl Process>) {
    visit.process.remember(hint_key(visit), state);
}

#[inline(always)]
pub fn has_several_interpreters(
    layout: &Layout,
    visit: &Visit<impl Process>,
) -> Result<bool, Stop> {
    let first = visit.field(visit.site.base, layout.interpreters)?;
    Ok(visit.field::<u64>(first, layout.threads.next_interpreter)? != 0)
}

impl Search {
    #[inline(always)]
    pub fn restart(&mut self) {
        (self.pass, self.interpreter, self.state) = (pass::HINT, 0, 0);
    }

    #[inline(always)]
    pub fn is_over(&self) -> bool {
        self.pass == pass::OVER
    }

    /// Looks at one more state, and returns it if this is its turn.
    #[inline(always)]
    pub fn advance(
        &mut self,
        layout: &Layout,
        visit: &Visit<impl Process>,
    ) -> Result<Option<Found>, Stop> {
        let threads = &layout.threads;
        let (mut state, pass) = (self.state, self.pass);
        if state != 0 {
            self.state = visit.field(state, NEXT)?;
        } else if self.interpreter != 0 {
            self.state = visit.field(self.interpreter, threads.head)?;
            self.interpreter = visit.field(self.interpreter, threads.next_interpreter)?;
            return Ok(None);
        } else {
            self.pass += 1;
            self.interpreter = visit.field(visit.site.base, layout.interpreters)?;
            let hint = (pass == pass::HINT).then(|| visit.process.recall(hint_key(visit)));
            match hint.flatten() {
                Some(hint) if is_listed(hint, layout, visit) == Ok(true) => state = hint,
                _ => return Ok(None),
            }
        }
        let is_own = is_control_block(visit.field(state, threads.thread_id)?, visit.thread.pointer);
        let is_due = match pass {
            pass::HINT => true,
            pass::OWN => is_own,
            _ if is_own => false,
            // A thread that was interrupted in the loop has its state attached.
            _ if threads.status != 0 && (visit.cursor.is_interrupted() || visit.site.is_gap()) => {
                visit.field::<u32>(state, threads.status)? & ACTIVE != 0
            }
            _ => true,
        };
        Ok(is_due.then_some(Found { state, is_own }))
    }
}

/// A freed state may keep its thread's ID, which the next thread often gets too.
#[inline(always)]
fn is_listed(state: u64, layout: &Layout, visit: &Visit<impl Process>) -> Result<bool, Stop> {
    let links: Links = visit.read(state)?;
    let link = match links.previous {
        0 => links.interpreter.wrapping_add(layout.threads.head.into()),
        previous => previous.wrapping_add(NEXT),
    };
    Ok(visit.read::<u64>(link)? == state)
}
