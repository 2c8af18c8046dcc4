//! Follows one state's `CallInfo`s. A function's name is in its caller's code, so each call is
//! pushed once the next one has been read.

use bytemuck::{Pod, Zeroable};

use super::function::{Block, Function};
use super::layout::{Layout, NO_REGISTER};
use super::{CallSite, flag};
use crate::arch::Register;
use crate::mix;
use crate::runtime::Visit;
use crate::stop::Stop;
use crate::walk::{MAX_FRAMES, Process};

/// Not every call is pushed, so the limit on frames does not end a circle.
const MAX_CALLS: u64 = 2 * MAX_FRAMES as u64;

const VALUE_BYTES: u64 = 16;
/// In 5.1.
const IS_C_AT: u8 = 10;
const BASE_AT: u8 = 24;
/// In a state, and in a call.
const TOP_AT: u8 = 16;
/// `stack_last`, which `stack` follows.
const STACK_AT: u8 = 56;
const OP_CALL: u32 = 28;
const OP_TAILCALL: u32 = 29;
const OP_TFORLOOP: u32 = 33;

/// What the next step does.
mod phase {
    pub const CALL: u64 = 0;
    pub const VALUE: u64 = 1;
    pub const PROTO: u64 = 2;
    pub const KEY: u64 = 3;
    pub const DESCRIBE: u64 = 4;
    pub const LINK: u64 = 5;
    pub const PUSH: u64 = 6;
    pub const DONE: u64 = 7;
}

mod kind {
    /// No call at all, or the one at the bottom that stands for the host.
    pub const NONE: u64 = 0;
    pub const C: u64 = 1;
    pub const LUA: u64 = 2;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Call {
    kind: u64,
    /// See [`Flags`](super::layout::Flags).
    status: u64,
    /// Where its function lies in the state's stack.
    slot: u64,
    /// The `Proto`, or the function in C.
    target: u64,
    /// The frame's first word.
    key: u64,
    position: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Chain {
    phase: u64,
    /// The next `CallInfo`, and the first of an array.
    next: u64,
    first: u64,
    /// How many have been read.
    count: u64,
    /// The innermost call's instruction as the state and as a register have it, or 0.
    state_pc: u64,
    live_pc: u64,
    /// In 5.1, the top of the state's stack.
    top: u64,
    info: Block,
    function: Function,
    call: Call,
    callee: Call,
    /// What the callee is pushed with: its flags, and whether `call`'s code names it.
    flags: u64,
    is_named: u64,
}

impl Chain {
    #[inline(always)]
    pub fn start(
        &mut self,
        layout: &Layout,
        thread: u64,
        is_innermost: bool,
        visit: &Visit<impl Process>,
    ) -> Result<(), Stop> {
        self.next = visit.field(thread, layout.state.call)?;
        (self.first, self.state_pc, self.live_pc) = (0, 0, 0);
        if layout.state.first_call != 0 {
            self.first = visit.field(thread, layout.state.first_call)?;
            self.state_pc = visit.field(thread, layout.state.pc)?;
            self.top = visit.field(thread, TOP_AT)?;
            // When the stack moves, the state's base follows it last, after all of the calls.
            let [last, first]: [u64; 2] = visit.field(thread, STACK_AT)?;
            if !(first..=last).contains(&visit.field(thread, BASE_AT)?) {
                return Err(Stop::BetweenFrames);
            }
        }
        if is_innermost && layout.pc_register != NO_REGISTER {
            let register = Register(layout.pc_register);
            self.live_pc = visit.cursor.innermost_register(register);
        }
        (self.count, self.function.address) = (0, 0);
        (self.phase, self.callee.kind) = (phase::CALL, kind::NONE);
        Ok(())
    }

    #[inline(always)]
    pub fn is_done(&self) -> bool {
        self.phase == phase::DONE
    }

    #[inline(always)]
    pub fn step(&mut self, layout: &Layout, visit: &mut Visit<impl Process>) -> Result<(), Stop> {
        match self.phase {
            phase::CALL => self.read_call(layout, visit),
            phase::VALUE => self.read_value(layout, visit),
            phase::PROTO => self.read_proto(layout, visit),
            phase::KEY => {
                self.phase = phase::DESCRIBE;
                (self.function.identify(layout, self.call.target, visit))
                    .ok_or(Stop::RuntimeUnreadable)
            }
            phase::DESCRIBE => {
                self.function.describe(layout, visit.process);
                self.phase = phase::LINK;
                Ok(())
            }
            phase::LINK => self.link(layout, visit),
            _ => self.push(visit),
        }
    }

    #[inline(always)]
    fn read_call(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<(), Stop> {
        let (address, offsets) = (self.next, &layout.call);
        // A state that is being made has no call yet.
        if address == 0 {
            self.phase = phase::DONE;
            return Ok(());
        }
        self.count += 1;
        let size = offsets.size.into();
        if self.count > MAX_CALLS || !self.info.fill(&*visit.process, address, size) {
            return Err(Stop::RuntimeUnreadable);
        }
        self.next = match self.first {
            0 => self.info.word(offsets.link),
            first if first == address => 0,
            _ => address.wrapping_sub(offsets.size.into()),
        };
        self.call.kind = kind::NONE;
        self.call.status = (self.info.int(offsets.status) ^ layout.flags.inverted).into();
        self.call.slot = self.info.word(offsets.function);
        self.phase = match self.next {
            0 => phase::LINK,
            _ => phase::VALUE,
        };
        Ok(())
    }

    #[inline(always)]
    fn read_value(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<(), Stop> {
        let objects = &layout.objects;
        let [value, tag]: [u64; 2] = visit.read(self.call.slot)?;
        let tag = tag as u8;
        let mut is_lua = tag == objects.lua_closure;
        self.call.target = value;
        if is_lua || tag == objects.c_closure {
            let Ok(target) = visit.field(value, objects.target) else {
                return self.pass_over();
            };
            self.call.target = target;
        } else if tag != objects.light_function {
            return self.pass_over();
        }
        if objects.lua_closure == objects.c_closure {
            is_lua = visit.field::<u8>(value, IS_C_AT)? == 0;
        } else if is_lua != self.call.has(layout.flags.lua) {
            return self.pass_over();
        }
        (self.call.kind, self.phase) = match is_lua {
            true => (kind::LUA, phase::PROTO),
            false => (kind::C, phase::LINK),
        };
        self.call.position = 0;
        Ok(())
    }

    /// The innermost call is linked before it is filled in, and its results overwrite its function
    /// before it is unlinked. Such a call has not begun or is over, so the sample is its caller's.
    #[inline(always)]
    fn pass_over(&mut self) -> Result<(), Stop> {
        self.phase = phase::CALL;
        (self.count == 1)
            .then_some(())
            .ok_or(Stop::RuntimeUnreadable)
    }

    #[inline(always)]
    fn read_proto(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<(), Stop> {
        self.phase = phase::LINK;
        if self.call.target != self.function.address {
            if !(self.function).read(layout, self.call.target, &*visit.process) {
                return self.pass_over();
            }
            self.phase = phase::KEY;
        }
        let saved = self.info.word(layout.call.pc);
        let mut position = self.function.position(layout, saved);
        if self.count == 1 {
            // In 5.1, a new call has an earlier one's count of tail calls until it is nearly ready.
            let is_ready = self.first == 0 || self.top == self.info.word(TOP_AT);
            if !is_ready
                && self.call.has(layout.flags.tail)
                && (self.function.position(layout, self.state_pc) == Some(0)
                    || visit.field(self.next, layout.call.pc) == Ok(self.state_pc))
            {
                return Err(Stop::BetweenFrames);
            }
            // It is over, or else what an earlier call has left in a `CallInfo` that is used again.
            if layout.return_opcode != 0
                && position.is_some_and(|it| it != 0)
                && visit.read::<u8>(saved.wrapping_sub(4))? & 63 == layout.return_opcode
            {
                return self.pass_over();
            }
            position = self.function.position(layout, self.state_pc).or(position);
            let live = self.function.position(layout, self.live_pc);
            position = position.map(|saved| live.unwrap_or(saved));
        }
        match position {
            Some(position) => self.call.position = position,
            // Before 5.4, a tail call makes a call of its own, and then moves it over its caller's.
            None if self.count == 2 && self.callee.runs(self.call.target) => {
                self.callee.status = self.call.status | u64::from(layout.flags.tail);
                (self.callee.slot, self.phase) = (self.call.slot, phase::CALL);
            }
            None => return self.pass_over(),
        }
        Ok(())
    }

    /// Works out how `call` has called the callee.
    #[inline(always)]
    fn link(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<(), Stop> {
        // A call that has just been linked may still hold an earlier one.
        if self.callee.kind != kind::NONE && self.callee.slot <= self.call.slot {
            return Err(Stop::BetweenFrames);
        }
        let flags = &layout.flags;
        let mut is_named = self.call.kind == kind::LUA && !self.call.has(flags.hooked);
        let mut is_fresh = !is_named || self.callee.has(flags.fresh);
        if is_named && self.first != 0 && self.callee.kind != kind::NONE {
            // With no flags, the callee is that of an instruction if it lies where that puts it.
            let instruction: u32 = visit.read(self.info.word(layout.call.pc).wrapping_sub(4))?;
            let (opcode, register) = (instruction & 63, u64::from(instruction >> 6 & 255));
            let base = self.info.word(layout.call.link);
            let distance =
                (self.callee.slot.wrapping_sub(base) / VALUE_BYTES).wrapping_sub(register);
            is_fresh = !matches!((opcode, distance), (OP_CALL | OP_TAILCALL, 0));
            is_named = !is_fresh || (opcode, distance) == (OP_TFORLOOP, 3);
        }
        self.flags = u64::from(self.call.has(flags.finalizing)) * flag::FINALIZER;
        if self.callee.kind == kind::C {
            self.flags |= flag::C;
        } else {
            self.flags |= u64::from(is_fresh) * flag::FRESH;
            is_named &= !self.callee.has(flags.tail);
        }
        (self.is_named, self.phase) = (is_named.into(), phase::PUSH);
        Ok(())
    }

    #[inline(always)]
    fn push(&mut self, visit: &mut Visit<impl Process>) -> Result<(), Stop> {
        self.call.key = match self.call.kind {
            kind::LUA => self.function.key,
            _ => self.call.target,
        };
        // A function in C that has no name adds nothing to its native frames.
        if self.callee.kind != kind::NONE && (self.is_named != 0 || self.flags != flag::C) {
            let (mut caller, mut site) = (0, 0);
            if self.is_named != 0 {
                caller = self.call.key;
                site = CallSite::new(self.call.target, self.call.position).0;
                // The agent reads the name from the process, which may not last long.
                (visit.process).announce(mix(mix(caller, site), self.callee.key));
            }
            let small = self.flags | self.callee.position << flag::BITS;
            visit.push(small, [self.callee.key, caller, site])?;
        }
        (self.callee, self.phase) = (self.call, phase::CALL);
        Ok(())
    }
}

impl Call {
    #[inline(always)]
    fn has(&self, bits: u32) -> bool {
        self.status & u64::from(bits) != 0
    }

    #[inline(always)]
    fn runs(&self, proto: u64) -> bool {
        self.kind == kind::LUA && self.target == proto
    }
}
