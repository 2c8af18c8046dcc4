//! A function's key, and the parts of it that are copied to the agent.

use bytemuck::{Pod, Zeroable};

use super::layout::{Layout, Objects};
use crate::memory::Memory;
use crate::runtime::Visit;
use crate::walk::Process;
use crate::{mix, opaque};

/// No version's `Proto` is shorter, or has anything of use further on.
pub const PROTO_BYTES: usize = 120;
/// The name of a chunk may be all of its text.
pub const MAX_SOURCE_BYTES: u64 = 1024;

const TAG_AT: u8 = 8;
const SHORT_STRING: u8 = 4;
const LONG_STRING: u8 = 4 | 1 << 4;
const TEXT_AT: u64 = 24;

/// What is described of a function.
pub mod part {
    pub const PROTO: u64 = 1;
    pub const SOURCE: u64 = 2;
    pub const LINES: u64 = 3;
    pub const ANCHORS: u64 = 4;

    #[inline(always)]
    pub const fn key(function: u64, part: u64) -> u64 {
        crate::mix(function, part)
    }
}

/// The start of a struct whose members move between versions.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Block([u64; 16]);

impl Block {
    #[inline(always)]
    pub fn fill(&mut self, memory: &impl Memory, address: u64, size: usize) -> bool {
        let bytes = bytemuck::bytes_of_mut(self).get_mut(..opaque(size));
        bytes.is_some_and(|bytes| memory.read_bytes(address, bytes))
    }

    #[inline(always)]
    pub fn word(&self, offset: u8) -> u64 {
        self.0[opaque(usize::from(offset) / 8) % 16]
    }

    /// The four bytes from here, or as many as the word has left.
    #[inline(always)]
    pub fn int(&self, offset: u8) -> u32 {
        (self.word(offset) >> (offset % 8 * 8)) as u32
    }
}

/// Where the bytes of a `TString` are.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Text {
    pub address: u64,
    pub length: u64,
    /// A long string may not have its own yet.
    hash: u64,
}

impl Text {
    #[inline(always)]
    pub fn of(string: u64, objects: &Objects, memory: &impl Memory) -> Option<Self> {
        let [head, mut length]: [u64; 2] = memory.read(string.wrapping_add(TAG_AT.into()))?;
        let mut address = string.wrapping_add(TEXT_AT);
        match head as u8 {
            SHORT_STRING if objects.short_length != 0 => {
                length = head >> (objects.short_length % 8 * 8) & 0xff;
            }
            LONG_STRING if objects.has_text_pointer != 0 => address = memory.read(address)?,
            SHORT_STRING | LONG_STRING => {}
            _ => return None,
        }
        Some(Self {
            address,
            length,
            hash: head >> 32,
        })
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Function {
    proto: Block,
    /// That of the `Proto`, or 0 while `key` is not its key.
    pub address: u64,
    pub key: u64,
    source: Text,
}

impl Function {
    /// Whether there is a `Proto` at this address.
    #[inline(always)]
    pub fn read(&mut self, layout: &Layout, address: u64, memory: &impl Memory) -> bool {
        self.address = 0;
        self.proto.fill(memory, address, PROTO_BYTES)
            && self.proto.word(TAG_AT) as u8 == layout.objects.proto_tag
    }

    /// How many instructions lie before `pc`, if that is in the code or at its end.
    #[inline(always)]
    pub fn position(&self, layout: &Layout, pc: u64) -> Option<u64> {
        let offset = pc.wrapping_sub(self.proto.word(layout.proto.code));
        let count = self.proto.int(layout.proto.code_count);
        // An offset that is no multiple of four becomes huge.
        Some(offset.rotate_right(2)).filter(|&position| position <= count.into())
    }

    /// Makes the key. A collected function's address is soon another's, so it takes content too.
    #[inline(always)]
    pub fn identify(
        &mut self,
        layout: &Layout,
        address: u64,
        visit: &Visit<impl Process>,
    ) -> Option<()> {
        let (proto, offsets) = (&self.proto, &layout.proto);
        self.key = mix(mix(visit.thread.image, address), proto.word(offsets.code));
        self.key = mix(self.key, proto.word(offsets.lines));
        let first_line = u64::from(proto.int(offsets.first_line));
        let shape = first_line << 32 | u64::from(proto.int(offsets.code_count));
        self.key = mix(self.key, shape);
        self.source = match proto.word(offsets.source) {
            0 => Text::zeroed(),
            string => Text::of(string, &layout.objects, &*visit.process)?,
        };
        self.key = mix(self.key, self.source.hash << 32 ^ self.source.length);
        if let Some(last) = self.source.length.checked_sub(16) {
            let [a, b]: [u64; 2] = visit.field(self.source.address, last).ok()?;
            self.key = mix(mix(self.key, a), b);
        }
        self.address = address;
        Some(())
    }

    #[inline(always)]
    pub fn describe(&self, layout: &Layout, process: &mut impl Process) {
        let (proto, offsets) = (&self.proto, &layout.proto);
        let mut describe = |part, address, length| {
            if length != 0 {
                process.describe(part::key(self.key, part), address, length);
            }
        };
        describe(part::PROTO, self.address, PROTO_BYTES as u64);
        let length = self.source.length.min(MAX_SOURCE_BYTES);
        describe(part::SOURCE, self.source.address, length);
        let mut length = u64::from(proto.int(offsets.line_count));
        if offsets.anchors == 0 {
            length *= 4;
        } else {
            let length = u64::from(proto.int(offsets.anchor_count)) * 8;
            describe(part::ANCHORS, proto.word(offsets.anchors), length);
        }
        describe(part::LINES, proto.word(offsets.lines), length);
    }
}
