//! What is known of a sample's request, as it follows the sample's record.
//!
//! An entry is three bytes, for its [`kind`] and two lengths, and then a name and a value.

use bytemuck::{Pod, Zeroable};

use crate::{at_most, opaque};

pub mod kind {
    /// The value is a trace id and a span id, of 16 and 8 bytes.
    pub const IDS: u8 = 1;
    /// The name is the number of a thread context's key.
    pub const ATTRIBUTE: u8 = 2;
    /// An attribute was left out, since the agent does not know its key yet.
    pub const NEW_KEY: u8 = 3;
    pub const LABEL: u8 = 4;
    /// A label whose value is too long to copy.
    pub const LONG_LABEL: u8 = 5;
    pub const METHOD: u8 = 6;
    /// A URL's path. It is cut at [`MAX_VALUE_BYTES`](super::MAX_VALUE_BYTES).
    pub const PATH: u8 = 7;
}

pub const MAX_NAME_BYTES: usize = 63;
pub const MAX_VALUE_BYTES: usize = 255;
/// No entry starts later than this.
const LAST_START: usize = 1023;
pub const HEAD_BYTES: usize = 3;
/// Room for the last entry, and for a read of the largest size anywhere in its value.
const BYTES: usize = 1664;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Entries {
    /// Past `length` they hold whatever has been read, such as a query string, and are never sent.
    bytes: [[u8; 128]; BYTES / 128],
    length: u64,
}

impl Entries {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.length = 0;
    }

    #[inline(always)]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes.as_flattened()[..at_most(self.length as usize, BYTES)]
    }

    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.length > LAST_START as u64
    }

    /// 256 bytes of the next entry, which is unfinished. `offset` counts from the start of its name.
    #[inline(always)]
    pub(super) fn rest(&mut self, offset: u64) -> &mut [u8] {
        let start = self.start() + HEAD_BYTES + (opaque(offset as usize) & 255);
        &mut self.bytes.as_flattened_mut()[start..][..256]
    }

    #[inline(always)]
    pub(super) fn place(&mut self, offset: u64, length: u8) -> &mut [u8] {
        &mut self.rest(offset)[..opaque(length.into()) & 255]
    }

    /// Finishes the next entry.
    #[inline(always)]
    pub(super) fn commit(&mut self, kind: u8, name_bytes: u8, value_bytes: u8) {
        let start = self.start();
        let head = &mut self.bytes.as_flattened_mut()[start..][..HEAD_BYTES];
        (head[0], head[1], head[2]) = (kind, name_bytes, value_bytes);
        self.length += HEAD_BYTES as u64 + u64::from(name_bytes) + u64::from(value_bytes);
    }

    #[inline(always)]
    fn start(&self) -> usize {
        opaque(self.length as usize) & LAST_START
    }
}

/// The kind, name and value of each entry.
pub fn decode(mut bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8], &[u8])> {
    core::iter::from_fn(move || {
        let (&[kind, name_bytes, value_bytes], rest) = bytes.split_first_chunk()?;
        let (name, rest) = rest.split_at_checked(name_bytes.into())?;
        let (value, rest) = rest.split_at_checked(value_bytes.into())?;
        bytes = rest;
        Some((kind, name, value))
    })
}
