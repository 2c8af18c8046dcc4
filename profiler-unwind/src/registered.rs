//! Rules for generated code, from the unwind data that its generator has registered.
//!
//! Such code belongs to one process and may be replaced at any time. So each piece of 256 bytes
//! carries the code that its rules were made for, and is believed only while that is still there.

use bytemuck::{Pod, Zeroable};

use crate::arch::Rule;
use crate::walk::Process;
use crate::{mix, opaque};

/// The value of the `GRANULES` map.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Granule {
    pub code: [[u64; 2]; Granule::BYTES / 16],
    /// For each byte, an index into `rules`.
    pub places: [u8; Granule::BYTES],
    pub rules: [Rule; Granule::RULES],
}

impl Granule {
    pub const BYTES: usize = 256;
    pub const RULES: usize = 32;
    /// How many the kernel holds, for all processes together.
    pub const CAPACITY: u32 = 8192;

    #[inline(always)]
    pub const fn key(image: u64, address: u64) -> u64 {
        mix(image, address / Self::BYTES as u64)
    }

    #[inline(always)]
    pub(crate) fn rule_at(address: u64, image: u64, process: &impl Process) -> Option<Rule> {
        let granule = process.granule(Self::key(image, address))?;
        let within = opaque(address as usize) % Self::BYTES;
        let [first, second]: [u64; 2] = process.read(address & !15)?;
        let known = &granule.code[within / 16];
        let place = opaque(granule.places[within].into()) % Self::RULES;
        ((first ^ known[0]) | (second ^ known[1]) == 0).then_some(granule.rules[place])
    }
}
