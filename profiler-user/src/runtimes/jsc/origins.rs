//! `CodeOrigin`: a bytecode, and the chain of inlined calls that it lies in.

use bytemuck::Pod;
use profiler_unwind::memory::Memory;

const MAX_ARRAY_BYTES: usize = 8 << 20;
const MAX_DEPTH: usize = 64;
/// A `BytecodeIndex` has a checkpoint below its offset.
pub(super) const CHECKPOINT_BITS: u32 = 2;
/// `InlineCallFrame::Kind`: `TailCall`, `TailCallVarargs` and `BoundFunctionTailCall`.
const TAIL_CALLS: [u64; 3] = [2, 5, 12];

pub(super) fn array<T: Pod>(address: u64, count: u32, memory: &impl Memory) -> Option<Vec<T>> {
    (count as usize * size_of::<T>() <= MAX_ARRAY_BYTES).then_some(())?;
    let mut all = vec![T::zeroed(); count as usize];
    (count == 0 || memory.read_bytes(address, bytemuck::cast_slice_mut(&mut all))).then_some(all)
}

/// The elements of a `FixedVector`, which follow their count.
pub(super) fn fixed<T: Pod>(storage: u64, memory: &impl Memory) -> Option<Vec<T>> {
    let first = storage.wrapping_add(align_of::<T>().max(size_of::<u32>()) as u64);
    array(first, memory.read(storage)?, memory)
}

/// The buffer and the length of the `WTF::Vector` at an address.
pub(super) fn vector(address: u64, memory: &impl Memory) -> Option<(u64, u32)> {
    let [buffer, sizes]: [u64; 2] = memory.read(address)?;
    let (capacity, length) = (sizes as u32, (sizes >> 32) as u32);
    (length <= capacity).then_some((buffer, length))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Origin {
    /// An `InlineCallFrame`, or 0 in the compiled function itself.
    pub call: u64,
    pub bytecode: u32,
}

impl Origin {
    pub fn own(bytecode: u32) -> Self {
        Self { call: 0, bytecode }
    }

    /// The index lies above the pointer, unless a low bit says that both are elsewhere.
    pub fn unpack(word: u64, memory: &impl Memory) -> Option<Self> {
        let (call, index) = match word & 3 {
            0 => (word & 0xffff_ffff_fff8, word >> 48),
            1 => memory.read::<[u64; 2]>(word & !7)?.into(),
            _ => return None,
        };
        let bytecode = index as u32 >> CHECKPOINT_BITS;
        Some(Self { call, bytecode })
    }

    /// That of a call site, from a `CodeOriginPool`.
    pub fn of_site(pool: u64, site: u32, memory: &impl Memory) -> Option<Self> {
        let (buffer, length) = vector(pool.wrapping_add(8), memory)?;
        (site < length).then_some(())?;
        Self::unpack(
            memory.read(buffer.wrapping_add(8 * u64::from(site)))?,
            memory,
        )
    }

    /// The inlined calls around it, innermost first.
    pub fn calls(self, memory: &impl Memory) -> Option<Vec<Call>> {
        let (mut all, mut next) = (Vec::new(), self.call);
        while next != 0 {
            let [_, block, caller, bits]: [u64; 4] = memory.read(next)?;
            let call = Call {
                address: next,
                block,
                caller: Self::unpack(caller, memory)?,
                is_tail: TAIL_CALLS.contains(&(bits >> 60)),
            };
            next = call.caller.call;
            all.push(call);
            (all.len() <= MAX_DEPTH).then_some(())?;
        }
        Some(all)
    }
}

/// An `InlineCallFrame`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub address: u64,
    /// The callee's unoptimised `CodeBlock`.
    pub block: u64,
    pub caller: Origin,
    /// The caller has no frame any more, as it would have none had nothing been inlined.
    pub is_tail: bool,
}
