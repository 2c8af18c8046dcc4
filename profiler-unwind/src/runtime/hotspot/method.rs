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
        let fold = |hash: u64, symbol: u64| {
            let at = symbol.wrapping_add(layout.hash_at.into());
            let random: u16 = offsets.read(at, Field::SymbolHash, memory)?;
            Some(mix(hash, symbol ^ u64::from(random) << 48))
        };
        let name = fold(body, memory.read(constant(pool, index, layout))?)?;
        let class: u64 = offsets.read(pool, Field::PoolHolder, memory)?;
        let names = fold(name, offsets.read(class, Field::ClassName, memory)?)?;
        let code_size: u16 = offsets.read(body, Field::BodyCodeSize, memory)?;
        Some(Self {
            body,
            code_size,
            stamp: names ^ u64::from(code_size),
        })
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
