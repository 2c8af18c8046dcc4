//! One C frame: finding it, finding its innermost Lua frame, and leaving it.

use bytemuck::{Pod, Zeroable};

use super::{Layout, State, arch, mark, phase};
use crate::mix;
use crate::runtime::{Next, Visit};
use crate::stop::Stop;
use crate::walk::Process;

const THREAD_TYPE: u8 = 6;
const LUA_YIELD: u8 = 1;
/// `lua_State.cframe`
const C_FRAME_AT: u64 = 80;
/// The low bits of a pointer to a C frame are flags.
const WITHOUT_FLAGS: u64 = !3;
/// A C frame this far above a gap is taken for another thread's.
const MAX_GAP_BYTES: u64 = 256 << 10;

/// The start of `lua_State`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Coroutine {
    header: [u8; 9],
    kind: u8,
    unused: u8,
    status: u8,
    padding: u32,
    pub globals: u64,
    list: u64,
    base: u64,
    top: [u64; 2],
    stack: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Entry {
    /// The C frame, or the next place to look for it.
    pub frame: u64,
    last_place: u64,
    /// The C frame with which the same coroutine was entered before, or 0.
    outer: u64,
    /// Its coroutine, or 0 until the walk has met one.
    address: u64,
    pub coroutine: Coroutine,
    /// Coroutines that have frames left for an outer C frame, each with the base of the next.
    waiting: [[u64; 2]; 2],
}

#[inline(always)]
fn globals_key(visit: &Visit<impl Process>) -> u64 {
    mix(mix(visit.thread.image, visit.thread.id), C_FRAME_AT)
}

impl Entry {
    /// Tries one place. No stale word passes, since a coroutine points only to frames that are there.
    #[inline(always)]
    pub fn find(&mut self, visit: &Visit<impl Process>) -> u64 {
        let coroutine = (visit.process).read_stack(self.frame.wrapping_add(arch::COROUTINE_AT));
        let innermost = coroutine.and_then(|it| visit.field::<u64>(it, C_FRAME_AT).ok());
        if self.frame == self.outer || innermost.unwrap_or(0) & WITHOUT_FLAGS == self.frame {
            return phase::OPEN;
        }
        self.frame = self.frame.wrapping_add(arch::C_FRAME_ALIGNMENT);
        match self.frame <= self.last_place {
            true => phase::FIND,
            false => phase::FOREIGN,
        }
    }

    /// Names the next C frame beyond a gap: the coroutine's previous one, that of the coroutine
    /// which resumed it, or that of the coroutine which runs in the VM that the thread last ran.
    #[inline(always)]
    pub fn guess(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> u64 {
        self.last_place = 0;
        self.frame = if self.outer != 0 {
            self.outer
        } else if self.address != 0 {
            self.frame.wrapping_add(arch::C_FRAME_BYTES)
        } else {
            let globals = visit.process.recall(globals_key(visit)).unwrap_or(0);
            let coroutine = visit.field(globals, layout.current).unwrap_or(0);
            visit.field(coroutine, C_FRAME_AT).unwrap_or(0) & WITHOUT_FLAGS
        };
        match self.frame.wrapping_sub(visit.cursor.sp()) < MAX_GAP_BYTES {
            true => phase::FIND,
            false => phase::FOREIGN,
        }
    }

    /// Where the coroutine's frames go on, if an inner C frame has taken some.
    #[inline(always)]
    fn take_waiting(&mut self) -> Option<u64> {
        let base = if self.waiting[0][0] == self.address {
            let base = self.waiting[0][1];
            self.waiting[0] = self.waiting[1];
            base
        } else if self.waiting[1][0] == self.address {
            self.waiting[1][1]
        } else {
            return None;
        };
        self.waiting[1][0] = 0;
        Some(base)
    }
}

impl State {
    #[inline(always)]
    pub(super) fn arrive(&mut self, visit: &Visit<impl Process>) -> Result<Next, Stop> {
        let entry = &mut self.entry;
        if visit.is_first {
            (entry.address, entry.outer) = (0, 0);
            (entry.waiting[0][0], entry.waiting[1][0]) = (0, 0);
        }
        self.calls.clear();
        if visit.site.is_gap() {
            self.phase = phase::GAP;
            return Ok(Next::Again);
        }
        let sp = visit.cursor.sp();
        entry.frame = sp.wrapping_add(arch::C_FRAME_ALIGNMENT - 1) & !(arch::C_FRAME_ALIGNMENT - 1);
        entry.last_place = sp.wrapping_add(arch::MAX_BYTES_BELOW_C_FRAME);
        self.phase = match visit.site.mark as u8 {
            mark::GENERATED | mark::SHIFTED | mark::EXIT => phase::FIND,
            ..mark::OUTSIDE => phase::OPEN,
            outside => {
                let bytes = 8 * u64::from(outside - mark::OUTSIDE);
                if bytes != arch::C_FRAME_BYTES {
                    return Ok(Next::Replace(arch::rule(bytes)));
                }
                entry.outer = visit.field::<u64>(sp, arch::OUTER_FRAME_AT)? & WITHOUT_FLAGS;
                return Ok(Next::Dispatch);
            }
        };
        Ok(Next::Again)
    }

    /// Reads the C frame's coroutine, and takes its base and its pc from where the mark says.
    #[inline(always)]
    pub(super) fn open(&mut self, visit: &mut Visit<impl Process>) -> Result<u64, Stop> {
        let (entry, stack, mark) = (&mut self.entry, &mut self.stack, visit.site.mark as u8);
        let address: u64 = visit.field(entry.frame, arch::COROUTINE_AT)?;
        let coroutine = bytemuck::bytes_of_mut(&mut entry.coroutine);
        if !visit.process.read_bytes(address, coroutine) || entry.coroutine.kind != THREAD_TYPE {
            // A callback's frame gets its coroutine late.
            return (mark == mark::CALLBACK)
                .then_some(phase::FOREIGN)
                .ok_or(Stop::RuntimeUnreadable);
        }
        if entry.address == 0 {
            (visit.process).remember(globals_key(visit), entry.coroutine.globals);
        }
        entry.address = address;
        stack.start(address, entry.coroutine.stack);
        if mark == mark::GENERATED {
            // This may yet turn out to be another JIT's code, and the frame some caller's.
            stack.base = entry.coroutine.base;
            return Ok(phase::NUMBER);
        }
        let waiting = entry.take_waiting();
        stack.base = waiting.unwrap_or(entry.coroutine.base);
        if mark == mark::EXIT || visit.site.is_gap() {
            if waiting.is_none() {
                return Ok(phase::NUMBER);
            }
            stack.pc = visit.field(entry.frame, arch::PC_AT)?;
            return Ok(phase::FRAME);
        }
        stack.pc = arch::pc(mark, entry.frame, visit.cursor, &*visit.process);
        match mark {
            mark::SAVED => {}
            mark::RETURNED => {
                stack.base = stack.pc;
                return Ok(phase::CLOSE);
            }
            mark::CALLBACK => return stack.drop_callback(visit).map(|()| phase::CLOSE),
            _ => stack.base = arch::base(mark, visit.cursor, &*visit.process)?,
        }
        Ok(phase::TOP)
    }

    /// A coroutine's outermost C frame must have used up its stack, or some frames are misplaced.
    #[inline(always)]
    pub(super) fn close(&mut self, visit: &Visit<impl Process>) -> Result<Next, Stop> {
        let entry = &mut self.entry;
        entry.outer = visit.field::<u64>(entry.frame, arch::OUTER_FRAME_AT)? & WITHOUT_FLAGS;
        if entry.outer != 0 || visit.site.mark == u64::from(mark::CALLBACK) {
            if entry.waiting[1][0] != 0 {
                return Err(Stop::RuntimeUnreadable);
            }
            entry.waiting[1] = entry.waiting[0];
            entry.waiting[0] = [entry.address, self.stack.base];
        } else if !self.stack.is_used_up() && entry.coroutine.status != LUA_YIELD {
            return Err(Stop::RuntimeUnreadable);
        }
        if visit.site.is_gap() {
            self.calls.clear();
            self.phase = phase::GAP;
            return Ok(Next::Again);
        }
        Ok(match entry.frame == visit.cursor.sp() {
            true => Next::Dispatch,
            false => Next::Switch {
                sp: entry.frame,
                rule: const { arch::rule(arch::C_FRAME_BYTES) },
            },
        })
    }

    /// For code that has no C frame with Lua frames.
    #[inline(always)]
    pub(super) fn leave_foreign(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Next {
        match visit.site.mark as u8 {
            mark::GENERATED => {
                // If the walk fails here, it is to start over beyond the gap.
                self.entry.address = 0;
                let entry = visit.site.base.wrapping_add(layout.callback);
                let rule = arch::callback_rule(visit.cursor.code_address(), entry, &*visit.process);
                rule.map_or(Next::Native, Next::Replace)
            }
            mark::CALLBACK => Next::Dispatch,
            _ => Next::End(Stop::BetweenFrames),
        }
    }
}
