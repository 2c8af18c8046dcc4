//! Turns functions and their pcs into frames.
//!
//! A Lua function has no name, and gets one from the bytecode that called it. So each frame is held
//! until its caller has been read. Its words are the key of its chunk's name, its line under its
//! function's first line, and the key of the text that its [`Name`] refers to.

use bytemuck::{Pod, Zeroable};

use crate::mix;
use crate::runtime::Visit;
use crate::stop::Stop;
use crate::walk::Process;

/// In place of a key: the chunk is named by its own source, which stays where it is. A builtin has 0.
pub const STRING_CHUNK: u64 = 1;

const STRING_TYPE: u8 = 4;
const PROTOTYPE_TYPE: u8 = 7;
const STRING_TEXT_AT: u64 = 24;
/// The first line of the builtins that are written in bytecode.
const BUILTIN_LINE: u32 = u32::MAX;
/// A longer name with no `@` or `=` in front is the chunk's source.
const MAX_PLAIN_NAME_BYTES: u32 = 45;
const NO_SLOT: u64 = 256;

mod op {
    pub const MOV: u8 = 18;
    pub const UGET: u8 = 45;
    pub const GGET: u8 = 54;
    pub const TGETS: u8 = 57;
    pub const CALLM: u8 = 65;
    pub const CALLT: u8 = 68;
    pub const ITERC: u8 = 69;
    pub const ITERN: u8 = 70;
    /// From here on, each is the first instruction of a function.
    pub const FUNCF: u8 = 89;
    pub const FUNCC: u8 = 95;
}

/// Where a function's name is to be found.
pub mod kind {
    pub const NONE: u64 = 0;
    /// The text is the name of a global or a field.
    pub const CONSTANT: u64 = 1;
    /// The text is the caller's `uvinfo`, and the operand an upvalue.
    pub const UPVALUE: u64 = 2;
    /// The text is the caller's `varinfo`, and the operand a slot.
    pub const LOCAL: u64 = 3;
    /// The operand is the opcode that has called a metamethod.
    pub const OPERATOR: u64 = 4;
}

/// A frame's `small`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(transparent)]
pub struct Name(pub u64);

impl Name {
    const MAIN_CHUNK: u64 = 1 << 3;
    const POSITIONS: u64 = 1 << 22;

    #[inline(always)]
    pub const fn new(kind: u64, operand: u8, position: u64) -> Self {
        match position < Self::POSITIONS {
            true => Self(kind | (operand as u64) << 4 | position << 12),
            false => Self(kind::NONE),
        }
    }

    pub const fn kind(self) -> u64 {
        self.0 & 7
    }

    pub const fn is_main_chunk(self) -> bool {
        self.0 & Self::MAIN_CHUNK != 0
    }

    pub const fn operand(self) -> u8 {
        (self.0 >> 4) as u8
    }

    /// Of the caller's bytecode that has read a local.
    pub const fn position(self) -> u64 {
        self.0 >> 12
    }
}

/// `GCproto`, which the bytecode follows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Prototype {
    header: [u8; 9],
    kind: u8,
    slots: u16,
    instruction_count: u32,
    unused: [u64; 2],
    constants: u64,
    upvalues: [u64; 2],
    bytes: u32,
    flags: u32,
    chunk: u64,
    first_line: u32,
    line_count: u32,
    lines: u64,
    upvalue_names: u64,
    local_names: u64,
}

/// `GCstr` from its type on, and its first bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct StringHead {
    flags: [u8; 4],
    id: u32,
    hash: u32,
    length: u32,
    start: [u8; 4],
}

mod phase {
    pub const IDLE: u64 = 0;
    pub const SCAN: u64 = 1;
    pub const PROTOTYPE: u64 = 2;
    pub const CHUNK: u64 = 3;
    pub const CALL: u64 = 4;
    pub const ORIGIN: u64 = 5;
    pub const PUSH: u64 = 6;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Place {
    chunk: u64,
    lines: u64,
    /// [`Name::MAIN_CHUNK`], or 0.
    flags: u64,
}

const BUILTIN: Place = Place {
    chunk: 0,
    lines: 0,
    flags: 0,
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Calls {
    phase: u64,
    /// The frame that waits for its name. A builtin that gets none is left out.
    held: Place,
    is_holding: u64,
    name: Name,
    name_key: u64,
    /// The function that is being read, and its pc or 0.
    place: Place,
    prototype: Prototype,
    bytecode: u64,
    pc: u64,
    is_pc_sure: u64,
    /// The pc that `place` and `name` were found for, or 0.
    known_pc: u64,
    /// Of the prototype.
    key: u64,
    /// A backward scan for the instruction that has filled a slot, or else for a function's first.
    slot: u64,
    at: u64,
    instruction: u64,
    window: [u32; 8],
}

impl Calls {
    #[inline(always)]
    pub fn clear(&mut self) {
        (self.phase, self.is_holding, self.known_pc) = (phase::IDLE, 0, 0);
    }

    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.phase == phase::IDLE
    }

    /// Adds the caller of the last function that was added.
    #[inline(always)]
    pub fn add(&mut self, bytecode: u64, pc: u64, is_pc_sure: u64) {
        // Recursion is what makes a stack deep.
        let is_known = pc != 0 && (bytecode, pc) == (self.bytecode, self.known_pc);
        (self.bytecode, self.pc, self.is_pc_sure) = (bytecode, pc, is_pc_sure);
        self.phase = if is_known {
            phase::PUSH
        } else {
            phase::PROTOTYPE
        };
    }

    /// The same, for a function of which only a pc is known.
    #[inline(always)]
    pub fn add_inlined(&mut self, pc: u64) {
        (self.pc, self.is_pc_sure) = (pc, 0);
        (self.slot, self.at, self.phase) = (NO_SLOT, pc.wrapping_add(4), phase::SCAN);
    }

    #[inline(always)]
    pub fn add_builtin(&mut self) {
        (self.place, self.name, self.known_pc) = (BUILTIN, Name(kind::NONE), 0);
        self.phase = phase::PUSH;
    }

    /// Lets go of the last function, which C has called.
    #[inline(always)]
    pub fn finish(&mut self) {
        self.add_builtin();
    }

    #[inline(always)]
    pub fn step(&mut self, visit: &mut Visit<impl Process>) -> Result<(), Stop> {
        match self.phase {
            phase::SCAN => self.scan(visit),
            phase::PROTOTYPE => self.read_prototype(visit),
            phase::CHUNK => self.read_chunk(visit),
            phase::CALL => self.read_call(visit),
            phase::ORIGIN => self.read_origin(visit),
            _ => self.push(visit),
        }
    }

    #[inline(always)]
    fn scan(&mut self, visit: &Visit<impl Process>) -> Result<(), Stop> {
        self.at = self.at.wrapping_sub(size_of_val(&self.window) as u64);
        if !(visit.process).read_bytes(self.at, bytemuck::bytes_of_mut(&mut self.window)) {
            return Err(Stop::RuntimeUnreadable);
        }
        let slot = self.slot;
        let is_wanted = |&word: &u32| word as u8 >= op::FUNCF || u64::from(word >> 8) & 255 == slot;
        let Some(index) = self.window.iter().rposition(is_wanted) else {
            return Ok(());
        };
        self.instruction = self.window[crate::opaque(index) % 8].into();
        self.at = self.at.wrapping_add(4 * index as u64);
        if slot != NO_SLOT {
            self.phase = phase::ORIGIN;
        } else if self.instruction as u8 >= op::FUNCC {
            self.add_builtin();
        } else {
            (self.bytecode, self.phase) = (self.at, phase::PROTOTYPE);
        }
        Ok(())
    }

    /// Finds the line.
    #[inline(always)]
    fn read_prototype(&mut self, visit: &Visit<impl Process>) -> Result<(), Stop> {
        let (prototype, place) = (&mut self.prototype, &mut self.place);
        let address = self.bytecode.wrapping_sub(size_of::<Prototype>() as u64);
        if !(visit.process).read_bytes(address, bytemuck::bytes_of_mut(prototype))
            || prototype.kind != PROTOTYPE_TYPE
        {
            return Err(Stop::RuntimeUnreadable);
        }
        self.phase = phase::CHUNK;
        let is_main = prototype.first_line == 0 && prototype.line_count != 0;
        place.flags = u64::from(is_main) * Name::MAIN_CHUNK;
        place.lines = u64::from(prototype.first_line) << 32;
        let position = self.pc.wrapping_sub(self.bytecode) / 4;
        if position > prototype.instruction_count.into() {
            self.pc = 0;
            return (self.is_pc_sure == 0)
                .then_some(())
                .ok_or(Stop::RuntimeUnreadable);
        }
        if prototype.lines == 0 {
            return Ok(());
        }
        // The first instruction has no entry.
        let mut line = 0u32;
        if let Some(index) = position.checked_sub(2) {
            let width = match prototype.line_count {
                ..0x100 => 1,
                0x100..0x1_0000 => 2,
                _ => 4,
            };
            let end = index.wrapping_mul(width).wrapping_add(width);
            let word: u32 = visit.field(prototype.lines, end.wrapping_sub(4))?;
            line = word >> (32 - 8 * width);
        }
        place.lines |= u64::from(prototype.first_line.wrapping_add(line));
        Ok(())
    }

    #[inline(always)]
    fn read_chunk(&mut self, visit: &mut Visit<impl Process>) -> Result<(), Stop> {
        let prototype = &self.prototype;
        let (key, string) = read_string(prototype.chunk, visit)?;
        let size = u64::from(prototype.bytes) << 32 | u64::from(prototype.instruction_count);
        self.key = mix(mix(key, self.bytecode), size);
        self.key = mix(self.key, self.place.lines >> 32);
        (self.name, self.known_pc, self.phase) = (Name(kind::NONE), 0, phase::PUSH);
        if self.pc != 0 && self.is_holding != 0 {
            (self.known_pc, self.phase) = (self.pc, phase::CALL);
        }
        if prototype.first_line == BUILTIN_LINE {
            self.place = BUILTIN;
        } else if matches!(string.start[0], b'@' | b'=') || string.length <= MAX_PLAIN_NAME_BYTES {
            self.place.chunk = key;
            let text = prototype.chunk.wrapping_add(STRING_TEXT_AT);
            visit.process.describe(key, text, string.length.into());
        } else {
            self.place.chunk = STRING_CHUNK;
        }
        Ok(())
    }

    /// Looks at the bytecode that has called the held function.
    #[inline(always)]
    fn read_call(&mut self, visit: &Visit<impl Process>) -> Result<(), Stop> {
        self.at = self.pc.wrapping_sub(4);
        let [opcode, slot]: [u8; 2] = visit.read(self.at)?;
        self.phase = phase::PUSH;
        match opcode {
            op::CALLM..=op::CALLT => (self.slot, self.phase) = (slot.into(), phase::SCAN),
            // The generator is a hidden local, and is called as if it had been copied.
            op::ITERC | op::ITERN => {
                self.instruction = u64::from(op::MOV) | u64::from(slot.wrapping_sub(3)) << 16;
                self.phase = phase::ORIGIN;
            }
            _ => self.name = Name::new(kind::OPERATOR, opcode, 0),
        }
        Ok(())
    }

    /// Looks at the bytecode that has fetched the held function, and describes its name.
    #[inline(always)]
    fn read_origin(&mut self, visit: &mut Visit<impl Process>) -> Result<(), Stop> {
        let (prototype, operand) = (&self.prototype, self.instruction >> 16);
        self.phase = phase::PUSH;
        let (start, length) = match self.instruction as u8 {
            opcode @ (op::GGET | op::TGETS) => {
                let index = operand & if opcode == op::GGET { 0xffff } else { 0xff };
                let address = visit.read(prototype.constants.wrapping_sub(8 * index + 8))?;
                let (key, string) = read_string(address, visit)?;
                (self.name, self.name_key) = (Name(kind::CONSTANT), key);
                (address.wrapping_add(STRING_TEXT_AT), string.length.into())
            }
            _ if prototype.lines == 0 => return Ok(()),
            op::UGET => {
                self.name = Name::new(kind::UPVALUE, operand as u8, 0);
                self.name_key = mix(self.key, kind::UPVALUE);
                let start = prototype.upvalue_names;
                (start, prototype.local_names.wrapping_sub(start))
            }
            op::MOV => {
                let position = self.at.wrapping_sub(self.bytecode) / 4;
                self.name = Name::new(kind::LOCAL, operand as u8, position);
                self.name_key = mix(self.key, kind::LOCAL);
                let end = (self.bytecode.wrapping_add(prototype.bytes.into()))
                    .wrapping_sub(size_of::<Prototype>() as u64);
                let start = prototype.local_names;
                (start, end.wrapping_sub(start))
            }
            _ => return Ok(()),
        };
        let length = length.min(crate::record::MAX_TEXT_BYTES as u64);
        visit.process.describe(self.name_key, start, length);
        Ok(())
    }

    #[inline(always)]
    fn push(&mut self, visit: &mut Visit<impl Process>) -> Result<(), Stop> {
        let (held, name) = (&self.held, self.name);
        if self.is_holding != 0 && (held.chunk != 0 || name.kind() != kind::NONE) {
            let has_text = matches!(name.kind(), kind::CONSTANT..=kind::LOCAL);
            let key = if has_text { self.name_key } else { 0 };
            visit.push(name.0 | held.flags, [held.chunk, held.lines, key])?;
        }
        (self.held, self.is_holding, self.phase) = (self.place, 1, phase::IDLE);
        Ok(())
    }
}

/// A key for a string's text, and its head. Each new string gets another `id`.
#[inline(always)]
fn read_string(address: u64, visit: &Visit<impl Process>) -> Result<(u64, StringHead), Stop> {
    let head: StringHead = visit.field(address, 8u64)?;
    if head.flags[1] != STRING_TYPE {
        return Err(Stop::RuntimeUnreadable);
    }
    let key = mix(visit.thread.image, address ^ u64::from(head.length) << 48);
    let content = u64::from(head.id) << 32 | u64::from(head.hash);
    Ok((mix(key, content), head))
}
