//! What each version of V8 does not say about itself in its `v8dbg_` symbols.

use profiler_unwind::runtime::v8::Layout;

use super::tables::OffsetCoding;

/// Offsets that [`Layout`] has too are explained there.
pub(super) struct Version {
    pub v8: (u32, u32),
    pub node: u32,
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
}

const NODE_20: Version = Version {
    v8: (11, 3),
    node: 20,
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
};

const NODE_22: Version = Version {
    v8: (12, 4),
    node: 22,
    scope_with_count: 3,
    code_size: 52,
    code_data: 8,
    bytecode_positions: 24,
    ..NODE_20
};

const NODE_24: Version = Version {
    v8: (13, 6),
    node: 24,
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
    node: 26,
    offset_coding: OffsetCoding::TwoLowFlags,
    maglev_by_exits: false,
    exit_positions_at: 4,
    ..NODE_24
};

pub(super) const VERSIONS: &[Version] = &[NODE_20, NODE_22, NODE_24, NODE_26];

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
        let bytes_type = get("type_ByteArray__BYTE_ARRAY_TYPE")?;
        let trusted_bytes_type = constant("type_TrustedByteArray__TRUSTED_BYTE_ARRAY_TYPE");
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
