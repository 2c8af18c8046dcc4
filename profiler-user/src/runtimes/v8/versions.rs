//! What each version of V8 does not say about itself in its `v8dbg_` symbols.

use profiler_unwind::runtime::v8::Layout;
use profiler_unwind::runtime::v8::heap::Tagged;
use serde::{Deserialize, Serialize};

use super::tables::OffsetCoding;

/// The program that V8 is built into.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Host {
    #[default]
    Node,
    Deno,
}

impl Host {
    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "Node.js",
            Self::Deno => "Deno",
        }
    }
}

/// How the second word of an array holds its length.
#[derive(Clone, Copy)]
pub(super) enum Length {
    Tagged,
    /// In its lower half. The other may hold anything.
    Plain,
}

impl Length {
    pub fn of(self, word: Tagged) -> Option<u32> {
        match self {
            Self::Tagged => word.integer()?.try_into().ok(),
            Self::Plain => Some(word.0 as u32),
        }
    }
}

/// What a build with no symbols does not say.
pub(super) struct Stripped {
    /// By the names of their `v8dbg_` symbols.
    constants: &'static [(&'static str, u16)],
    /// `Bytecodes::kBytecodeCount`
    pub bytecodes: usize,
}

impl Stripped {
    pub fn constant(&self, name: &str) -> Option<u16> {
        let mut all = self.constants.iter().chain(COMMON_CONSTANTS);
        all.find_map(|&(known, value)| (known == name).then_some(value))
    }
}

/// Offsets that [`Layout`] has too are explained there.
pub(super) struct Version {
    pub v8: (u32, u32),
    pub host: Host,
    pub release: &'static str,
    pub stripped: Option<Stripped>,
    shared_script: u16,
    shared_scope: u16,
    scope_flags: u16,
    scope_with_count: u16,
    code_flags: u16,
    code_size: u16,
    code_data: u16,
    /// Where a `ScopeInfo` has its first and last positions, unless they follow its names.
    pub scope_positions: Option<u16>,
    /// `Script::source_mapping_url`
    pub script_map_url: u16,
    /// `BytecodeArray::source_position_table`
    pub bytecode_positions: u16,
    pub offset_coding: OffsetCoding,
    /// Maglev makes no position table, and [`super::exits`] can read what it does make.
    pub maglev_by_exits: bool,
    /// How far past the start of an exit its position is recorded.
    pub exit_positions_at: u32,
    /// How many more modes of relocation come before those of exits than in V8 13.
    pub added_modes: u8,
    /// That of all arrays but bytecode.
    pub array_length: Length,
    /// If V8 keeps positions only on demand: how many numbers each operation of a
    /// [translation](super::translations) has.
    pub translation_operands: Option<&'static [u8]>,
    /// What stands between a server's name and its port, in the folders of Deno's cache.
    pub port_mark: &'static str,
}

const NODE_20: Version = Version {
    v8: (11, 3),
    host: Host::Node,
    release: "20",
    stripped: None,
    shared_scope: 16,
    shared_script: 32,
    scope_flags: 12,
    scope_with_count: u16::MAX,
    code_flags: 48,
    code_size: 56,
    code_data: 16,
    scope_positions: None,
    script_map_url: 120,
    bytecode_positions: 32,
    offset_coding: OffsetCoding::FlagInSign,
    maglev_by_exits: false,
    exit_positions_at: 0,
    added_modes: 0,
    array_length: Length::Tagged,
    translation_operands: None,
    port_mark: "",
};

const NODE_22: Version = Version {
    v8: (12, 4),
    release: "22",
    scope_with_count: 3,
    code_size: 52,
    code_data: 8,
    bytecode_positions: 24,
    ..NODE_20
};

const NODE_24: Version = Version {
    v8: (13, 6),
    release: "24",
    shared_scope: 24,
    shared_script: 40,
    scope_flags: 8,
    scope_with_count: 5,
    code_flags: 52,
    code_size: 56,
    scope_positions: Some(32),
    maglev_by_exits: true,
    ..NODE_22
};

const NODE_26: Version = Version {
    v8: (14, 6),
    release: "26",
    offset_coding: OffsetCoding::LowFlags(2),
    maglev_by_exits: false,
    exit_positions_at: 4,
    ..NODE_24
};

/// Those that hold unless a row has its own.
const COMMON_CONSTANTS: &[(&str, u16)] = &[
    ("CodeKindBaseline", 11),
    ("DeoptimizationDataInliningPositionsIndex", 8),
    ("DeoptimizationDataLiteralArrayIndex", 3),
    ("DeoptimizationDataOptimizationIdIndex", 6),
    ("DeoptimizationDataWrappedSharedFunctionInfoIndex", 7),
    ("class_BytecodeArray__data__uintptr_t", 64),
    ("class_InstructionStream__instruction_start__uintptr_t", 32),
    ("class_JSFunction__shared__SharedFunctionInfo", 32),
    ("class_SharedFunctionInfo__flags__int", 56),
    ("scopeinfo_idx_first_vars", 5),
    ("type_BytecodeArray__BYTECODE_ARRAY_TYPE", 185),
    ("type_Code__CODE_TYPE", 186),
    ("type_Script__SCRIPT_TYPE", 167),
];

const DENO_2_8: Version = Version {
    v8: (14, 9),
    host: Host::Deno,
    release: "2.8",
    stripped: Some(Stripped {
        constants: &[
            ("type_ScopeInfo__SCOPE_INFO_TYPE", 276),
            ("type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE", 278),
            ("type_TrustedByteArray__TRUSTED_BYTE_ARRAY_TYPE", 196),
        ],
        bytecodes: 214,
    }),
    scope_with_count: 3,
    script_map_url: 128,
    offset_coding: OffsetCoding::LowFlags(3),
    port_mark: "_PORT",
    array_length: Length::Plain,
    #[rustfmt::skip]
    translation_operands: Some(&[
        6, 4, 3, 3, 2, 1, 3, 4, 3, 3, 3, 1, 0, 0, 3, 3, 1, 1, 1, 0, 1, 1, 1,
        1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 2, 1,
    ]),
    ..NODE_26
};

const DENO_2_9: Version = Version {
    v8: (15, 8),
    release: "2.9",
    stripped: Some(Stripped {
        constants: &[
            ("type_ScopeInfo__SCOPE_INFO_TYPE", 280),
            ("type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE", 282),
            ("type_TrustedByteArray__TRUSTED_BYTE_ARRAY_TYPE", 195),
        ],
        bytecodes: 217,
    }),
    added_modes: 1,
    port_mark: "_port_",
    #[rustfmt::skip]
    translation_operands: Some(&[
        6, 4, 3, 3, 2, 1, 3, 4, 3, 3, 3, 1, 0, 0, 3, 3, 1, 1, 1, 0, 2, 1, 1, 1,
        2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 2, 1,
    ]),
    ..DENO_2_8
};

pub(super) const VERSIONS: &[Version] = &[NODE_20, NODE_22, NODE_24, NODE_26, DENO_2_8, DENO_2_9];

/// Everything that the agent has to know to read one binary's heap.
#[derive(Clone)]
pub(super) struct Build {
    pub version: &'static Version,
    pub layout: Layout,
    pub shared_type: u16,
    pub code_type: u16,
    /// That of position tables.
    pub bytes_types: [u16; 2],
    /// In `DeoptimizationData`: the literals, which begin with the inlined functions.
    pub data_literals: u16,
    pub data_inlinings: u16,
    /// `Bytecodes::kBytecodeSizes`: a row for each width of operands. Baseline lines need it.
    pub bytecode_sizes: Vec<u8>,
}

impl Build {
    /// `constant` gives the value of a `v8dbg_` symbol. The error is the name of a missing one.
    pub fn new(
        version: &'static Version,
        constant: impl Fn(&str) -> Option<u16>,
        bytecode_sizes: Vec<u8>,
    ) -> Result<Self, &'static str> {
        let get = |name| constant(name).ok_or(name);
        let element = |index: u16| index.saturating_mul(8).saturating_add(16);
        let wrapped = constant("DeoptimizationDataWrappedSharedFunctionInfoIndex");
        let data_shared =
            wrapped.map_or_else(|| get("DeoptimizationDataSharedFunctionInfoIndex"), Ok)?;
        let trusted_bytes_type = constant("type_TrustedByteArray__TRUSTED_BYTE_ARRAY_TYPE");
        let bytes_type = get("type_ByteArray__BYTE_ARRAY_TYPE")
            .or_else(|name| trusted_bytes_type.ok_or(name))?;
        let layout = Layout {
            script_type: get("type_Script__SCRIPT_TYPE")?,
            scope_type: get("type_ScopeInfo__SCOPE_INFO_TYPE")?,
            bytecode_type: get("type_BytecodeArray__BYTECODE_ARRAY_TYPE")?,
            function_shared: get("class_JSFunction__shared__SharedFunctionInfo")?,
            shared_scope: version.shared_scope,
            shared_script: version.shared_script,
            shared_number: get("class_SharedFunctionInfo__flags__int")?.saturating_add(4),
            scope_flags: version.scope_flags,
            scope_parts: element(get("scopeinfo_idx_first_vars")?) - 8,
            scope_with_count: version.scope_with_count,
            bytecode_start: get("class_BytecodeArray__data__uintptr_t")?,
            stream_start: get("class_InstructionStream__instruction_start__uintptr_t")?,
            code_flags: version.code_flags,
            code_size: version.code_size,
            code_data: version.code_data,
            baseline_kind: get("CodeKindBaseline")?,
            data_shared: element(data_shared),
            data_number: element(get("DeoptimizationDataOptimizationIdIndex")?),
            shared_is_wrapped: wrapped.is_some().into(),
        };
        Ok(Self {
            version,
            layout,
            shared_type: get("type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE")?,
            code_type: get("type_Code__CODE_TYPE")?,
            bytes_types: [bytes_type, trusted_bytes_type.unwrap_or(bytes_type)],
            data_literals: element(get("DeoptimizationDataLiteralArrayIndex")?),
            data_inlinings: element(get("DeoptimizationDataInliningPositionsIndex")?),
            bytecode_sizes,
        })
    }

    /// The source positions of optimised code, or the bytecode offsets of baseline code.
    pub fn code_table(&self) -> u16 {
        self.layout.code_data + 8
    }
}
