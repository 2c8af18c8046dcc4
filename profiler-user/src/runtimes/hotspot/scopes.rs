//! The methods that a compiled frame stands for.
//!
//! Compiled code has a record for each call and safepoint, in order of address. It leads to a chain
//! of scopes, from the innermost inlined method outwards: each is its caller's place, its method's
//! number and a bytecode's offset.

use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::hotspot::{Field, Kind, Position};

use super::methods::Methods;
use super::vm::Vm;
use crate::runtimes::NamedFrame;

const MAX_RECORD_BYTES: u64 = 4 << 20;
/// C2 inlines up to 15 calls deep, and further through method handles.
const MAX_DEPTH: usize = 256;
/// Three numbers.
const SCOPE_BYTES: u64 = 15;

/// Where a compiled method keeps these.
struct Parts {
    records: u64,
    records_end: u64,
    scopes: u64,
    methods: u64,
}

impl<M: Memory> Vm<'_, M> {
    /// The functions, innermost first, if the code at `blob` is still that of compilation `id`.
    pub fn compiled(
        &self,
        blob: u64,
        id: u32,
        position: Position,
        methods: &mut Methods,
    ) -> Option<Vec<NamedFrame>> {
        // Code is freed before its classes are, so its methods are sound while it is in use.
        let own = || {
            let block = blob.wrapping_sub(self.jvm.layout.block_bytes.into());
            let is_used = self.read::<u8>(block, "HeapBlock::Header::_used")? != 0;
            (is_used && self.field(blob, Field::CompileId) == Some(id)).then_some(())?;
            self.read::<u64>(blob, "nmethod::_method")
                .filter(|&it| it != 0)
        };
        let root = own()?;
        let parts = self.parts(blob)?;
        let scope = match position.kind() {
            Kind::Edge => 0,
            kind => self.scope(&parts, position.offset() + u32::from(kind == Kind::Running))?,
        };
        let chain = match scope {
            0 => vec![(root, None)],
            scope => self.chain(&parts, scope)?,
        };
        let mut frames = Vec::new();
        for (method, offset) in chain {
            let described = self.method(method, None, methods)?;
            frames.extend((!described.is_continuation_entry()).then(|| described.at(offset)));
        }
        (own() == Some(root)).then_some(frames)
    }

    fn parts(&self, blob: u64) -> Option<Parts> {
        let from =
            |start: u64, name| Some(start.wrapping_add(self.read::<u32>(blob, name)?.into()));
        if self.has("nmethod::_immutable_data") {
            let data = self.read(blob, "nmethod::_immutable_data")?;
            let scopes = from(data, "nmethod::_scopes_data_offset")?;
            return Some(Parts {
                records: from(data, "nmethod::_scopes_pcs_offset")?,
                records_end: scopes,
                scopes,
                methods: from(
                    self.read(blob, "CodeBlob::_mutable_data")?,
                    "CodeBlob::_relocation_size",
                )?,
            });
        }
        Some(Parts {
            records: from(blob, "nmethod::_scopes_pcs_offset")?,
            records_end: from(blob, "nmethod::_dependencies_offset")?,
            scopes: (self.read(blob, "CompiledMethod::_scopes_data_begin"))
                .or_else(|| from(blob, "nmethod::_scopes_data_offset"))?,
            methods: from(blob, "nmethod::_metadata_offset")?,
        })
    }

    /// The scope of the first record at or after `offset`, or zero. A record stands at the end of
    /// the code that it describes.
    fn scope(&self, parts: &Parts, offset: u32) -> Option<u32> {
        let bytes = self.bytes(
            parts.records,
            parts.records_end.wrapping_sub(parts.records),
            MAX_RECORD_BYTES,
        )?;
        let (pc_at, scope_at) = (
            self.member(0, "PcDesc::_pc_offset")?,
            self.member(0, "PcDesc::_scope_decode_offset")?,
        );
        let records = bytes.chunks_exact(self.jvm.tables.size("PcDesc")?.into());
        let mut records = records
            .filter_map(|record| Some((record.read::<i32>(pc_at)?, record.read::<u32>(scope_at)?)));
        let found = records.find(|&(pc, scope)| pc >= offset as i32 && scope != 0);
        Some(found.map_or(0, |it| it.1))
    }

    /// Each method, with its bytecode's offset.
    fn chain(&self, parts: &Parts, mut scope: u32) -> Option<Vec<(u64, Option<u32>)>> {
        let mut chain = Vec::new();
        while scope != 0 && chain.len() < MAX_DEPTH {
            let bytes = self.bytes(
                parts.scopes.wrapping_add(scope.into()),
                SCOPE_BYTES,
                SCOPE_BYTES,
            )?;
            let mut stream = self.stream(&bytes);
            let (caller, number, after) =
                (stream.unsigned()?, stream.unsigned()?, stream.unsigned()?);
            let method = self.memory.read(
                parts
                    .methods
                    .wrapping_add(8 * u64::from(number.checked_sub(1)?)),
            )?;
            // The offset -1 is the method's entry.
            chain.push((method, Some(after.saturating_sub(1))));
            scope = caller;
        }
        (scope == 0).then_some(chain)
    }
}
