//! Gives a function a key made from its name, class and file, and sends those to the agent.
//!
//! An address would not do as a key: objects are freed, and compaction moves them.

use bytemuck::{Pod, Zeroable};

use super::layout::Layout;
use super::object::{Object, kind};
use crate::runtime::Visit;
use crate::runtime::python::buffer::{Buffer, HASHED_BYTES};
use crate::stop::Stop;
use crate::walk::Process;
use crate::{at_most, mix, opaque};

const MAX_TEXT_BYTES: u64 = 4096;

/// The texts of a function.
pub mod part {
    pub const NAME: usize = 0;
    pub const CLASS: usize = 1;
    pub const FILE: usize = 2;
    pub const COUNT: usize = 3;
}

/// The key under which one [`part`] of a function is described.
#[inline(always)]
pub const fn part_key(function: u64, part: usize) -> u64 {
    mix(function, part as u64 + 1)
}

/// The third word of a frame: a text that was not resident, or zero. The names of some methods lie
/// among the binary's constants, whose pages a forked process lacks until it uses them.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(transparent)]
pub struct Absent(pub u64);

impl Absent {
    #[inline(always)]
    const fn new(part: usize, address: u64, length: u64) -> Self {
        Self(address << 16 | length << 2 | part as u64)
    }

    /// The address and the length of this part, if it is the one.
    pub const fn place(self, part: usize) -> Option<(u64, usize)> {
        if self.0 != 0 && self.0 as usize & 3 == part {
            Some((self.0 >> 16, self.0 as u16 as usize >> 2))
        } else {
            None
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Text {
    /// The object that this frame has for it, or 0.
    wanted: u64,
    /// The object that the rest has been read from. Frames in a row often share a file or a class.
    source: u64,
    address: u64,
    length: u64,
    hash: u64,
    absent: Absent,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Texts {
    texts: [Text; part::COUNT],
    /// The part that is being read.
    due: u64,
    buffer: Buffer,
}

impl Texts {
    #[inline(always)]
    pub fn start_walk(&mut self) {
        for text in &mut self.texts {
            text.source = 0;
        }
    }

    #[inline(always)]
    pub fn want(&mut self, part: usize, object: u64) {
        self.texts[part].wanted = object;
    }

    /// The object that has to be [read](Self::read) next, if any.
    #[inline(always)]
    pub fn next(&mut self) -> Option<u64> {
        let is_due = |text: &Text| text.wanted != 0 && text.wanted != text.source;
        let index = self.texts.iter().position(is_due)?;
        self.due = index as u64;
        Some(self.texts[index].wanted)
    }

    #[inline(always)]
    pub fn read(
        &mut self,
        string: &Object,
        layout: &Layout,
        visit: &Visit<impl Process>,
    ) -> Result<(), Stop> {
        string.expect(kind::STRING)?;
        let (address, length) = string.text(&layout.offsets);
        let part = at_most(self.due as usize, self.texts.len() - 1);
        let text = &mut self.texts[part];
        // Of a longer one, the end says most.
        text.length = length.min(MAX_TEXT_BYTES);
        text.address = address.wrapping_add(length - text.length);
        (text.source, text.absent) = (text.wanted, Absent(0));

        // Only the end is hashed, so a long text is also told apart by where it lies.
        let skipped = text.length.saturating_sub(HASHED_BYTES);
        let tail = text.address.wrapping_add(skipped);
        let hash = self.buffer.hash(visit, tail, (text.length - skipped) as u8);
        text.hash = hash.unwrap_or(0) ^ text.length;
        if skipped != 0 || hash.is_err() {
            text.hash ^= mix(visit.thread.image, text.address);
        }
        if hash.is_err() {
            text.absent = Absent::new(part, text.address, text.length);
        }
        Ok(())
    }

    /// Describes the parts. Returns the function's key, and the part that could not be.
    #[inline(always)]
    pub fn send(&self, visit: &mut Visit<impl Process>) -> (u64, Absent) {
        let (mut key, mut absent) = (0, 0);
        for text in &self.texts {
            let mask = opaque(usize::from(text.wanted != 0)).wrapping_neg() as u64;
            key = mix(key, text.hash & mask ^ 1);
            absent = absent.max(text.absent.0 & mask);
        }
        for (part, text) in self.texts.iter().enumerate() {
            if text.wanted != 0 {
                (visit.process).describe(part_key(key, part), text.address, text.length);
            }
        }
        (key, Absent(absent))
    }
}
