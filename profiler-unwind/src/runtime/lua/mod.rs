//! Lua 5.1 to 5.5: which `lua_State` each call of `luaV_execute` runs, and that state's calls.
//!
//! No global holds the state. Each caller of the loop needs it again afterwards, so it lies at a
//! fixed distance from the return address: in the caller's frame, or where the loop has saved the
//! caller's register. The agent works that distance out for each call.
//!
//! A state's whole chain is pushed where the walk first meets it, and a marker at each of its
//! loops. The chain changes a little before a loop starts and before it ends, so the agent deals
//! the frames out from the root, once it has the native stack.

mod chain;
mod function;
pub mod layout;
#[cfg(test)]
mod tests;

use bytemuck::{Pod, Zeroable};

pub use self::function::{MAX_SOURCE_BYTES, PROTO_BYTES, Text, part};
use self::layout::{Caller, Layout};
use super::{Next, Runtime, Visit};
use crate::stop::Stop;
use crate::walk::Process;

pub struct Lua;

pub mod mark {
    /// `luaV_execute`, once it has saved its caller's registers.
    pub const LOOP: u8 = 1;
    /// The call in `luaD_rawrunprotected`. A coroutine that goes on in C has no loop, but has this.
    pub const PROTECTED: u8 = 2;
}

/// The low bits of a frame's `small`. Above them is a function's position, which is the number of
/// instructions up to and including the current one, or a marker's number for its state.
///
/// A function's words are its key or its address in C, its caller's key, and a [`CallSite`]. The
/// last two are zero if the caller's code does not name it.
pub mod flag {
    /// No function: the native frame that follows is a loop.
    pub const LOOP: u64 = 1;
    /// No function: a state's chain follows.
    pub const CHAIN: u64 = 1 << 1;
    /// The function is written in C.
    pub const C: u64 = 1 << 2;
    /// A loop was started for it.
    pub const FRESH: u64 = 1 << 3;
    pub const FINALIZER: u64 = 1 << 4;

    pub const BITS: u32 = 8;
}

/// A `Proto`'s address and a position in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallSite(pub u64);

impl CallSite {
    /// What an aligned address leaves of a word.
    const POSITION_BITS: u32 = 64 + 3 - crate::arch::USER_ADDRESS_BITS;

    /// A position that is too large becomes 0, at which there is no call.
    #[inline(always)]
    pub const fn new(proto: u64, position: u64) -> Self {
        let fits = (position >> Self::POSITION_BITS == 0) as u64;
        Self((proto / 8) << Self::POSITION_BITS | (position * fits))
    }

    pub const fn proto(self) -> u64 {
        (self.0 >> Self::POSITION_BITS) * 8
    }

    pub const fn position(self) -> usize {
        self.0 as usize % (1 << Self::POSITION_BITS)
    }
}

/// How many states a walk remembers. One comes up again where a coroutine calls back into it.
pub const STATES: usize = 8;

const LUA_TTHREAD: u8 = 8;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct State {
    chain: chain::Chain,
    seen: [u64; STATES],
    count: u64,
}

impl Runtime for Lua {
    type Layout = Layout;
    type State = State;

    #[inline(always)]
    fn step(
        layout: &Layout,
        state: &mut State,
        visit: &mut Visit<impl Process>,
    ) -> Result<Next, Stop> {
        if visit.is_first {
            (state.seen, state.count) = ([0; STATES], 0);
        }
        if visit.site.steps == 0 {
            return enter(layout, state, visit);
        }
        if state.chain.is_done() {
            return Ok(Next::Dispatch);
        }
        state.chain.step(layout, visit).map(|()| Next::Again)
    }
}

/// Finds the state of a marked frame, and starts on its chain unless that has been pushed.
#[inline(always)]
fn enter(
    layout: &Layout,
    state: &mut State,
    visit: &mut Visit<impl Process>,
) -> Result<Next, Stop> {
    let is_loop = visit.site.mark == u64::from(mark::LOOP);
    let place = if is_loop {
        let caller = visit.return_address(visit.site.end, visit.site.rule)?;
        let caller = caller.wrapping_sub(visit.site.base);
        let known = Caller::find(&layout.callers, caller).ok_or(Stop::RuntimeUnreadable)?;
        visit.site.end.wrapping_add_signed(known.distance())
    } else {
        visit.cursor.sp().wrapping_add(layout.protected_state)
    };
    let thread: u64 = visit.read(place)?;
    // The end of its `CommonHeader`, and the bytes after that.
    let head: u64 = visit.field(thread, 8u8)?;
    if head as u8 != LUA_TTHREAD {
        return Err(Stop::RuntimeUnreadable);
    }
    if let Some(number) = state.seen.iter().position(|&seen| seen == thread) {
        if is_loop {
            visit.push(flag::LOOP | (number as u64) << flag::BITS, [])?;
        }
        return Ok(Next::Dispatch);
    }
    let is_suspended = (head >> (layout.state.status % 8 * 8)) as u8 != 0;
    if is_suspended && !is_loop {
        return Ok(Next::Dispatch);
    }
    let number = state.count % STATES as u64;
    state.chain.start(layout, thread, state.count == 0, visit)?;
    state.seen[number as usize] = thread;
    state.count += 1;
    let kind = flag::CHAIN | (u64::from(is_loop) * flag::LOOP);
    visit.push(kind | number << flag::BITS, [])?;
    Ok(Next::Again)
}
