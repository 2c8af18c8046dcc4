//! V8, as Node.js builds it: no pointer compression and no sandbox.
//!
//! V8 keeps frame pointers. Below each lies either a small number, in the frame of a stub or of
//! WebAssembly, or a context and a `JSFunction`. The step is called for the builtins, which are
//! marked, and for generated code. It replaces the frames of JavaScript and leaves the rest native.

#[cfg_attr(
    any(target_arch = "aarch64", bpf_target_arch = "aarch64"),
    path = "aarch64.rs"
)]
#[cfg_attr(
    any(target_arch = "x86_64", bpf_target_arch = "x86_64"),
    path = "x86_64.rs"
)]
mod arch;
pub mod heap;
mod layout;
mod search;

use bytemuck::{Pod, Zeroable};

use self::heap::{ARRAY_LENGTH, Tagged};
pub use self::layout::{CodeStamp, Layout, Position, Tier, mark};
use self::search::{Progress, Search};
use super::{Next, Runtime, Visit};
use crate::arch::{Register, Rule};
use crate::frame::{CodeWord, FileOffset};
use crate::mix;
use crate::stop::Stop;
use crate::walk::Process;

/// How far below the frame pointer these lie. The context is just above the function.
const FRAME_FUNCTION: u64 = 16;
const FRAME_BYTECODE: u64 = 32;
const FRAME_OFFSET: u64 = 40;

/// How far back the start of code is sought, and how far if it is unlikely to be JavaScript.
const REACH: u64 = 512 << 10;
const SHORT_REACH: u64 = 512;

pub struct V8;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct State {
    /// One of [`phase`].
    phase: u32,
    /// Not zero if the frame pointer may belong to the caller: in an interrupted frame, and in the
    /// one that called it if it had no frame.
    doubt: u32,
    fp: u64,
    /// The `SharedFunctionInfo` of the frame at `fp`, or none.
    framed: Tagged,
    search: Search,
    code: Tagged,
    /// The frame to push: see [`Position`].
    key: u64,
    shared: Tagged,
    position: Position,
    stamp: CodeStamp,
    /// How far above the stack pointer the caller's lies, or zero to follow the frame pointer.
    height: u64,
    /// From the registers of an interrupted handler. The frame's copy is written only for calls.
    live_bytecode: Tagged,
    live_offset: u64,
}

mod phase {
    pub const SEARCH: u32 = 0;
    pub const READ_CODE: u32 = 1;
    pub const IDENTIFY: u32 = 2;
    pub const OTHER_CODE: u32 = 3;
    pub const PUSH: u32 = 4;
}

impl Runtime for V8 {
    type Layout = Layout;
    type State = State;
    const HAS_JIT: bool = true;

    #[inline(always)]
    fn step(
        layout: &Layout,
        state: &mut State,
        visit: &mut Visit<impl Process>,
    ) -> Result<Next, Stop> {
        if visit.site.steps == 0 {
            return Ok(state.arrive(layout, visit).unwrap_or(Next::Native));
        }
        match state.phase {
            phase::SEARCH => state.search(layout, visit),
            phase::READ_CODE => {
                return Ok(state.read_code(layout, visit).unwrap_or_else(|| {
                    state.not_compiled();
                    Next::Again
                }));
            }
            phase::IDENTIFY => state.identify(layout, visit),
            phase::OTHER_CODE => return state.other_code(layout, visit),
            _ => return state.push(visit),
        }
        Ok(Next::Again)
    }
}

impl State {
    #[inline(always)]
    fn arrive(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Option<Next> {
        let (cursor, memory) = (visit.cursor, &*visit.process);
        if visit.is_first {
            (self.height, self.live_bytecode) = (0, Tagged::NONE);
        }
        self.doubt = u32::from(cursor.is_interrupted() | (self.height != 0));
        (self.height, self.framed) = (0, Tagged::NONE);
        self.fp = cursor.register(Register::FP, memory).ok()?;
        if let Some([function, context]) = self.slot::<[Tagged; 2]>(FRAME_FUNCTION, visit)
            && function.is_object() & context.is_object()
        {
            self.framed = function.field(layout.function_shared, memory)?;
        }
        if visit.site.mark != 0 {
            self.not_compiled();
            return Some(Next::Again);
        }
        let reach = match self.framed {
            Tagged::NONE if self.doubt == 0 => return None,
            Tagged::NONE => SHORT_REACH,
            _ => REACH,
        };
        self.search.begin(cursor.code_address(), reach);
        self.phase = phase::SEARCH;
        Some(Next::Again)
    }

    /// What lies so far below the frame pointer, unless it has yet to be pushed.
    #[inline(always)]
    fn slot<T: Pod>(&self, below: u64, visit: &Visit<impl Process>) -> Option<T> {
        let address = self.fp.wrapping_sub(below);
        (address >= visit.cursor.sp()).then_some(())?;
        visit.process.read(address)
    }

    /// The instruction is not in compiled JavaScript, but the frame may be a function's.
    #[inline(always)]
    fn not_compiled(&mut self) {
        (self.shared, self.height) = (self.framed, 0);
        (self.position, self.stamp) = (Position::UNKNOWN, CodeStamp(0));
        self.phase = phase::IDENTIFY;
    }

    #[inline(always)]
    fn search(&mut self, layout: &Layout, visit: &mut Visit<impl Process>) {
        let (address, image) = (visit.cursor.code_address(), visit.thread.image);
        match self.search.step(layout, address, image, visit.process) {
            Progress::Found(code) => (self.code, self.phase) = (code, phase::READ_CODE),
            Progress::Searching => {}
            Progress::Failed => self.not_compiled(),
        }
    }

    /// `None` unless the code is JavaScript's and its caller can be found.
    #[inline(always)]
    fn read_code(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Option<Next> {
        let (cursor, memory) = (visit.cursor, &*visit.process);
        let offset = cursor.code_address().wrapping_sub(self.search.start) as u32;
        let kind = self.code.field::<u16>(layout.code_flags, memory)? & 15;
        let data: Tagged = self.code.field(layout.code_data, memory)?;
        if kind == layout.baseline_kind {
            // Until a builtin has made its frame, the sample counts for its caller.
            if self.doubt != 0 && self.slot(FRAME_BYTECODE, visit) != Some(data) {
                self.height = arch::height_before_baseline(cursor, memory)?;
                return Some(self.leave());
            }
            self.shared = self.framed;
            self.position = Position::new(Tier::Baseline, offset);
            self.stamp = CodeStamp::new(0, self.code.field(layout.code_size, memory)?);
        } else {
            (kind > layout.baseline_kind).then_some(())?;
            let number;
            (self.shared, number) = heap::owner(layout, data, memory)?;
            self.position = Position::new(Tier::Optimized, offset);
            self.stamp = CodeStamp::new(self.code.0, number);
            let is_being_made = self.fp.wrapping_sub(cursor.sp()) < FRAME_FUNCTION;
            if cursor.is_interrupted() && !is_being_made {
                let outside = arch::outside_frame(cursor.code_address(), memory);
                if outside.is_some() || self.shared != self.framed {
                    self.return_by(outside.unwrap_or(0), visit).then_some(())?;
                }
            }
        }
        self.phase = phase::IDENTIFY;
        Some(Next::Again)
    }

    /// Settles on the return address so far above the stack pointer, if there is one.
    #[inline(always)]
    fn return_by(&mut self, above: u64, visit: &Visit<impl Process>) -> bool {
        let height = arch::frameless_height(visit.cursor, above, &*visit.process);
        if let Some(height) = height {
            self.height = height;
        }
        height.is_some()
    }

    #[inline(always)]
    fn identify(&mut self, layout: &Layout, visit: &Visit<impl Process>) {
        self.key = 0;
        if self.shared.is_object()
            && let Some(function) = heap::identify(layout, self.shared, &*visit.process)
        {
            self.key = function.key;
        }
        self.phase = if self.key != 0 && self.position != Position::UNKNOWN {
            phase::PUSH
        } else {
            phase::OTHER_CODE
        };
    }

    /// A builtin, the interpreter included, or generated code that is not JavaScript.
    #[inline(always)]
    fn other_code(
        &mut self,
        layout: &Layout,
        visit: &mut Visit<impl Process>,
    ) -> Result<Next, Stop> {
        let (site, cursor) = (visit.site, visit.cursor);
        let (is_function, is_handler) = (self.key != 0, site.mark == mark::HANDLER.into());
        if site.mark == 0 && !is_function {
            self.height = 0;
            return Ok(Next::Native);
        }
        // It is the interpreter's frame, but some page that tells whose is not there just now.
        let is_nameless = !is_function && self.framed.is_object() && !cursor.is_interrupted();
        if is_nameless && self.read_bytecode_position(layout, visit).is_some() {
            return Err(Stop::RuntimeUnreadable);
        }
        if cursor.is_interrupted() && is_handler {
            let register = |register| cursor.register(register, &*visit.process).unwrap_or(0);
            self.live_bytecode = Tagged(register(arch::BYTECODE_ARRAY));
            self.live_offset = register(arch::BYTECODE_OFFSET);
        } else if cursor.is_interrupted() {
            // Many builtins make no frame, or only on their slow paths.
            let above = arch::return_address_by_table(cursor.sp(), self.fp, site.end)
                .or_else(|| arch::outside_frame(cursor.code_address(), &*visit.process));
            if let Some(above) = above.or(arch::LIKELY_ABOVE.filter(|_| is_function)) {
                self.return_by(above, visit);
            }
        }
        let is_own_frame = !is_function || self.height != 0;
        // Without a return address, inlined functions could be missing below an interrupted
        // builtin. So it is left out, and its sample counts for the function.
        let is_shown = is_own_frame
            || self.read_bytecode_position(layout, visit).is_none() && !cursor.is_interrupted();
        if is_shown && !is_handler {
            let address = cursor.code_address();
            let word = match site.mark {
                0 => CodeWord::anonymous(address),
                _ => CodeWord::native(site.binary, FileOffset(address.wrapping_sub(site.base))),
            };
            visit.process.push(word.0)?;
        }
        self.phase = phase::PUSH;
        Ok(if is_own_frame {
            self.leave()
        } else {
            Next::Again
        })
    }

    /// `None` unless the frame is the interpreter's.
    #[inline(always)]
    fn read_bytecode_position(
        &mut self,
        layout: &Layout,
        visit: &Visit<impl Process>,
    ) -> Option<()> {
        let memory = &*visit.process;
        let [saved, bytecode]: [Tagged; 2] = self.slot(FRAME_OFFSET, visit)?;
        let saved = saved.integer()?;
        (bytecode.kind(memory)? == layout.bytecode_type).then_some(())?;
        let length = bytecode.field::<u64>(ARRAY_LENGTH, memory)? >> 32;
        // Offsets count from the tagged pointer. The stack check on entry has the offset -1.
        let first = u64::from(layout.bytecode_start) - 1;
        let live = self.live_offset.wrapping_sub(first);
        let is_live = core::mem::replace(&mut self.live_bytecode, Tagged::NONE) == bytecode;
        let offset = if is_live && live < length {
            live
        } else {
            (saved as u64).wrapping_sub(first)
        };
        (offset.wrapping_add(1) <= length).then_some(())?;
        self.position = Position::new(Tier::Interpreted, offset as u32);
        self.stamp = CodeStamp::new(0, length as u32);
        Some(())
    }

    #[inline(always)]
    fn push(&mut self, visit: &mut Visit<impl Process>) -> Result<Next, Stop> {
        // The sooner the agent reads new code, the less can have moved.
        let code = mix(mix(visit.thread.image, self.key), self.stamp.0);
        visit.process.announce(code);
        visit.push(self.position.0, [self.key, self.shared.0, self.stamp.0])?;
        Ok(self.leave())
    }

    #[inline(always)]
    fn leave(&self) -> Next {
        Next::Replace(match self.height {
            0 => Rule::FRAME_POINTER,
            height => arch::frameless_rule(height),
        })
    }
}
