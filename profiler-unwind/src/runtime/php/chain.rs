//! Follows `prev_execute_data`, and turns each frame into a function and a line.

use bytemuck::{Pod, Zeroable};

use super::arch::OPLINE;
use super::{Compiled, Layout, flag, is_loop_at, mark};
use crate::mix;
use crate::runtime::Visit;
use crate::stop::Stop;
use crate::walk::Process;

const IS_STRING: u8 = 6;
const IS_OBJECT: u8 = 8;
const ZEND_INTERNAL_FUNCTION: u8 = 1;
const ZEND_USER_FUNCTION: u8 = 2;
const ZEND_EVAL_CODE: u8 = 4;
const ZEND_CALL_TOP: u32 = 1 << 17;
const ZEND_CALL_GENERATOR: u32 = 1 << 24;
/// The first of four opcodes, for calls with 0 to 3 arguments.
const ZEND_FRAMELESS_ICALL_0: u8 = 204;
const CLASS_NAME_AT: u64 = 8;

/// A string is described from its hash onwards, so that the agent can check the one by the other.
pub const STRING_HASH_AT: u64 = 8;
const STRING_TEXT_AT: u64 = 24;
const MAX_STRING_BYTES: u64 = 8192;

/// The start of `zend_execute_data`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Frame {
    opline: u64,
    call: u64,
    return_value: u64,
    function: u64,
    this: u64,
    call_info: u32,
    arguments: u32,
    previous: u64,
}

/// The start of `zend_function`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Function {
    kind: u8,
    flags: [u8; 7],
    name: u64,
    class: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Source {
    file: u64,
    first_line: u32,
    last_line: u32,
}

/// The end of `zend_op`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Instruction {
    extended_value: u32,
    line: u32,
    opcode: u8,
    operand_types: [u8; 3],
}

const INSTRUCTION_BYTES: u64 = 32;

/// The start of `zend_string`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct StringHead {
    references: u32,
    type_info: u32,
    hash: u64,
    length: u64,
    start: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Text {
    address: u64,
    length: u64,
}

/// The keys under which a function's name, class and file are described.
#[inline(always)]
pub const fn text_keys(function: u64) -> [u64; 3] {
    [mix(function, 1), mix(function, 2), mix(function, 3)]
}

/// No frame has these flags.
const UNIQUE: u64 = u64::MAX;

/// What the next step does.
mod phase {
    pub const FRAME: u64 = 0;
    pub const FUNCTION: u64 = 1;
    pub const TEXT: u64 = 2;
    pub const PUSH: u64 = 3;
    pub const DONE: u64 = 4;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Chain {
    phase: u64,
    /// The next frame to read.
    next: u64,
    /// The next generator of a `yield from` chain to list before that frame, or 0.
    generator: u64,
    /// Not zero until a frame has been read.
    is_innermost: u64,
    /// The function to push, with its flags, its instruction, its lines and all its instructions.
    function: u64,
    flags: u64,
    opline: u64,
    lines: u64,
    opcodes: u64,
    /// A function that waits while the frameless call that it makes is pushed, with its flags.
    caller: u64,
    caller_flags: u64,
    /// The flags that the last frame was read with, if an equal frame gives the same words.
    repeatable: u64,
    key: u64,
    /// The function's name, class and file, and how many of them are in `key`.
    texts: [Text; 3],
    hashed: u64,
}

impl Chain {
    #[inline(always)]
    pub fn start(&mut self, frame: u64) {
        (self.phase, self.next, self.is_innermost) = (phase::FRAME, frame, 1);
        (self.generator, self.caller, self.repeatable) = (0, 0, UNIQUE);
    }

    #[inline(always)]
    pub fn is_done(&self) -> bool {
        self.phase == phase::DONE
    }

    #[inline(always)]
    pub fn step(&mut self, layout: &Layout, visit: &mut Visit<impl Process>) -> Result<(), Stop> {
        match self.phase {
            phase::FRAME => self.read_frame(layout, visit),
            phase::FUNCTION => self.read_function(layout, visit),
            phase::TEXT => self.hash_text(visit),
            _ => self.push(visit),
        }
    }

    #[inline(always)]
    fn read_frame(&mut self, layout: &Layout, visit: &mut Visit<impl Process>) -> Result<(), Stop> {
        if self.generator != 0 {
            return self.read_generator(layout, visit);
        }
        if self.next == 0 {
            self.phase = phase::DONE;
            return Ok(());
        }
        let frame: Frame = visit.read(self.next)?;
        if frame.previous == self.next {
            return Err(Stop::RuntimeUnreadable);
        }
        self.next = frame.previous;
        if frame.function == 0 {
            // A placeholder. After a generator, it holds the outermost one that delegates to it.
            if frame.call_info as u8 == IS_OBJECT && self.is_generator() {
                self.generator = frame.this;
            }
            return Ok(());
        }
        let flags = (u64::from(frame.call_info & ZEND_CALL_TOP != 0) * flag::ENTRY)
            | (u64::from(frame.previous == 0) * flag::OUTERMOST)
            | (u64::from(frame.call_info & ZEND_CALL_GENERATOR != 0) * flag::GENERATOR);
        if (frame.function, frame.opline, flags) == (self.function, self.opline, self.repeatable) {
            // Recursion is what makes a stack deep.
            return visit.push(self.flags, [self.key, self.lines]);
        }
        (self.function, self.opline) = (frame.function, frame.opline);
        (self.flags, self.repeatable, self.phase) = (flags, flags, phase::FUNCTION);
        Ok(())
    }

    #[inline(always)]
    fn is_generator(&self) -> bool {
        self.is_innermost == 0 && self.flags & flag::GENERATOR != 0
    }

    #[inline(always)]
    fn read_generator(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<(), Stop> {
        let generator = self.generator;
        self.repeatable = UNIQUE;
        self.generator = visit.field(generator, layout.offsets.generator_delegate)?;
        // The last one is the one that runs, and has been pushed.
        if self.generator != 0 {
            let frame = visit.field(generator, layout.offsets.generator_frame)?;
            [self.opline, _, _, self.function] = visit.read(frame)?;
            (self.flags, self.phase) = (flag::DELEGATING, phase::FUNCTION);
        }
        Ok(())
    }

    #[inline(always)]
    fn read_function(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<(), Stop> {
        let function: Function = visit.read(self.function)?;
        self.texts[0].address = function.name;
        self.texts[1].address = 0;
        self.texts[2].address = 0;
        (self.key, self.hashed, self.lines) = (visit.thread.image, 0, 0);
        self.phase = phase::TEXT;
        if function.name == 0 {
            self.flags |= flag::CODE;
        } else if function.class != 0 {
            self.texts[1].address = visit.field(function.class, CLASS_NAME_AT)?;
            self.flags |= flag::METHOD;
        }
        match function.kind {
            ZEND_USER_FUNCTION | ZEND_EVAL_CODE => return self.read_place(layout, visit),
            ZEND_INTERNAL_FUNCTION if function.name != 0 => self.flags |= flag::INTERNAL,
            // The bottom frame of a fiber. It has no caller while the fiber is being suspended.
            ZEND_INTERNAL_FUNCTION if self.next != 0 => {
                (self.phase, self.repeatable) = (phase::FRAME, UNIQUE)
            }
            _ => return Err(Stop::RuntimeUnreadable),
        }
        self.is_innermost = 0;
        Ok(())
    }

    /// Finds the file and the line. An instruction outside the function gives no line.
    #[inline(always)]
    fn read_place(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<(), Stop> {
        let source: Source = visit.field(self.function, layout.offsets.file)?;
        self.texts[2].address = source.file;
        self.lines = u64::from(source.first_line) << 32;
        let opcodes: u64 = visit.field(self.function, layout.offsets.opcodes)?;
        let count: u32 = visit.field(self.function, layout.offsets.opcode_count)?;
        let holds = |opline: u64| {
            let offset = opline.wrapping_sub(opcodes);
            offset.is_multiple_of(INSTRUCTION_BYTES)
                && offset / INSTRUCTION_BYTES < u64::from(count)
        };
        // The innermost frame stores its instruction only before work that may need it. JIT code
        // keeps it nowhere else; the VM has it in a register, unless a callee has taken that.
        if core::mem::take(&mut self.is_innermost) != 0 {
            if visit.site.mark == u64::from(mark::JIT) {
                self.place_in_code(opcodes, count, layout, visit);
                return Ok(());
            }
            let live = visit.cursor.innermost_register(OPLINE);
            if holds(live) {
                self.opline = live;
            }
        }
        if !holds(self.opline) {
            return Ok(());
        }
        let at = INSTRUCTION_BYTES - size_of::<Instruction>() as u64;
        let instruction: Instruction = visit.field(self.opline, at)?;
        self.lines |= u64::from(instruction.line);
        let is_frameless = instruction.opcode.wrapping_sub(ZEND_FRAMELESS_ICALL_0) < 4;
        if core::mem::take(&mut self.caller) == 0 && is_frameless && layout.frameless != 0 {
            let table = visit.field(visit.site.base, layout.frameless)?;
            (self.caller, self.caller_flags) = (self.function, self.flags);
            self.function = visit.field(table, 8 * u64::from(instruction.extended_value))?;
            (self.flags, self.repeatable, self.phase) = (0, UNIQUE, phase::FUNCTION);
        }
        Ok(())
    }

    /// Keeps what the agent needs to find a line, if the generated code is OPcache's.
    #[inline(always)]
    fn place_in_code(
        &mut self,
        opcodes: u64,
        count: u32,
        layout: &Layout,
        visit: &Visit<impl Process>,
    ) {
        self.repeatable = UNIQUE;
        // That code follows the scripts, in one mapping.
        if let Ok(distance) = u32::try_from(visit.cursor.code_address().wrapping_sub(opcodes))
            && is_loop_at(visit.cursor.sp(), layout, visit) == Ok(true)
        {
            let stored = self.opline.wrapping_sub(opcodes) / INSTRUCTION_BYTES;
            self.flags |= Compiled::small(count.into(), stored);
            (self.lines, self.opcodes) = (self.lines | u64::from(distance), opcodes);
        }
    }

    /// Adds one string to the function's key. PHP's hash is weak, and the next request puts other
    /// strings at the same addresses, so the key takes both, and some of the text.
    #[inline(always)]
    fn hash_text(&mut self, visit: &Visit<impl Process>) -> Result<(), Stop> {
        let Some(text) = self.texts.get_mut(crate::opaque(self.hashed as usize)) else {
            return Err(Stop::RuntimeUnreadable);
        };
        self.hashed += 1;
        if self.hashed == 3 {
            self.phase = phase::PUSH;
        }
        if text.address == 0 {
            return Ok(());
        }
        let head: StringHead = visit.read(text.address)?;
        if head.type_info as u8 & 15 != IS_STRING || head.length > MAX_STRING_BYTES {
            return Err(Stop::RuntimeUnreadable);
        }
        text.length = head.length;
        self.key = mix(mix(self.key, text.address ^ head.length << 48), head.hash);
        self.key = mix(self.key, head.start);
        if head.hash == 0 {
            // Not computed yet. These are the text's last bytes.
            let [a, b, c]: [u64; 3] = visit.field(text.address, head.length)?;
            self.key = mix(mix(mix(self.key, a), b), c);
        }
        if head.start == u64::from_le_bytes(*b"__destru") && head.length == 10 {
            self.flags |= flag::DESTRUCTOR;
        }
        Ok(())
    }

    #[inline(always)]
    fn push(&mut self, visit: &mut Visit<impl Process>) -> Result<(), Stop> {
        for (text, key) in self.texts.iter().zip(text_keys(self.key)) {
            if text.address != 0 {
                visit.process.describe(
                    key,
                    text.address.wrapping_add(STRING_HASH_AT),
                    text.length.wrapping_add(STRING_TEXT_AT - STRING_HASH_AT),
                );
            }
        }
        match self.flags & flag::COMPILED {
            0 => visit.push(self.flags, [self.key, self.lines])?,
            _ => visit.push(self.flags, [self.key, self.lines, self.opcodes])?,
        }
        self.phase = phase::FRAME;
        if self.caller != 0 {
            (self.function, self.flags) = (self.caller, self.caller_flags);
            self.phase = phase::FUNCTION;
        }
        Ok(())
    }
}
