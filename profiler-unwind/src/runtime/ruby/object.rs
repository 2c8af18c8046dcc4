//! Objects on Ruby's heap.

use bytemuck::{Pod, Zeroable};

use super::layout::Offsets;
use crate::runtime::Visit;
use crate::stop::Stop;
use crate::walk::Process;

/// The answers of [`Object::kind`]: `ruby_value_type`, and for `T_IMEMO` also `imemo_type`.
pub(super) mod kind {
    pub const CLASS: u64 = 0x02;
    pub const MODULE: u64 = 0x03;
    pub const STRING: u64 = 0x05;
    pub const ARRAY: u64 = 0x07;
    pub const MOVED: u64 = 0x1e;
    pub const INTERNAL: u64 = 0x1a;
    pub const CONSTANT_SCOPE: u64 = 1 << 12 | INTERNAL;
    pub const SPECIAL_VARIABLES: u64 = 2 << 12 | INTERNAL;
    pub const METHOD_ENTRY: u64 = 6 << 12 | INTERNAL;
    pub const SEQUENCE: u64 = 7 << 12 | INTERNAL;
}

/// `RSTRING_NOEMBED` of a string, and `RARRAY_EMBED_FLAG` of an array.
const EMBEDDING: u64 = 1 << 13;

/// Whether a `VALUE` is the address of an object, and not `false`, `nil` or another immediate.
#[inline(always)]
pub(super) const fn is_object(value: u64) -> bool {
    value & 7 == 0 && value > 8
}

/// A copy of an object's start. No slot of the heap is smaller.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Object {
    pub address: u64,
    /// The flags, the class, and three more.
    pub words: [u64; 5],
}

impl Object {
    /// Reads the object at `self.address`. If compaction has moved it and has yet to update what
    /// refers to it, this takes its new address and returns false.
    #[inline(always)]
    pub fn load(&mut self, visit: &Visit<impl Process>) -> Result<bool, Stop> {
        let place = bytemuck::bytes_of_mut(&mut self.words);
        if !visit.process.read_bytes(self.address, place) {
            return Err(Stop::RuntimeUnreadable);
        }
        if self.kind() != kind::MOVED {
            return Ok(true);
        }
        self.address = self.words[2];
        Ok(false)
    }

    #[inline(always)]
    pub fn flags(&self) -> u64 {
        self.words[0]
    }

    #[inline(always)]
    pub fn kind(&self) -> u64 {
        match self.flags() & 0x1f {
            kind::INTERNAL => self.flags() & 0xf01f,
            kind => kind,
        }
    }

    #[inline(always)]
    pub fn expect(&self, kind: u64) -> Result<(), Stop> {
        (self.kind() == kind)
            .then_some(())
            .ok_or(Stop::RuntimeUnreadable)
    }

    /// The address and the length of a string's bytes.
    #[inline(always)]
    pub fn text(&self, offsets: &Offsets) -> (u64, u64) {
        if self.flags() & EMBEDDING != 0 {
            return (self.words[3], self.words[2]);
        }
        let length = match offsets.embedded_text {
            16 => self.flags() >> 14 & 31,
            _ => self.words[2],
        };
        let start = self.address.wrapping_add(offsets.embedded_text.into());
        (start, length)
    }

    /// An element of an array.
    #[inline(always)]
    pub fn element(&self, index: u64, visit: &Visit<impl Process>) -> Result<u64, Stop> {
        self.expect(kind::ARRAY)?;
        let (start, length) = match self.flags() & EMBEDDING {
            0 => (self.words[4], self.words[2]),
            _ => (self.address.wrapping_add(16), self.flags() >> 15 & 127),
        };
        if index >= length {
            return Err(Stop::RuntimeUnreadable);
        }
        visit.field(start, index.wrapping_mul(8))
    }
}
