//! The methods that a compiled frame stands for.
//!
//! Compiled code has a record for each call and safepoint, in order of address. It leads to a chain
//! of scopes, from the innermost inlined method outwards: each is its caller's place, its method's
//! number and a bytecode's offset.

use std::sync::Arc;

use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::hotspot::{Field, Kind, Position};

use super::flow;
use super::methods::Methods;
use super::vm::Vm;
use crate::runtimes::cache::Cache;
use crate::runtimes::{NamedFrame, machine};

const MAX_BYTES: u64 = 4 << 20;
/// C2 inlines up to 15 calls deep, and further through method handles.
const MAX_DEPTH: usize = 256;
/// Three numbers.
const SCOPE_BYTES: u64 = 15;

/// The scopes of all of a method's code, by compile id.
pub(super) type Inferred = Cache<u32, Arc<[flow::Range]>>;
/// Each method with its bytecode's offset, the innermost first.
type Chain = Vec<(u64, Option<u32>)>;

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
        (methods, inferred): (&mut Methods, &mut Inferred),
    ) -> Option<Vec<NamedFrame>> {
        // Code is freed before its classes are, so its methods are sound while it is in use.
        let own = || {
            let block = blob.wrapping_sub(self.jvm.layout.block_bytes.into());
            let is_used = self.read::<u8>(block, "HeapBlock::Header::_used")? != 0;
            (is_used && self.field(blob, Field::CompileId) == Some(id)).then_some(())?;
            self.read::<u64>(blob, "nmethod::_method")
                .filter(|&it| it != 0 && !self.is_purged(blob))
        };
        let root = own()?;
        let parts = self.parts(blob)?;
        let scopes = self.scopes(blob, id, &parts, position, inferred)?;
        let chain = self.shared(&parts, root, scopes)?;
        (chain.last()?.0 == root).then_some(())?;
        let mut frames = Vec::new();
        for (method, offset) in chain {
            let described = self.method(method, None, methods)?;
            frames.extend((!described.is_continuation_entry()).then(|| described.at(offset)));
        }
        (own() == Some(root)).then_some(frames)
    }

    /// Records that lie outside the blob are freed before it is. Their address is then its end.
    fn is_purged(&self, blob: u64) -> bool {
        let size = self.field::<u32>(blob, Field::BlobSize).unwrap_or(0);
        self.read(blob, "nmethod::_immutable_data") == Some(blob.wrapping_add(size.into()))
            && self.read::<u32>(blob, "nmethod::_scopes_data_offset") != Some(0)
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

    /// The offset and the scope of each record.
    fn records(&self, parts: &Parts) -> Option<Vec<(u32, u32)>> {
        let size = parts.records_end.wrapping_sub(parts.records);
        let bytes = self.bytes(parts.records, size, MAX_BYTES)?;
        let pc_at = self.member(0, "PcDesc::_pc_offset")?;
        let scope_at = self.member(0, "PcDesc::_scope_decode_offset")?;
        let records = bytes.chunks_exact(self.jvm.tables.size("PcDesc")?.into());
        let records = records.filter_map(|record| record.read(pc_at).zip(record.read(scope_at)));
        // The first and the last only mark the ends.
        Some(records.filter(|record| record.1 != 0).collect())
    }

    /// The scopes that a position lies between. They are the same where it has a record.
    fn scopes(
        &self,
        blob: u64,
        id: u32,
        parts: &Parts,
        position: Position,
        inferred: &mut Inferred,
    ) -> Option<[u32; 2]> {
        let offset = match position.kind() {
            Kind::Edge => return Some([0; 2]),
            Kind::Running => position.offset(),
            _ => match self
                .records(parts)?
                .iter()
                .find(|it| it.0 == position.offset())
            {
                Some(&(_, scope)) => return Some([scope; 2]),
                None => position.offset().saturating_sub(1),
            },
        };
        let ranges = inferred.get(&id).or_else(|| {
            let start = self
                .jvm
                .layout
                .address(blob, self.field(blob, Field::BlobCode)?);
            let end = blob.wrapping_add(self.field::<u32>(blob, Field::Stubs)?.into());
            let code = self.bytes(start, end.wrapping_sub(start), MAX_BYTES)?;
            let ranges =
                Arc::<[_]>::from(flow::infer(&machine::flow(&code), &self.records(parts)?));
            inferred.put(id, ranges.clone(), size_of_val(&*ranges));
            Some(ranges)
        })?;
        Some(flow::scopes_at(&ranges, offset))
    }

    /// The calls that two scopes have in common. The innermost method has the second one's offset.
    fn shared(&self, parts: &Parts, root: u64, [before, after]: [u32; 2]) -> Option<Chain> {
        if after == 0 {
            return Some(vec![(root, None)]);
        }
        let mut chain = self.chain(parts, after)?;
        if before != after {
            let other = self.chain(parts, before)?;
            let pairs = chain.iter().rev().zip(other.iter().rev());
            let calls = pairs
                .clone()
                .take_while(|(one, other)| one == other)
                .count();
            let is_same_method = pairs
                .into_iter()
                .nth(calls)
                .is_some_and(|(one, other)| one.0 == other.0);
            chain.drain(..chain.len() - (calls + usize::from(is_same_method)).max(1));
        }
        Some(chain)
    }

    fn chain(&self, parts: &Parts, mut scope: u32) -> Option<Chain> {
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
