//! Gives a code object a key made from its name, file and line table, and sends those to the agent.
//!
//! An address would not do as a key: a freed code object's place goes to the next one.

use bytemuck::{Pod, Zeroable};

use super::buffer::{Buffer, HASHED_BYTES};
use super::layout::{Layout, part};
use crate::record::MAX_TEXT_BYTES;
use crate::runtime::Visit;
use crate::stop::Stop;
use crate::walk::Process;
use crate::{mix, opaque};

/// The key under which one [`part`] of a function is described.
#[inline(always)]
pub const fn part_key(function: u64, part: usize) -> u64 {
    mix(function, part as u64 + 1)
}

/// The second word of a frame.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(transparent)]
pub struct Details(pub u64);

impl Details {
    pub const fn first_line(self) -> u32 {
        self.0 as u32
    }

    /// The bytes in each character of a [`part`]; zero if it could not be read.
    pub const fn width(self, part: usize) -> u8 {
        (self.0 >> (32 + 8 * part)) as u8
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Part {
    /// Of the object until it has been read, then of its content.
    address: u64,
    length: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Function {
    /// The code object that the rest is about, if any.
    pub code: u64,
    /// The length of its bytecode, and the first instruction at which a frame of it counts.
    pub instructions: u64,
    pub first_traceable: u64,
    pub tlbc: u64,
    key: u64,
    details: Details,
    parts_read: u64,
    parts: [Part; 4],
}

impl Function {
    #[inline(always)]
    pub fn open(
        &mut self,
        code: u64,
        layout: &Layout,
        buffer: &mut Buffer,
        visit: &Visit<impl Process>,
    ) -> Result<(), Stop> {
        buffer.load(visit, code, layout.code.size)?;
        expect_type(layout.code_type, layout, buffer, visit)?;
        self.code = code;
        self.instructions = buffer.word(layout.object.ob_size);
        self.first_traceable = buffer.int(layout.code.first_traceable).into();
        self.tlbc = buffer.word(layout.code.tlbc);
        self.details = Details(buffer.int(layout.code.first_line).into());
        (self.key, self.parts_read) = (self.details.0, 0);
        for index in 0..part::COUNT {
            self.parts[index].address = buffer.word(layout.code.parts[index]);
        }
        Ok(())
    }

    /// Reads one more part. After the last it describes them all, and returns true.
    #[inline(always)]
    pub fn advance(
        &mut self,
        layout: &Layout,
        buffer: &mut Buffer,
        visit: &mut Visit<impl Process>,
    ) -> bool {
        if self.parts_read < part::COUNT as u64 {
            // A part that cannot be read stays without a width, and costs only itself.
            if self.read_part(layout, buffer, visit).is_err() {
                self.parts[opaque(self.parts_read as usize) & 3].length = u64::MAX;
            }
            self.parts_read += 1;
            return false;
        }
        self.key = mix(self.key, self.details.0);
        for index in 0..part::COUNT {
            let Part { address, length } = self.parts[index];
            (visit.process).describe(part_key(self.key, index), address, length);
        }
        true
    }

    #[inline(always)]
    pub fn words(&self) -> [u64; 2] {
        [self.key, self.details.0]
    }

    #[inline(always)]
    fn read_part(
        &mut self,
        layout: &Layout,
        buffer: &mut Buffer,
        visit: &Visit<impl Process>,
    ) -> Result<(), Stop> {
        let object = &layout.object;
        let is_bytes = self.parts_read == part::LINES as u64;
        let place = &mut self.parts[opaque(self.parts_read as usize) & 3];
        let (header, kind) = if is_bytes {
            (object.bytes_data, layout.bytes_type)
        } else {
            (object.ascii_data, layout.text_type)
        };
        buffer.load(visit, place.address, header)?;
        expect_type(kind, layout, buffer, visit)?;
        let (mut data, mut width) = (header, 1);
        if !is_bytes {
            const COMPACT: u32 = 8;
            const ASCII: u32 = 16;
            let state = buffer.int(object.text_state) >> (object.kind_shift & 31);
            if state & COMPACT == 0 {
                return Err(Stop::RuntimeUnreadable);
            }
            if state & ASCII == 0 {
                data = object.compact_data;
            }
            width = u64::from(state & 7);
        }
        let count = buffer.word(object.ob_size);
        if count >> 28 != 0 {
            return Err(Stop::RuntimeUnreadable);
        }
        // The start of a long line table still gives the lines of the first instructions.
        place.length = (count * width).min(MAX_TEXT_BYTES as u64);
        place.address = place.address.wrapping_add(data.into());

        // Of a long part only the end is hashed, so it is also told apart by where it lies.
        let skipped = place.length.saturating_sub(HASHED_BYTES);
        let tail = place.address.wrapping_add(skipped);
        let mut hash = buffer.hash(visit, tail, (place.length - skipped) as u8)?;
        if skipped != 0 {
            hash ^= mix(visit.thread.image, place.address);
        }
        self.key = mix(self.key.wrapping_add(place.length << 32), hash);
        self.details.0 |= width << (32 + 8 * (self.parts_read & 3));
        Ok(())
    }
}

/// Checks the type of the object in the buffer.
#[inline(always)]
fn expect_type(
    expected: u64,
    layout: &Layout,
    buffer: &Buffer,
    visit: &Visit<impl Process>,
) -> Result<(), Stop> {
    let expected = visit.site.base.wrapping_add(expected);
    let found = buffer.word(layout.object.ob_type);
    let tp_name = |of| visit.field::<u64>(of, u64::from(layout.object.ob_size) + 8);
    // A program that embeds the library may have its own copy of a type, by copy relocation.
    if found == expected || tp_name(found)? == tp_name(expected)? {
        Ok(())
    } else {
        Err(Stop::RuntimeUnreadable)
    }
}
