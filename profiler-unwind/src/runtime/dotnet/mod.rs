//! .NET's CoreCLR. It has no interpreter, and all of its code has Windows-style unwind records.
//!
//! On x86-64, precompiled code in files is walked by ordinary tables. This step is for the rest. It
//! goes from an address to that address's record, and from there to a rule:
//!
//! ```text
//! range map -> section -> code heap -> nibble map -> code header -> function -> unwind record
//! ```

#[cfg_attr(
    any(target_arch = "x86_64", bpf_target_arch = "x86_64"),
    path = "x86_64.rs"
)]
#[cfg_attr(
    any(target_arch = "aarch64", bpf_target_arch = "aarch64"),
    path = "aarch64.rs"
)]
pub mod arch;
mod locate;
pub mod method;
pub mod nibbles;

use bytemuck::{Pod, Zeroable};

use self::arch::Record;
use self::method::{Method, Path};
use super::{Next, Runtime, Visit};
use crate::arch::{Cursor, Rule};
use crate::memory::Memory;
use crate::mix;
use crate::stop::Stop;
use crate::walk::Process;

/// Enough to search back through a method of 4 MiB.
const MAX_STEPS_AT_FRAME: u32 = 2048;
/// A longer name of a dynamic method is cut.
const MAX_NAME_BYTES: u64 = 256;
/// The kinds of stub that serve calls through interfaces and virtual methods.
pub const DISPATCH_STUBS: core::ops::RangeInclusive<u64> = 6..=9;

pub struct Dotnet;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// `g_dacTable`, whose first word points to the range map.
    pub globals: u64,
    /// From a `Module` to the address of its PE image.
    pub image: Path,
    /// `DynamicMethodDesc::m_pszMethodName`
    pub dynamic_name: u64,
}

/// The runtime's own code that unwind rows do not lead out of.
pub mod mark {
    /// To stop a thread, the runtime replaces a return address with that of `OnHijackTripThread`.
    /// This is the byte before that function, where such a return address is looked up.
    pub const HIJACKED: u8 = 1;
    /// The function, whose own unwind rows are off by a word on x86-64.
    pub const TRIPPED: u8 = 2;
    /// The calls that handle a fault, such as a null reference, on the stack of the code that faulted.
    pub const FAULTED: u8 = 3;
    pub const FAULTED_OFF_ALIGNMENT: u8 = 4;
}

/// What a frame's words are. This lies above the 32 bits of its offset.
pub mod kind {
    /// An offset in a method. The words: its code header, and its [stamp](super::Method::stamp) if
    /// it can be unloaded.
    pub const METHOD: u64 = 0;
    /// The word: the key of a dynamic method's name.
    pub const DYNAMIC: u64 = 1;
    /// The kind of a stub, or 0.
    pub const STUB: u64 = 2;
    /// An offset in a precompiled image that is in no file. The word: the image's address.
    pub const UNPACKED: u64 = 3;
}

/// A method's body or one of its handlers. All three count from its section's start.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Function {
    pub start: u32,
    pub end: u32,
    pub record: u32,
}

/// The start of a `RangeSection`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Section {
    start: u64,
    end: u64,
    flags: u32,
    _unused: [u32; 5],
    heap: u64,
}

impl Section {
    const COLLECTIBLE: u32 = 1;
    const CODE_HEAP: u32 = 2;
    const STUBS: u32 = 4;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct State {
    /// The last one that this walk has met.
    section: Section,
    /// What its heap's nibble map counts from, and that map.
    map_base: u64,
    map: u64,
    /// The next fragment of the range map, or how far the nibble map has been searched.
    at: u64,
    /// Zero in a precompiled image.
    header: u64,
    start: u64,
    /// An array of functions, and the part of it that is left to search.
    functions: u64,
    low: u32,
    high: u32,
    function: Function,
    /// One of [`phase`].
    phase: u32,
    /// A dynamic method's name, and how much of it is in `key`.
    name: u64,
    length: u64,
    key: u64,
    /// If the last frame was a handler's: its method's header, and its caller's stack pointer.
    handler: [u64; 2],
    rule: Rule,
    fragment: [u64; 4],
    window: nibbles::Window,
    record: Record,
}

/// What a step of the search for an epilogue has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Epilogue {
    Again,
    Inside(Rule),
    Outside,
    Unreadable,
}

mod phase {
    pub const FRAGMENT: u32 = 0;
    pub const START: u32 = 1;
    pub const FUNCTION: u32 = 2;
    pub const RECORD: u32 = 3;
    pub const EPILOGUE: u32 = 4;
    pub const IDENTIFY: u32 = 5;
    pub const NAME: u32 = 6;
    /// With the stub's kind in `key`.
    pub const STUB: u32 = 7;
}

impl Runtime for Dotnet {
    type Layout = Layout;
    type State = State;
    const HAS_JIT: bool = true;

    #[inline(always)]
    fn step(
        layout: &Layout,
        state: &mut State,
        visit: &mut Visit<impl Process>,
    ) -> Result<Next, Stop> {
        let next = match state.phase {
            _ if visit.site.steps == 0 => state.arrive(layout, visit),
            _ if visit.site.steps > MAX_STEPS_AT_FRAME => Err(Stop::RuntimeUnreadable),
            phase::FRAGMENT => state.try_fragment(visit),
            phase::START => state.find_start(visit),
            phase::FUNCTION => state.try_function(visit),
            phase::RECORD => state.undo_prologue(visit),
            phase::EPILOGUE => state.try_epilogue(visit),
            phase::IDENTIFY => state.identify(layout, visit),
            phase::NAME => state.hash_name(visit),
            _ => state.leave_stub(visit),
        };
        // A frame pointer could skip a caller, so there is no going on without the records.
        Ok(next.unwrap_or_else(Next::End))
    }
}

/// The frame that has faulted. 128 bytes below it the runtime has put the faulting instruction's
/// address and the frame pointer, after one more word if the stack was off its alignment.
#[inline(always)]
fn faulted(cursor: &Cursor, is_off: bool, memory: &impl Memory) -> Option<Next> {
    let [fp, pc]: [u64; 2] = memory.read(cursor.sp())?;
    let sp = (cursor.sp()).wrapping_add(16 + 8 * u64::from(is_off) + 128);
    // The walk takes it for a return address, and looks at the byte before.
    let pc = pc.wrapping_add(1);
    Some(Next::Caller { pc, sp, fp })
}

impl State {
    #[inline(always)]
    fn go(&mut self, phase: u32) -> Result<Next, Stop> {
        self.phase = phase;
        Ok(Next::Again)
    }

    #[inline(always)]
    fn arrive(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<Next, Stop> {
        if visit.is_first {
            (self.section.end, self.handler) = (0, [0; 2]);
        }
        let (site, cursor) = (visit.site, visit.cursor);
        if site.mark == mark::TRIPPED.into() {
            return arch::tripped(cursor, site.end, &*visit.process).ok_or(Stop::RuntimeUnreadable);
        } else if site.mark >= mark::FAULTED.into() {
            let is_off = site.mark == mark::FAULTED_OFF_ALIGNMENT.into();
            return faulted(cursor, is_off, &*visit.process).ok_or(Stop::UnreadableStack);
        } else if site.mark != 0 {
            // Only the runtime knows the true return address.
            return (cursor.is_interrupted().then_some(Next::Native))
                .ok_or(Stop::RuntimeUnreadable);
        }
        self.key = 0;
        self.find_section(layout, visit)
    }

    /// How far into its function the frame is.
    #[inline(always)]
    fn offset(&self, visit: &Visit<impl Process>) -> u32 {
        let offset = visit.cursor.code_address().wrapping_sub(self.section.start) as u32;
        offset.wrapping_sub(self.function.start)
    }

    #[inline(always)]
    fn undo_prologue(&mut self, visit: &Visit<impl Process>) -> Result<Next, Stop> {
        let Some(rule) = self.record.advance(self.offset(visit), &*visit.process) else {
            return Ok(Next::Again);
        };
        self.rule = rule;
        self.go(match visit.cursor.is_interrupted() {
            true => phase::EPILOGUE,
            false => phase::IDENTIFY,
        })
    }

    #[inline(always)]
    fn try_epilogue(&mut self, visit: &Visit<impl Process>) -> Result<Next, Stop> {
        let size = self.function.end.wrapping_sub(self.function.start);
        let (address, offset) = (visit.cursor.code_address(), self.offset(visit));
        match (self.record).epilogue(address, offset, size, &*visit.process) {
            Epilogue::Again => return Ok(Next::Again),
            Epilogue::Unreadable => return Err(Stop::RuntimeUnreadable),
            Epilogue::Inside(rule) => self.rule = rule,
            Epilogue::Outside => {}
        }
        self.go(phase::IDENTIFY)
    }

    #[inline(always)]
    fn identify(&mut self, layout: &Layout, visit: &mut Visit<impl Process>) -> Result<Next, Stop> {
        let offset = u64::from(visit.cursor.code_address().wrapping_sub(self.start) as u32);
        if self.header == 0 {
            let code = mix(visit.thread.image, visit.cursor.code_address());
            visit.process.announce(code);
            visit.push(kind::UNPACKED << 32 | offset, [self.section.start])?;
            return Ok(Next::Replace(self.rule));
        }
        // A method calls its own `finally` block, and the two are one frame of the program.
        let is_repeat = self.handler == [self.header, visit.cursor.sp()];
        self.handler[0] = 0;
        if self.low != 0 {
            let end = visit.cursor.frame_end(self.rule, &*visit.process);
            self.handler = [self.header, end.unwrap_or(0)];
        }
        if is_repeat {
            return Ok(Next::Replace(self.rule));
        }
        if self.section.flags & Section::COLLECTIBLE != 0 {
            let method = Method::of(self.header, &*visit.process).ok_or(Stop::RuntimeUnreadable)?;
            if method.is_dynamic() {
                (self.name, self.length) = (visit.field(method.address, layout.dynamic_name)?, 0);
                return self.go(phase::NAME);
            }
            self.key = method.stamp(layout, &*visit.process);
        }
        // The agent has to read a method's name while the process runs.
        let code = mix(mix(visit.thread.image, self.header), self.key);
        visit.process.announce(code);
        visit.push(kind::METHOD << 32 | offset, [self.header, self.key])?;
        Ok(Next::Replace(self.rule))
    }

    /// Takes in one word of the name. The method may be freed at any time, so that goes to the agent.
    #[inline(always)]
    fn hash_name(&mut self, visit: &mut Visit<impl Process>) -> Result<Next, Stop> {
        const ONES: u64 = u64::MAX / 0xff;
        let word: u64 = visit.field(self.name, self.length)?;
        let zeros = word.wrapping_sub(ONES) & !word & ONES << 7;
        // The bits of the bytes before the first zero.
        let text = ((zeros & zeros.wrapping_neg()) >> 7).wrapping_sub(1);
        self.key = mix(self.key ^ ONES, word & text);
        self.length = self
            .length
            .wrapping_add((text & ONES).wrapping_mul(ONES) >> 56);
        if zeros == 0 && self.length < MAX_NAME_BYTES {
            return Ok(Next::Again);
        }
        visit.process.describe(self.key, self.name, self.length);
        visit.push(kind::DYNAMIC << 32, [self.key])?;
        Ok(Next::Replace(self.rule))
    }

    /// Stubs end in a jump, so only an interrupted frame can be in one. Not all are in the range map.
    #[inline(always)]
    fn leave_stub(&mut self, visit: &mut Visit<impl Process>) -> Result<Next, Stop> {
        let may_push = self.key != 0;
        let Some(rule) = arch::stub(visit.cursor, may_push, &*visit.process) else {
            return (!may_push)
                .then_some(Next::Native)
                .ok_or(Stop::RuntimeUnreadable);
        };
        visit.push(kind::STUB << 32 | self.key, [])?;
        Ok(Next::Replace(rule))
    }
}
