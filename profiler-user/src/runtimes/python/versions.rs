//! The layout of each version of CPython. The numbers are `offsetof` over its own headers.

use std::collections::BTreeMap;
use std::fmt;

use profiler_unwind::runtime::python::layout::{Code, Frame, Layout, Object, Threads, calls};
use serde::{Deserialize, Serialize};

use super::lines::Format;
use super::objects::{Attributes, Heap};
use crate::runtimes::Candidate;

/// In the form of `PY_VERSION_HEX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Version([u8; 4]);

const RELEASE_CANDIDATE: u8 = 0xc0;
const FINAL: u8 = 0xf0;
const LEVELS: [(&str, u8); 3] = [("a", 0xa0), ("b", 0xb0), ("rc", RELEASE_CANDIDATE)];

impl Version {
    pub fn from_number(number: u32) -> Self {
        Self(number.to_be_bytes())
    }

    /// 11 for 3.11.
    pub fn minor(self) -> u8 {
        self.0[1]
    }

    /// Reads the likes of `3.9.2`, `3.10.0rc1` and `3.9.18+`.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim_end_matches('+');
        let pre_release = LEVELS.iter().find_map(|(name, level)| {
            let (numbers, serial) = text.split_once(name)?;
            Some((numbers, level | serial.parse::<u8>().ok()? & 15))
        });
        let (numbers, level) = pre_release.unwrap_or((text, FINAL));
        let numbers: Option<Vec<u8>> = numbers.split('.').map(|n| n.parse().ok()).collect();
        let [major, minor, micro] = numbers?.try_into().ok()?;
        Some(Self([major, minor, micro, level]))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, micro, level] = self.0;
        write!(out, "{major}.{minor}.{micro}")?;
        match LEVELS.iter().find(|known| known.1 == level & 0xf0) {
            Some((name, _)) => write!(out, "{name}{}", level & 15),
            None => Ok(()),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Build {
    pub layout: Layout,
    pub lines: Format,
    pub heap: Heap,
    pub free_threaded: bool,
}

enum Row {
    /// `interpreters` is the offset in `_PyRuntime`, and the types are missing.
    Fixed(Layout, Format, Heap),
    Described(DebugOffsets),
}

const ROWS: &[([u8; 2], Row)] = &[
    (
        [3, 9],
        Row::Fixed(V3_9, Format::Increments, heap(856, 864, Attributes::Dict)),
    ),
    (
        [3, 10],
        Row::Fixed(V3_10, Format::Ranges, heap(856, 872, Attributes::Dict)),
    ),
    (
        [3, 11],
        Row::Fixed(
            V3_11,
            Format::Locations,
            heap(888, 872, Attributes::TwoPointers),
        ),
    ),
    (
        [3, 12],
        Row::Fixed(
            V3_12,
            Format::Locations,
            heap(944, 880, Attributes::TaggedPointer),
        ),
    ),
    ([3, 13], Row::Described(V3_13)),
    ([3, 14], Row::Described(V3_14)),
];

const fn heap(modules: u64, cached_keys: u64, attributes: Attributes) -> Heap {
    Heap {
        modules,
        cached_keys,
        attributes,
    }
}

/// What a binary says of its own layout.
#[derive(Serialize, Deserialize)]
pub(super) struct Exports {
    /// Relative addresses, by name.
    addresses: BTreeMap<String, u64>,
    /// The words at the start of `_PyRuntime`, if they are a `_Py_DebugOffsets`.
    debug_offsets: Vec<u64>,
}

type DebugTable = [u64; 96];

impl Exports {
    pub fn read(binary: &Candidate) -> Self {
        let names = [
            "_PyRuntime",
            "PyCode_Type",
            "PyUnicode_Type",
            "PyBytes_Type",
        ];
        let address = |name: &str| {
            Some((
                name.into(),
                binary.elf.relative(binary.export(name)?.start)?,
            ))
        };
        let table = (binary.export(names[0]))
            .and_then(|runtime| binary.read::<DebugTable>(runtime.start))
            .filter(|table| table[0] == u64::from_le_bytes(*b"xdebugpy"));
        Self {
            addresses: names.into_iter().filter_map(address).collect(),
            debug_offsets: table.map(Vec::from).unwrap_or_default(),
        }
    }
}

impl Build {
    /// One that needs no binary, for fuzzing.
    pub fn example() -> (Self, Version) {
        let build = Self {
            layout: V3_12,
            lines: Format::Locations,
            heap: heap(944, 880, Attributes::TaggedPointer),
            free_threaded: false,
        };
        (build, Version([3, 12, 0, FINAL]))
    }

    pub fn of(exports: &Exports, version: Version) -> Result<Self, String> {
        let Some((_, row)) = ROWS.iter().find(|(known, _)| version.0.starts_with(known)) else {
            let ([a, b], [c, d]) = (ROWS[0].0, ROWS[ROWS.len() - 1].0);
            return Err(format!(
                "it is CPython {version}, and this Pilotlight knows {a}.{b} to {c}.{d}"
            ));
        };
        if version.0[3] < RELEASE_CANDIDATE {
            return Err(format!(
                "it is CPython {version}, whose layout was not yet final"
            ));
        }
        let relative = |name: &str, offset| {
            let address = exports
                .addresses
                .get(name)
                .map(|at| at.wrapping_add(offset));
            address.ok_or_else(|| format!("it is CPython {version}, but it does not export {name}"))
        };
        let mut build = match row {
            &Row::Fixed(layout, lines, heap) => Self {
                layout,
                lines,
                heap,
                free_threaded: false,
            },
            Row::Described(places) => (exports.debug_offsets.first_chunk())
                .and_then(|table| places.read(table))
                .ok_or_else(|| {
                    format!("it is CPython {version}, but its debug offsets make no sense")
                })?,
        };
        let layout = &mut build.layout;
        layout.interpreters = relative("_PyRuntime", layout.interpreters)?;
        layout.code_type = relative("PyCode_Type", 0)?;
        layout.text_type = relative("PyUnicode_Type", 0)?;
        layout.bytes_type = relative("PyBytes_Type", 0)?;
        Ok(build)
    }
}

pub(super) const V3_9: Layout = Layout {
    interpreters: 32,
    code_type: 0,
    text_type: 0,
    bytes_type: 0,
    threads: Threads {
        next_interpreter: 0,
        head: 8,
        thread_id: 176,
        top: 24,
        calls: calls::ONE_FRAME,
        c_frame_current: 0,
        c_frame_previous: 0,
        c_frame: 0,
        status: 0,
        reserved: [0; 7],
    },
    frame: Frame {
        size: 120,
        previous: 24,
        code: 32,
        position: 104,
        status: 116,
        special_status: 1,
        tlbc_index: 0,
        reserved: 0,
    },
    code: Code {
        size: 128,
        first_line: 40,
        first_traceable: 0,
        tlbc: 0,
        parts: [112, 104, 120, 0],
    },
    object: Object {
        ob_type: 8,
        ob_size: 16,
        bytes_data: 32,
        text_state: 32,
        kind_shift: 2,
        ascii_data: 48,
        compact_data: 72,
        reserved: 0,
    },
};

const V3_10: Layout = Layout {
    threads: Threads {
        c_frame: 48,
        c_frame_previous: 8,
        ..V3_9.threads
    },
    // `f_stackdepth` is -1 in a running frame.
    frame: Frame {
        size: 112,
        position: 96,
        status: 80,
        special_status: 0xff,
        ..V3_9.frame
    },
    ..V3_9
};

pub(super) const V3_11: Layout = Layout {
    interpreters: 40,
    threads: Threads {
        head: 16,
        thread_id: 152,
        top: 56,
        calls: calls::C_FRAMES,
        c_frame_current: 8,
        c_frame_previous: 16,
        ..V3_9.threads
    },
    frame: Frame {
        size: 72,
        previous: 48,
        position: 56,
        status: 69,
        special_status: 3,
        ..V3_9.frame
    },
    code: Code {
        size: 184,
        first_line: 72,
        first_traceable: 168,
        tlbc: 0,
        parts: [128, 112, 136, 0],
    },
    ..V3_9
};

pub(super) const V3_12: Layout = Layout {
    threads: Threads {
        head: 72,
        thread_id: 136,
        c_frame_current: 0,
        c_frame_previous: 8,
        ..V3_11.threads
    },
    frame: Frame {
        previous: 8,
        code: 0,
        status: 70,
        ..V3_11.frame
    },
    code: Code {
        size: 192,
        first_line: 68,
        first_traceable: 176,
        ..V3_11.code
    },
    object: Object {
        ascii_data: 40,
        compact_data: 56,
        ..V3_11.object
    },
    ..V3_11
};

/// Where the groups of `_Py_DebugOffsets` start in it, and the little that it leaves out.
struct DebugOffsets {
    /// Not a group: `interpreter_state.imports_modules`.
    modules: usize,
    thread_state: usize,
    frame: usize,
    code: usize,
    object: usize,
    bytes: usize,
    unicode: usize,
    /// Whether a free-threaded build gives each thread its own bytecode.
    has_tlbc: bool,
    /// `kind_shift` in a free-threaded build.
    free_kind_shift: u8,
    attributes: Attributes,
}

const V3_13: DebugOffsets = DebugOffsets {
    modules: 88,
    thread_state: 152,
    frame: 224,
    code: 272,
    object: 352,
    bytes: 512,
    unicode: 536,
    has_tlbc: false,
    free_kind_shift: 2,
    attributes: Attributes::AfterHeader,
};

const V3_14: DebugOffsets = DebugOffsets {
    modules: 96,
    thread_state: 176,
    frame: 248,
    code: 312,
    object: 400,
    bytes: 592,
    unicode: 616,
    has_tlbc: true,
    free_kind_shift: 8,
    attributes: Attributes::AfterMembers,
};

impl DebugOffsets {
    fn read(&self, table: &DebugTable) -> Option<Build> {
        let free_threaded = table[2] != 0;
        let has_tlbc = self.has_tlbc && free_threaded;
        let wide = |group: usize, member: usize| table[group / 8 + member];
        let at = |group, member| u8::try_from(wide(group, member)).ok();
        let (runtime, interpreter) = (24, 48);

        let (bytecode, ascii_data) = (at(self.code, 9)?, at(self.unicode, 3)?);
        let tlbc = if has_tlbc { at(self.code, 10)? } else { 0 };
        let owner = at(self.frame, 5)?;
        let layout = Layout {
            interpreters: wide(runtime, 2),
            threads: Threads {
                next_interpreter: wide(interpreter, 2).try_into().ok()?,
                head: wide(interpreter, 3).try_into().ok()?,
                top: wide(self.thread_state, 4).try_into().ok()?,
                thread_id: wide(self.thread_state, 5).try_into().ok()?,
                status: at(self.thread_state, 8)?,
                calls: calls::ENTRY_FRAMES,
                ..Threads::default()
            },
            frame: Frame {
                // The owner is the last member before the locals.
                size: owner.checked_add(1)?,
                previous: at(self.frame, 1)?,
                code: at(self.frame, 2)?,
                position: at(self.frame, 3)?,
                status: owner,
                tlbc_index: if has_tlbc { at(self.frame, 7)? } else { 0 },
                ..V3_12.frame
            },
            code: Code {
                size: bytecode,
                first_line: at(self.code, 5)?,
                // `_co_firsttraceable`, `co_extra` and perhaps `co_tlbc` come just before the bytecode.
                first_traceable: if has_tlbc { tlbc } else { bytecode }.checked_sub(16)?,
                tlbc,
                parts: [at(self.code, 3)?, at(self.code, 1)?, at(self.code, 4)?, 0],
            },
            object: Object {
                ob_type: at(self.object, 1)?,
                ob_size: at(self.bytes, 1)?,
                bytes_data: at(self.bytes, 2)?,
                text_state: at(self.unicode, 1)?,
                kind_shift: if free_threaded {
                    self.free_kind_shift
                } else {
                    2
                },
                ascii_data,
                compact_data: ascii_data.checked_add(16)?,
                reserved: 0,
            },
            ..Layout::default()
        };
        Some(Build {
            layout,
            lines: Format::Locations,
            heap: heap(wide(self.modules, 0), 880, self.attributes),
            free_threaded,
        })
    }
}
