//! Copies a label, a method or a path into the entries.

use bytemuck::{Pod, Zeroable};

use super::entries::{MAX_NAME_BYTES, MAX_VALUE_BYTES, kind};
use super::{Reader, copy, phase};
use crate::arch::MIN_PAGE_BYTES;
use crate::memory::Memory;
use crate::opaque;

/// How much of a text one step copies and searches.
const PIECE_BYTES: usize = 32;
const MAX_METHOD_BYTES: u64 = 24;
/// A bit for each byte that ends a text: control characters, and what starts a query, a fragment
/// or a parameter such as `;jsessionid`.
const ENDS: u64 = u32::MAX as u64 | 1 << b'?' | 1 << b'#' | 1 << b';';
/// The same, in a request line or a URL that is still encoded.
pub(super) const ENDS_OF_WORD: u64 = ENDS | 1 << b' ';
pub(super) const ENDS_OF_DECODED: u64 = ENDS;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Text {
    pub start: u64,
    /// How much of it has been copied.
    pub length: u64,
    limit: u64,
    pub ends: u64,
    kind: u64,
}

/// A name of up to 15 bytes, in a form that is quick to compare.
#[derive(Clone, Copy)]
pub(super) struct Name([u64; 2], pub u64);

impl Name {
    pub const fn new(text: &str) -> Self {
        let mut bytes = [0; 16];
        (bytes.split_at_mut(text.len()).0).copy_from_slice(text.as_bytes());
        let number = u128::from_le_bytes(bytes);
        Self([number as u64, (number >> 64) as u64], text.len() as u64)
    }

    /// Whether these bytes lie at an address.
    #[inline(always)]
    pub fn is_at(self, address: u64, memory: &impl Memory) -> Option<bool> {
        let mut found = [0u64; 2];
        let length = opaque(self.1 as usize) & 15;
        copy(
            memory,
            address,
            &mut bytemuck::bytes_of_mut(&mut found)[..length],
        )?;
        Some(found[0] == self.0[0] && found[1] == self.0[1])
    }
}

impl Reader {
    /// Has the next steps copy a method or a path of at most `length` bytes.
    #[inline(always)]
    pub(super) fn begin_text(&mut self, kind: u8, start: u64, length: u64, after: u32) {
        let text = &mut self.text;
        (text.kind, text.start, text.length) = (kind.into(), start, 0);
        text.limit = length.min(match kind {
            kind::METHOD => MAX_METHOD_BYTES,
            _ => MAX_VALUE_BYTES as u64,
        });
        (text.ends, self.phase, self.after) = (ENDS_OF_WORD, phase::TEXT, after);
    }

    #[inline(always)]
    pub(super) fn copy_text(&mut self, memory: &impl Memory) -> Option<()> {
        let text = &mut self.text;
        let address = text.start.wrapping_add(text.length);
        // The text may end just before a page that is not there.
        let size = (text.limit.wrapping_sub(text.length))
            .min(MIN_PAGE_BYTES - address % MIN_PAGE_BYTES)
            .min(PIECE_BYTES as u64);
        let piece = self.entries.place(text.length, size as u8);
        copy(memory, address, piece)?;
        // A URL that starts with its scheme may hold a password.
        let is_path_start = text.kind == kind::PATH.into() && text.length == 0;
        (!is_path_start || piece.first() == Some(&b'/')).then_some(())?;

        // With no branch, the verifier has one path to follow. Bytes past `size` do not count.
        let (mut kept, mut goes_on) = (0, 1);
        for &byte in &self.entries.rest(text.length)[..PIECE_BYTES] {
            let is_low = opaque(usize::from(byte).wrapping_sub(64)) as u64 >> 63;
            goes_on &= !(text.ends >> (byte & 63) & is_low);
            kept += goes_on;
        }
        text.length += kept.min(size);
        if kept < size || text.length >= text.limit {
            self.entries.commit(text.kind as u8, 0, text.length as u8);
            self.phase = self.after;
        }
        Some(())
    }

    /// `words` are the address and length of a name, and those of its value.
    #[inline(always)]
    pub(super) fn copy_label(&mut self, memory: &impl Memory) -> Option<()> {
        let [name, name_bytes, value, value_bytes, _] = self.words;
        if name_bytes <= MAX_NAME_BYTES as u64 {
            let (kind, value_bytes) = match u8::try_from(value_bytes) {
                Ok(bytes) => (kind::LABEL, bytes),
                Err(_) => (kind::LONG_LABEL, 0),
            };
            copy(memory, name, self.entries.place(0, name_bytes as u8))?;
            copy(memory, value, self.entries.place(name_bytes, value_bytes))?;
            self.entries.commit(kind, name_bytes as u8, value_bytes);
        }
        self.go_to(self.after)
    }
}
