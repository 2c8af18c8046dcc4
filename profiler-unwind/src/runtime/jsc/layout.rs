//! What the step and the agent agree on: offsets, marks, and the words of a frame.

use bytemuck::{Pod, Zeroable};

use crate::memory::Memory;
use crate::mix;

pub mod mark {
    /// Anonymous memory: the compilers' code, thunks, regular expressions and WebAssembly.
    pub const JIT: u8 = 0;
    pub const INTERPRETER: u8 = 1;
    /// The interpreter after a call, until it has loaded its position again.
    pub const RESUMING: u8 = 2;
}

/// The `JSType`s that every known version numbers alike.
pub mod cell {
    pub const NATIVE_EXECUTABLE: u8 = 8;
    pub const PROGRAM: u8 = 9;
    pub const MODULE: u8 = 10;
    pub const EVAL: u8 = 11;
    pub const FUNCTION_EXECUTABLE: u8 = 12;
    pub const UNLINKED_EXECUTABLE: u8 = 13;
    pub const CODE_BLOCK: u8 = 18;
}

/// `JITType`
pub mod tier {
    pub const BASELINE: u8 = 3;
    pub const DFG: u8 = 4;
    pub const FTL: u8 = 5;
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// The start and size of all the binary's code, and of its interpreter, as file offsets.
    pub code: [u64; 2],
    pub interpreter: [u64; 2],
    pub offsets: Offsets,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Offsets {
    /// In a `CodeBlock`: the start of its [`Links`], `m_jitCode` and `m_creationTime`.
    pub links: u16,
    pub jit_code: u16,
    pub created: u16,
    /// Where `FTL::JITCode` has its `ExecutableMemoryHandle`.
    pub ftl_memory: u16,
    /// Where the handle has a start and an end, or 0 if it has a count, a size and a start.
    pub bounds: u16,
    /// `JSFunctionType`. That of `JSCallee` is one less.
    pub function_type: u16,
    /// `FunctionRareData::m_executable`
    pub rare_executable: u32,
}

const TYPE_IN_CELL: u64 = 5;
const MEMORY_IN_CODE: u64 = 24;
const TIER_IN_CODE: u64 = 12;

#[inline(always)]
pub fn type_of(cell: u64, memory: &impl Memory) -> Option<u8> {
    cell.is_multiple_of(8).then_some(())?;
    memory.read(cell.wrapping_add(TYPE_IN_CELL))
}

/// Four members of a `CodeBlock`, which is one tier's version of a function.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Links {
    pub unlinked: u64,
    pub executable: u64,
    vm: u64,
    pub instructions: u64,
}

/// The machine code of a `CodeBlock`.
#[derive(Clone, Copy)]
pub struct Compiled {
    /// The `JITCode`.
    pub object: u64,
    pub tier: u8,
    pub start: u64,
    pub size: u64,
}

impl Offsets {
    /// Cells do not move, but are freed. This tells a block from a later one in its place.
    #[inline(always)]
    pub fn stamp(&self, block: u64, links: &Links, memory: &impl Memory) -> Option<u64> {
        let created = memory.read(block.wrapping_add(self.created.into()))?;
        // Blocks and executables are allocated in step, so the two must not be mixed first.
        Some(mix(mix(mix(1, created), block), links.executable))
    }

    /// `None` for a block that is only interpreted.
    #[inline(always)]
    pub fn compiled(&self, block: u64, memory: &impl Memory) -> Option<Compiled> {
        let object: u64 = memory.read(block.wrapping_add(self.jit_code.into()))?;
        let tier = memory.read(object.wrapping_add(TIER_IN_CODE))?;
        let at = match tier {
            tier::BASELINE | tier::DFG => MEMORY_IN_CODE,
            tier::FTL => self.ftl_memory.into(),
            _ => return None,
        };
        let handle: u64 = memory.read(object.wrapping_add(at))?;
        let [first, second]: [u64; 2] = memory.read(handle.wrapping_add(self.bounds.into()))?;
        let (start, size) = match self.bounds {
            0 => (second, first >> 32),
            _ => (first, second.wrapping_sub(first)),
        };
        Some(Compiled {
            object,
            tier,
            start,
            size,
        })
    }
}

/// A frame's `small`. Its words are a `CodeBlock` and its stamp, or those of a host function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Position(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Unknown,
    /// A `CallSiteIndex`: the offset of a bytecode, or in optimised code the number of an origin.
    Site,
    /// The offset of a byte of machine code.
    Code,
    /// The words are a `NativeExecutable` and its C++ function.
    Host,
}

impl Position {
    #[inline(always)]
    pub const fn new(kind: Kind, value: u32) -> Self {
        Self((kind as u64) << 32 | value as u64)
    }

    pub fn kind(self) -> Kind {
        [Kind::Unknown, Kind::Site, Kind::Code, Kind::Host][(self.0 >> 32 & 3) as usize]
    }

    pub fn value(self) -> u32 {
        self.0 as u32
    }
}

/// `NativeExecutable::m_function`
pub const HOST_FUNCTION: u64 = 40;
