//! A `Method`, as far as the step and the agent both read it.

use super::{Field, Layout, Offsets};
use crate::memory::Memory;
use crate::mix;

pub struct Method {
    /// Its `ConstMethod`. The bytecodes follow that.
    pub body: u64,
    pub code_size: u16,
    /// An unloaded class's memory goes to the next one. This differs unless the names are the same:
    /// each symbol has a random hash.
    pub stamp: u64,
    /// The same without those hashes.
    plain_stamp: u64,
}

impl Method {
    #[inline(always)]
    pub fn read(
        address: u64,
        layout: &Layout,
        offsets: &Offsets,
        memory: &impl Memory,
    ) -> Option<Self> {
        let body: u64 = offsets.read(address, Field::MethodBody, memory)?;
        let pool: u64 = offsets.read(body, Field::BodyPool, memory)?;
        let index: u16 = offsets.read(body, Field::BodyName, memory)?;
        let name: u64 = memory.read(constant(pool, index, layout))?;
        let class: u64 = offsets.read(pool, Field::PoolHolder, memory)?;
        let class_name: u64 = offsets.read(class, Field::ClassName, memory)?;
        let code_size: u16 = offsets.read(body, Field::BodyCodeSize, memory)?;
        let plain_stamp = mix(mix(body, name), class_name) ^ u64::from(code_size);
        // Symbols that come from the shared archive lie in pages that the kernel may have dropped.
        let hash = |symbol: u64| {
            let at = symbol.wrapping_add(layout.hash_at.into());
            offsets
                .read::<u16>(at, Field::SymbolHash, memory)
                .map_or(0, u64::from)
        };
        let stamp = plain_stamp ^ hash(name) << 48 ^ hash(class_name) << 32;
        Some(Self {
            body,
            code_size,
            stamp,
            plain_stamp,
        })
    }

    /// Whether a step that has computed `stamp` has seen this method. It leaves out the hash of a
    /// symbol that it cannot read.
    pub fn has_stamp(&self, stamp: u64) -> bool {
        let [own, seen] = [self.stamp, stamp].map(|it| it ^ self.plain_stamp);
        [u64::MAX, 0xffff << 48, 0xffff << 32, 0]
            .iter()
            .any(|read| seen == own & read)
    }

    /// The address of its first bytecode.
    #[inline(always)]
    pub fn code(&self, layout: &Layout) -> u64 {
        self.body.wrapping_add(layout.body_bytes.into())
    }
}

/// The address of an entry in a constant pool.
#[inline(always)]
pub fn constant(pool: u64, index: u16, layout: &Layout) -> u64 {
    pool.wrapping_add(u64::from(layout.pool_bytes) + 8 * u64::from(index))
}
