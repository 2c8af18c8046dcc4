//! What a program publishes for profilers: OpenTelemetry's thread context (OTEP 4947), and the
//! labels of `include/pilotlight_frames.h`.

use super::entries::{MAX_NAME_BYTES, kind};
use super::{MAX_LABELS, Reader, copy, phase};
use crate::memory::Memory;
use crate::opaque;

/// A thread context has its two ids, a byte that is 1 while it is whole, a byte of flags, and the
/// size of its attributes. Each of those is the number of a key, a length and a text.
const IDS_BYTES: u8 = 24;
const CONTEXT_BYTES: u8 = 28;
/// `struct pilotlight_label` has this much text, then two lengths and a pointer: 256 bytes in all.
const TEXT_BYTES: usize = 246;

impl Reader {
    #[inline(always)]
    pub(super) fn read_context(&mut self, memory: &impl Memory) -> Option<()> {
        let head = &mut self.entries.rest(0)[..CONTEXT_BYTES.into()];
        copy(memory, self.at, head)?;
        (head[24] == 1).then_some(())?;
        let size = u16::from_le_bytes([head[26], head[27]]);
        self.entries.commit(kind::IDS, 0, IDS_BYTES);
        self.at = self.at.wrapping_add(CONTEXT_BYTES.into());
        self.end = size.into();
        self.go_to(phase::ATTRIBUTE)
    }

    /// `end` is how many bytes are left.
    #[inline(always)]
    pub(super) fn read_attribute(&mut self, memory: &impl Memory) -> Option<()> {
        (self.end >= 2 && self.index < MAX_LABELS).then_some(())?;
        let [key, length]: [u8; 2] = memory.read(self.at)?;
        let size = 2 + u64::from(length);
        (size <= self.end).then_some(())?;
        let keys = &self.plan.keys;
        if u64::from(key) >= keys.count {
            self.entries.commit(kind::NEW_KEY, 0, 0);
        } else if keys.wanted[opaque(usize::from(key) / 64) & 3] >> (key % 64) & 1 != 0 {
            let value = self.at.wrapping_add(2);
            copy(memory, value, self.entries.place(1, length))?;
            self.entries.rest(0)[0] = key;
            self.entries.commit(kind::ATTRIBUTE, 1, length);
        }
        (self.at, self.end) = (self.at.wrapping_add(size), self.end - size);
        self.index += 1;
        Some(())
    }

    #[inline(always)]
    pub(super) fn read_published(&mut self, memory: &impl Memory) -> Option<()> {
        (self.at != 0 && self.index < MAX_LABELS).then_some(())?;
        let label = self.entries.rest(0);
        copy(memory, self.at, label)?;
        let (&mut [name_bytes, value_bytes], outer) =
            label[TEXT_BYTES..].split_first_chunk_mut()?;
        self.at = u64::from_ne_bytes(*outer.first_chunk()?);
        self.index += 1;
        match usize::from(name_bytes) {
            name if name > MAX_NAME_BYTES => {}
            name if name + usize::from(value_bytes) > TEXT_BYTES => {
                self.entries.commit(kind::LONG_LABEL, name_bytes, 0);
            }
            _ => self.entries.commit(kind::LABEL, name_bytes, value_bytes),
        }
        Some(())
    }
}
