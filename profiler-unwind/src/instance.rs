//! What the agent tells the steps about one runtime in one process.
//!
//! None of it is there for a process's first samples, so a step goes by its binary's layout
//! wherever that will do.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::arch::MIN_PAGE_BYTES;
use crate::frame::BinaryId;
use crate::{mix, opaque};

/// How many processes the `INSTANCES` and `CODE_RANGES` maps hold.
pub const CAPACITY: u32 = 4096;

/// A runtime's binary and its base address, which is a multiple of the page size, in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Owner(pub(crate) u64);

impl Owner {
    pub(crate) const UNKNOWN: Self = Self(0);
    pub(crate) const NONE: Self = Self(u64::MAX);
    const BINARY_BITS: u32 = BinaryId::MAX.count_ones();

    #[inline(always)]
    pub const fn new(binary: BinaryId, base: u64) -> Self {
        Self((base / MIN_PAGE_BYTES) << Self::BINARY_BITS | binary.0 as u64)
    }

    #[inline(always)]
    pub const fn binary(self) -> BinaryId {
        BinaryId(self.0 as u32 & BinaryId::MAX)
    }

    #[inline(always)]
    pub const fn base(self) -> u64 {
        (self.0 >> Self::BINARY_BITS) * MIN_PAGE_BYTES
    }
}

/// The value of the `INSTANCES` map: see [`Visit::instance`](crate::runtime::Visit::instance).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct InstanceData([u64; 16]);

impl InstanceData {
    #[inline(always)]
    pub const fn key(image: u64, binary: BinaryId) -> u64 {
        mix(image, binary.0 as u64)
    }

    pub fn new<T: Pod>(value: &T) -> Self {
        const { assert!(size_of::<T>() <= size_of::<Self>()) };
        let mut data = Self::zeroed();
        bytemuck::bytes_of_mut(&mut data)[..size_of::<T>()]
            .copy_from_slice(bytemuck::bytes_of(value));
        data
    }

    #[inline(always)]
    pub(crate) fn get<T: Pod>(&self) -> &T {
        const { assert!(size_of::<T>() <= size_of::<Self>() && align_of::<T>() <= 8) };
        // SAFETY: it fits and is aligned, and any bytes are a valid `T`.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

/// Generated code at which a runtime's step is called, with this mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct CodeRange {
    start: u64,
    end: u64,
    pub owner: Owner,
    pub mark: u64,
}

impl CodeRange {
    pub const fn new(addresses: Range<u64>, owner: Owner, mark: u8) -> Self {
        Self {
            start: addresses.start,
            end: addresses.end,
            owner,
            mark: mark as u64,
        }
    }

    pub const fn addresses(&self) -> Range<u64> {
        self.start..self.end
    }
}

/// The value of the `CODE_RANGES` map, whose key is a process's image.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CodeRanges([CodeRange; CodeRanges::MAX]);

impl CodeRanges {
    /// For all runtimes of a process together. A power of two.
    pub const MAX: usize = 32;

    /// The ranges are in ascending order and do not overlap. Those beyond [`Self::MAX`] are left out.
    pub fn new(ranges: impl IntoIterator<Item = CodeRange>) -> Self {
        let mut all = [CodeRange::new(u64::MAX..u64::MAX, Owner::NONE, 0); Self::MAX];
        (all.iter_mut().zip(ranges)).for_each(|(place, range)| *place = range);
        Self(all)
    }

    #[inline(always)]
    pub fn find(&self, address: u64) -> Option<&CodeRange> {
        let at = |index: usize| &self.0[opaque(index) % Self::MAX];
        let mut index = 0;
        for bit in (0..Self::MAX.ilog2()).rev() {
            index |= usize::from(at(index | 1 << bit).start <= address) << bit;
        }
        Some(at(index)).filter(|range| range.addresses().contains(&address))
    }
}
