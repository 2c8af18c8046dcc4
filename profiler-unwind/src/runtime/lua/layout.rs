//! Where one build of Lua keeps things. Offsets are in bytes.

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// From the stack pointer of `luaD_rawrunprotected` to its state.
    pub protected_state: u64,
    pub callers: [Caller; Caller::MAX],
    pub flags: Flags,
    pub state: StateOffsets,
    pub call: CallOffsets,
    pub proto: ProtoOffsets,
    pub objects: Objects,
    /// The DWARF number of the register in which the loop keeps its place, or [`NO_REGISTER`].
    pub pc_register: u8,
    /// `OP_RETURN` where the loop saves its place at every instruction, and otherwise 0.
    pub return_opcode: u8,
    pub unused: [u8; 4],
}

pub const NO_REGISTER: u8 = u8::MAX;

/// One call of the loop: the low 24 bits of its return address's file offset, and the distance from
/// the end of the loop's frame to the state, in words. Zero is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Caller(u32);

impl Caller {
    pub const MAX: usize = 24;

    pub fn new(returns_to: u64, distance: i64) -> Option<Self> {
        let words = i8::try_from(distance / 8).ok()?;
        (distance % 8 == 0).then_some(Self((returns_to as u32) << 8 | u32::from(words as u8)))
    }

    #[inline(always)]
    pub(super) fn find(all: &[Self; Self::MAX], returns_to: u64) -> Option<Self> {
        let wanted = (returns_to as u32) << 8;
        all.iter().copied().find(|it| it.0 & !0xff == wanted)
    }

    #[inline(always)]
    pub(super) fn distance(self) -> i64 {
        i64::from(self.0 as i8) * 8
    }
}

/// Bits of `CallInfo.callstatus`. A version that lacks one has zero.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Flags {
    /// Those that mean their opposite when set: `CIST_C` and `CIST_REENTRY`.
    pub inverted: u32,
    pub lua: u32,
    pub fresh: u32,
    pub tail: u32,
    /// Of a caller: its callee is run by a hook.
    pub hooked: u32,
    /// Of a caller: its callee is a finalizer.
    pub finalizing: u32,
}

/// `lua_State`
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct StateOffsets {
    /// Between 8 and 15.
    pub status: u8,
    pub call: u8,
    /// `base_ci` where calls lie in an array, as they do in 5.1, and otherwise 0.
    pub first_call: u8,
    /// With such an array, the innermost call's `savedpc`.
    pub pc: u8,
}

/// `CallInfo`
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CallOffsets {
    /// How much of it is read. In an array, that is all of it.
    pub size: u8,
    pub function: u8,
    /// `previous`, or in an array `base`.
    pub link: u8,
    pub pc: u8,
    /// `callstatus`, or in an array `tailcalls`.
    pub status: u8,
}

/// `Proto`
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ProtoOffsets {
    pub code: u8,
    pub code_count: u8,
    pub lines: u8,
    pub line_count: u8,
    /// `abslineinfo` where lines are steps of one byte, and otherwise 0.
    pub anchors: u8,
    pub anchor_count: u8,
    pub first_line: u8,
    pub source: u8,
}

/// Values, closures and strings.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Objects {
    /// The tags of values. Where the two are equal, the closure's `isC` tells them apart.
    pub lua_closure: u8,
    pub c_closure: u8,
    pub light_function: u8,
    /// `LClosure.p` and `CClosure.f`
    pub target: u8,
    pub proto_tag: u8,
    /// `TString.shrlen`, or 0 if all strings keep their length in one place.
    pub short_length: u8,
    /// Not zero if a long string has a pointer to its text.
    pub has_text_pointer: u8,
    pub unused: [u8; 2],
}
