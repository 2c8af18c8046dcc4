//! A function as the kernel has copied it, and the arrays that it points to in its process.

use bytemuck::Pod;
use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::lua::{MAX_SOURCE_BYTES, PROTO_BYTES, Text, part};

use super::versions::{Array, Row};
use crate::runtimes::Sources;

const MAX_NAME_BYTES: u64 = 256;
/// Of entries in one array that is read whole.
const MAX_ENTRIES: usize = 1 << 20;
/// Lua puts an absolute line among every 128 instructions.
const MAX_LINE_STEPS: usize = 256;
const LUA_TSTRING: u64 = 4;

pub(super) struct Proto<'a> {
    pub row: &'a Row,
    key: u64,
    bytes: [u8; PROTO_BYTES],
}

/// `LocVar`
#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Local {
    name: u64,
    start: u32,
    end: u32,
}

fn read_all<T: Pod>(memory: &impl Memory, address: u64, count: usize) -> Option<Vec<T>> {
    let mut all = vec![T::zeroed(); Some(count).filter(|&it| it <= MAX_ENTRIES)?];
    (count == 0 || memory.read_bytes(address, bytemuck::cast_slice_mut(&mut all))).then_some(all)
}

impl<'a> Proto<'a> {
    pub fn described(row: &'a Row, key: u64, sources: &Sources) -> Option<Self> {
        let bytes = sources.bytes(part::key(key, part::PROTO))?;
        Some(Self {
            row,
            key,
            bytes: bytes.try_into().ok()?,
        })
    }

    fn member<T: Pod>(&self, offset: u8) -> T {
        bytemuck::pod_read_unaligned(&self.bytes[offset.into()..][..size_of::<T>()])
    }

    /// 0 for a main chunk.
    pub fn first_line(&self) -> u32 {
        self.member(self.row.proto.first_line)
    }

    /// The start of its chunk's name. Stripped code has none.
    pub fn source<'s>(&self, sources: &'s Sources) -> Option<&'s [u8]> {
        match self.member::<u64>(self.row.proto.source) {
            0 => Some(b"=?"),
            // An empty text is not sent.
            _ => (sources.bytes(part::key(self.key, part::SOURCE)))
                .or_else(|| self.live_source(sources)?.is_empty().then_some(&[])),
        }
    }

    fn live_source(&self, memory: &impl Memory) -> Option<Vec<u8>> {
        let text = Text::of(
            self.member(self.row.proto.source),
            &self.row.objects,
            memory,
        )?;
        let length = text.length.min(MAX_SOURCE_BYTES) as usize;
        read_all(memory, text.address, length)
    }

    /// Whether the process still has this function at this address, so that what was read of its
    /// arrays is its own.
    pub fn is_at(&self, address: u64, sources: &Sources) -> bool {
        let mut now = Self { ..*self };
        if !sources.read_bytes(address, &mut now.bytes) {
            return false;
        }
        let (row, at) = (self.row, &self.row.proto);
        let pointers = [
            at.code,
            at.lines,
            at.source,
            row.constants.start,
            row.locals.start,
        ];
        let numbers = [
            at.code_count,
            at.first_line,
            row.constants.count,
            row.locals.count,
        ];
        now.member::<u8>(8) == row.objects.proto_tag
            && pointers.map(|at| now.member::<u64>(at)) == pointers.map(|at| self.member::<u64>(at))
            && numbers.map(|at| now.member::<u32>(at)) == numbers.map(|at| self.member::<u32>(at))
            && (self.member::<u64>(at.source) == 0
                || self.live_source(sources).as_deref() == self.source(sources))
    }

    /// The line of the last of `position` instructions.
    pub fn line(&self, position: usize, sources: &Sources) -> Option<u32> {
        let at = &self.row.proto;
        let count = self.member::<u32>(at.line_count) as usize;
        (count != 0 && position <= count).then_some(())?;
        let Some(index) = position.checked_sub(1) else {
            return Some(self.first_line());
        };
        if at.anchors == 0 {
            return self.table(part::LINES, at.lines, index, 1, sources)?.pop();
        }
        let count = self.member::<u32>(at.anchor_count) as usize;
        let anchors: Vec<[u32; 2]> = self.table(part::ANCHORS, at.anchors, 0, count, sources)?;
        let (start, line) = match anchors.iter().rfind(|[at, _]| *at as usize <= index) {
            Some(&[at, line]) => (at as usize + 1, line),
            None => (0, self.first_line()),
        };
        let count = Some(position - start).filter(|&count| count <= MAX_LINE_STEPS)?;
        let steps: Vec<i8> = self.table(part::LINES, at.lines, start, count, sources)?;
        line.checked_add_signed(steps.into_iter().map(i32::from).sum())
    }

    /// Some entries of a table. One that was too long to be copied is read from the process.
    fn table<T: Pod>(
        &self,
        part: u64,
        pointer: u8,
        first: usize,
        count: usize,
        sources: &Sources,
    ) -> Option<Vec<T>> {
        let skipped = (first * size_of::<T>()) as u64;
        match sources.bytes(part::key(self.key, part)) {
            Some(copy) => read_all(&copy, skipped, count),
            None => read_all(sources, skipped.wrapping_add(self.member(pointer)), count),
        }
    }

    /// Its first instructions.
    pub fn code(&self, count: usize, memory: &impl Memory) -> Option<Vec<u32>> {
        read_all(memory, self.member(self.row.proto.code), count)
    }

    /// The addresses of the names of the variables that live at an instruction, by register.
    pub fn locals(&self, index: usize, memory: &impl Memory) -> Option<Vec<u64>> {
        let Array { start, count, .. } = self.row.locals;
        let count = self.member::<u32>(count) as usize;
        let all = read_all::<Local>(memory, self.member(start), count)?.into_iter();
        let living = all.filter(|local| (local.start..local.end).contains(&(index as u32)));
        Some(living.map(|local| local.name).collect())
    }

    pub fn upvalue(&self, number: u32, memory: &impl Memory) -> Option<String> {
        self.string(self.entry(self.row.upvalues, number, memory)?, memory)
    }

    /// `None` unless it is a string.
    pub fn constant(&self, number: u32, memory: &impl Memory) -> Option<String> {
        let [value, tag]: [u64; 2] = self.entry(self.row.constants, number, memory)?;
        (tag & 15 == LUA_TSTRING).then_some(())?;
        self.string(value, memory)
    }

    fn entry<T: Pod>(&self, array: Array, number: u32, memory: &impl Memory) -> Option<T> {
        (number < self.member(array.count)).then_some(())?;
        let skipped = u64::from(number) * u64::from(array.entry_bytes);
        memory.read(skipped.wrapping_add(self.member(array.start)))
    }

    /// A `TString` that can serve as a name.
    pub fn string(&self, address: u64, memory: &impl Memory) -> Option<String> {
        let text = Text::of(address, &self.row.objects, memory)?;
        (1..=MAX_NAME_BYTES).contains(&text.length).then_some(())?;
        let bytes = read_all(memory, text.address, text.length as usize)?;
        Some(String::from_utf8_lossy(&bytes).into())
    }
}
