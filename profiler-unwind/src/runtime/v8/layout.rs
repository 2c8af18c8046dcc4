//! Where one build of V8 keeps what the step reads, and the words that the step pushes.

use bytemuck::{Pod, Zeroable};

use crate::arch::USER_ADDRESS_BITS;

/// Offsets are from the start of an object, unless they say otherwise.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// Instance types.
    pub script_type: u16,
    pub scope_type: u16,
    pub bytecode_type: u16,
    /// `JSFunction::shared`
    pub function_shared: u16,
    /// `SharedFunctionInfo::name_or_scope_info`
    pub shared_scope: u16,
    /// `SharedFunctionInfo::script`
    pub shared_script: u16,
    /// `SharedFunctionInfo::function_literal_id`, which numbers the functions of a script.
    pub shared_number: u16,
    /// The 32 bits of `ScopeInfo::flags`.
    pub scope_flags: u16,
    /// Where a `ScopeInfo`'s parts of varying length begin.
    pub scope_parts: u16,
    /// The type of scope in which one more word comes first, or a number above 15.
    pub scope_with_count: u16,
    /// The first bytecode of a `BytecodeArray`.
    pub bytecode_start: u16,
    /// The first instruction of an `InstructionStream`.
    pub stream_start: u16,
    /// `Code::flags`, whose low four bits are the kind.
    pub code_flags: u16,
    /// `Code::instruction_size`
    pub code_size: u16,
    /// The bytecode of baseline code, or the `DeoptimizationData` of optimised code.
    pub code_data: u16,
    /// The kind of baseline code. All later kinds are optimised JavaScript.
    pub baseline_kind: u16,
    /// In `DeoptimizationData`: the function, and the number of the compilation.
    pub data_shared: u16,
    pub data_number: u16,
    /// Not zero if `data_shared` leads to a `SharedFunctionInfoWrapper`.
    pub shared_is_wrapped: u16,
}

/// The marks of the code that is built into the binary.
pub mod mark {
    pub const BUILTIN: u8 = 1;
    /// Code that runs one bytecode in the frame of an interpreted function.
    pub const HANDLER: u8 = 2;
}

/// What the offset in a [`Position`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tier {
    /// Nothing: only the function is known.
    Unknown,
    /// Bytes of bytecode.
    Interpreted,
    /// Bytes of machine code, here and below.
    Baseline,
    Optimized,
}

/// A frame's small number. Its words are the function's key, the address of its
/// `SharedFunctionInfo`, and a [`CodeStamp`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Position(pub u64);

impl Position {
    pub const UNKNOWN: Self = Self::new(Tier::Unknown, 0);
    /// The offset of the interpreter's check of the stack, which comes before the first bytecode.
    pub const ENTRY: u32 = u32::MAX;

    #[inline(always)]
    pub const fn new(tier: Tier, offset: u32) -> Self {
        Self((tier as u64) << 32 | offset as u64)
    }

    pub const fn tier(self) -> Tier {
        match self.0 >> 32 {
            1 => Tier::Interpreted,
            2 => Tier::Baseline,
            3 => Tier::Optimized,
            _ => Tier::Unknown,
        }
    }

    pub const fn offset(self) -> u32 {
        self.0 as u32
    }
}

/// Tells one compilation of a function from the others: the address of optimised code (or zero),
/// and the low bits of its number (or of the length of other code).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct CodeStamp(pub u64);

impl CodeStamp {
    #[inline(always)]
    pub const fn new(address: u64, number: u32) -> Self {
        Self((number as u64) << USER_ADDRESS_BITS | address)
    }

    pub const fn address(self) -> u64 {
        self.0 & ((1 << USER_ADDRESS_BITS) - 1)
    }
}
