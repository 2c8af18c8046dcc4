//! The layouts of each release, and how a binary tells which it is.

use std::fmt;

use bytemuck::Zeroable;
use profiler_unwind::runtime::lua::layout::{
    CallOffsets, Flags, Layout, NO_REGISTER, Objects, ProtoOffsets, StateOffsets,
};
use serde::{Deserialize, Serialize};

use super::opcodes::Dialect;

/// The minor version and the release: 4 and 6 in 5.4.6.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Version(pub u8, pub u8);

impl Version {
    /// From `lua_ident`, as in `$LuaVersion: Lua 5.4.6  Copyright`. 5.1.0 calls itself 5.1.
    pub fn parse(ident: &str) -> Option<Self> {
        let number = ident.split_once(": Lua 5.")?.1.split_once(' ')?.0;
        let (minor, release) = number.split_once('.').unwrap_or((number, "0"));
        Some(Self(minor.parse().ok()?, release.parse().ok()?))
    }

    pub fn row(self) -> Result<Row, String> {
        let row = match self {
            Self(1, 0..=5) => LUA_5_1,
            Self(2, 1..=4) => LUA_5_2,
            Self(3, 2..=6) => LUA_5_3,
            Self(4, 2..=8) => LUA_5_4,
            Self(5, 0) => LUA_5_5,
            _ => return Err(format!("it is Lua {self}, whose layout is not known")),
        };
        Ok(row)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "5.{}.{}", self.0, self.1)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub dialect: Dialect,
    /// Whether the loop keeps its place in a register, and saves it only before a call.
    pub keeps_pc: bool,
    flags: Flags,
    pub state: StateOffsets,
    pub call: CallOffsets,
    pub proto: ProtoOffsets,
    pub objects: Objects,
    pub constants: Array,
    pub locals: Array,
    pub upvalues: Array,
}

/// An array that a `Proto` points to, of entries that each start with a name.
#[derive(Clone, Copy)]
pub(super) struct Array {
    pub start: u8,
    pub count: u8,
    pub entry_bytes: u8,
}

const fn array(start: u8, count: u8) -> Array {
    Array {
        start,
        count,
        entry_bytes: 16,
    }
}

impl Row {
    /// All of a layout that does not come from machine code.
    pub fn layout(&self) -> Layout {
        Layout {
            flags: self.flags,
            state: self.state,
            call: self.call,
            proto: self.proto,
            objects: self.objects,
            pc_register: NO_REGISTER,
            return_opcode: match self.dialect {
                Dialect::Lua52 => 31,
                Dialect::Lua53 => 38,
                _ => 0,
            },
            ..Layout::zeroed()
        }
    }
}

const LUA_5_1: Row = Row {
    dialect: Dialect::Lua51,
    keeps_pc: true,
    flags: Flags {
        inverted: 0,
        lua: 0,
        fresh: 0,
        tail: u32::MAX,
        hooked: 0,
        finalizing: 0,
    },
    state: StateOffsets {
        status: 10,
        call: 40,
        first_call: 80,
        pc: 48,
    },
    call: CallOffsets {
        size: 40,
        function: 8,
        link: 0,
        pc: 24,
        status: 36,
    },
    proto: ProtoOffsets {
        code: 24,
        code_count: 80,
        lines: 40,
        line_count: 84,
        anchors: 0,
        anchor_count: 0,
        first_line: 96,
        source: 64,
    },
    objects: Objects {
        lua_closure: 6,
        c_closure: 6,
        light_function: 6,
        target: 32,
        proto_tag: 9,
        short_length: 0,
        has_text_pointer: 0,
        unused: [0; 2],
    },
    constants: array(16, 76),
    locals: array(48, 92),
    upvalues: Array {
        entry_bytes: 8,
        ..array(56, 72)
    },
};

const LUA_5_2: Row = Row {
    dialect: Dialect::Lua52,
    keeps_pc: false,
    flags: Flags {
        inverted: 1 << 2,
        lua: 1,
        fresh: 1 << 2,
        tail: 1 << 6,
        hooked: 1 << 1,
        finalizing: 0,
    },
    state: StateOffsets {
        status: 10,
        call: 32,
        first_call: 0,
        pc: 0,
    },
    call: CallOffsets {
        size: 64,
        function: 0,
        link: 16,
        pc: 56,
        status: 34,
    },
    proto: ProtoOffsets {
        code_count: 88,
        line_count: 92,
        first_line: 104,
        source: 72,
        ..LUA_5_1.proto
    },
    objects: Objects {
        lua_closure: 0x46,
        c_closure: 0x66,
        light_function: 0x16,
        target: 24,
        ..LUA_5_1.objects
    },
    constants: array(16, 84),
    locals: array(48, 100),
    upvalues: array(56, 80),
};

const LUA_5_3: Row = Row {
    dialect: Dialect::Lua53,
    keeps_pc: false,
    flags: Flags {
        inverted: 0,
        lua: 1 << 1,
        fresh: 1 << 3,
        tail: 1 << 5,
        hooked: 1 << 2,
        finalizing: 1 << 8,
    },
    state: StateOffsets {
        status: 12,
        ..LUA_5_2.state
    },
    call: CallOffsets {
        size: 72,
        pc: 40,
        status: 66,
        ..LUA_5_2.call
    },
    proto: ProtoOffsets {
        code: 56,
        code_count: 24,
        lines: 72,
        line_count: 28,
        anchors: 0,
        anchor_count: 0,
        first_line: 40,
        source: 104,
    },
    objects: Objects {
        short_length: 11,
        ..LUA_5_2.objects
    },
    constants: array(48, 20),
    locals: array(80, 36),
    upvalues: array(88, 16),
};

const LUA_5_4: Row = Row {
    dialect: Dialect::Lua54,
    keeps_pc: true,
    flags: Flags {
        inverted: 1 << 1,
        lua: 1 << 1,
        fresh: 1 << 2,
        tail: 1 << 5,
        hooked: 1 << 3,
        finalizing: 1 << 7,
    },
    state: LUA_5_2.state,
    call: CallOffsets {
        pc: 32,
        status: 62,
        ..LUA_5_2.call
    },
    proto: ProtoOffsets {
        code: 64,
        lines: 88,
        anchors: 96,
        anchor_count: 40,
        first_line: 44,
        source: 112,
        ..LUA_5_3.proto
    },
    objects: Objects {
        proto_tag: 10,
        ..LUA_5_3.objects
    },
    constants: array(56, 20),
    locals: array(104, 36),
    upvalues: array(80, 16),
};

const LUA_5_5: Row = Row {
    dialect: Dialect::Lua55,
    flags: Flags {
        inverted: 1 << 15,
        lua: 1 << 15,
        fresh: 1 << 16,
        tail: 1 << 22,
        hooked: 1 << 20,
        finalizing: 1 << 24,
    },
    state: StateOffsets {
        status: 11,
        ..LUA_5_4.state
    },
    call: CallOffsets {
        status: 60,
        ..LUA_5_4.call
    },
    objects: Objects {
        has_text_pointer: 1,
        ..LUA_5_4.objects
    },
    ..LUA_5_4
};
