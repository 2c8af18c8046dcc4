//! The layout of the function table: `pcHeader`, `functab`, `_func` and the value tables, as in the
//! Go runtime's `symtab.go` and `runtime2.go`.

use std::cell::OnceCell;
use std::ops::Range;

use bytemuck::Pod;

use super::arch::QUANTUM;
use super::cache::Cached;
use super::module::{self, Words};
use crate::binary::elf::Elf;
use crate::binary::source::Source;

const MAX_FUNCTIONS: u64 = 4 << 20;
const MAX_NAME: u64 = 16 << 10;
/// Keeps sums of an offset and a few 32-bit numbers from overflowing.
const MAX_OFFSET: u64 = 1 << 56;
/// Indices of `minpc` and `text` in the module data.
const MIN_PC_WORD: usize = 20;
const TEXT_WORD: usize = 22;
/// `gofunc` is word 38 in Go 1.18, 40 from 1.20 and 43 from 1.27, whose table has the same magic
/// number. So each word from here on is tried on the inlined calls that it should lead to.
const FIRST_DATA_WORD: usize = 38;

/// What differs between versions of the table.
pub(super) struct Layout {
    magic: u32,
    has_start_lines: bool,
    pub call_size: u64,
    /// Offsets in `inlinedCall`.
    pub call_kind: u64,
    pub call_name: u64,
    pub call_parent: u64,
    pub call_start_line: Option<u64>,
}

const LAYOUTS: [Layout; 2] = [
    // Go 1.18 and 1.19
    Layout {
        magic: 0xffff_fff0,
        has_start_lines: false,
        call_size: 20,
        call_kind: 2,
        call_name: 12,
        call_parent: 16,
        call_start_line: None,
    },
    // Go 1.20 and later
    Layout {
        magic: 0xffff_fff1,
        has_start_lines: true,
        call_size: 16,
        call_kind: 0,
        call_name: 4,
        call_parent: 8,
        call_start_line: Some(12),
    },
];

pub struct GoTable<S> {
    pub(super) source: Cached<S>,
    pub(super) layout: &'static Layout,
    pub(super) count: u64,
    /// The address that function entries are relative to.
    text: u64,
    text_offset: u64,
    /// How far the file backs the code, from `text`.
    text_size: u64,
    // The rest are file offsets.
    names: Range<u64>,
    units: u64,
    files: Range<u64>,
    values: u64,
    functions: u64,
    pub(super) function_data: Option<u64>,
    /// It has inlined calls, and their records were not found.
    pub(super) lacks_inlining: bool,
    /// The [`Function::kind`] of wrappers, once it has been looked for.
    pub(super) wrapper: OnceCell<Option<u8>>,
}

/// One `_func`.
pub(super) struct Function {
    /// Up to the next function, so padding is included.
    pub range: Range<u64>,
    pub name: u32,
    pub start_line: Option<u32>,
    /// `funcID`, whose numbers change between releases.
    pub kind: u8,
    pub flags: u8,
    // Offsets of value tables.
    pub frame_sizes: u32,
    pub files: u32,
    pub lines: u32,
    unit: u32,
    /// The file offset of two lists of offsets: more value tables, then data.
    lists: u64,
    table_count: u32,
    data_count: u8,
}

impl Function {
    pub const TOP_FRAME: u8 = 1;
    pub const WRITES_SP: u8 = 2;
    pub const ASSEMBLY: u8 = 4;
}

impl<S: Source> GoTable<S> {
    /// `None` if this is not a Go program, or its table has an unknown version.
    pub fn find(source: S, elf: &Elf) -> Option<Self> {
        let found = module::candidates(&source, elf)
            .find(|words| GoTable::at(&source, elf, words).is_some())?;
        let mut table = Self::at(source, elf, &found)?;
        let witnesses = table.witnesses();
        let words = found[FIRST_DATA_WORD..].iter();
        let mut places =
            words.filter_map(|&word| elf.offset_of(word).filter(|&at| at < MAX_OFFSET));
        table.function_data = places.find(|&data| table.has_inline_trees(data, &witnesses));
        table.lacks_inlining = table.function_data.is_none() && !witnesses.is_empty();
        Some(table)
    }

    fn at(source: S, elf: &Elf, module: &Words) -> Option<Self> {
        let offset_of = |address| elf.offset_of(address).filter(|&at| at < MAX_OFFSET);
        let start = offset_of(module[0])?;
        let mut header = [0u64; 9];
        source.fill(start, bytemuck::bytes_of_mut(&mut header))?;
        let [magic, count, _, _, parts @ ..] = header;
        let layout = LAYOUTS.iter().find(|l| l.magic == magic as u32)?;
        // Two bytes of padding, the unit of code, and eight-byte pointers.
        let is_valid = magic >> 32 == 0x0800_0000 | QUANTUM << 16
            && count <= MAX_FUNCTIONS
            && parts.is_sorted()
            && parts[4] < MAX_OFFSET
            && module[1].wrapping_sub(module[0]) == parts[0];
        let [names, units, files, values, functions] =
            is_valid.then(|| parts.map(|p| start + p))?;

        let text = Some(module[TEXT_WORD]).filter(|&text| text < MAX_OFFSET)?;
        let segment = (elf.segments.iter()).find(|s| text.wrapping_sub(s.address) < s.size)?;
        let table = Self {
            source: Cached::new(source),
            layout,
            count,
            text,
            text_offset: offset_of(text)?,
            text_size: segment.size - text.checked_sub(segment.address)?,
            names: names..units,
            units,
            files: files..values,
            values,
            functions,
            function_data: None,
            lacks_inlining: false,
            wrapper: OnceCell::new(),
        };
        let last_byte = table.entry(count)?.checked_sub(text + 1)?;
        table.read::<u8>(table.text_offset + last_byte)?;
        (table.entry(0)? == module[MIN_PC_WORD]).then_some(table)
    }

    pub(super) fn read<T: Pod>(&self, offset: u64) -> Option<T> {
        let mut value = T::zeroed();
        (self.source.fill(offset, bytemuck::bytes_of_mut(&mut value))).map(|()| value)
    }

    /// Where a function starts. The index after the last function gives the end of all.
    fn entry(&self, index: u64) -> Option<u64> {
        let offset = u64::from(self.read::<u32>(self.functions + 8 * index)?);
        (offset <= self.text_size).then_some(self.text + offset)
    }

    pub(super) fn function(&self, index: u64) -> Option<Function> {
        let range = self.entry(index)?..self.entry(index + 1)?;
        let at = self.functions + u64::from(self.read::<u32>(self.functions + 8 * index + 4)?);
        let [
            entry,
            name,
            _,
            _,
            frame_sizes,
            files,
            lines,
            table_count,
            unit,
        ] = self.read::<[u32; 9]>(at)?;
        let (start_line, tail) = match self.layout.has_start_lines {
            true => (self.read(at + 36), at + 40),
            false => (None, at + 36),
        };
        let [kind, flags, _, data_count] = self.read::<[u8; 4]>(tail)?;
        (self.text + u64::from(entry) == range.start).then_some(Function {
            range,
            name,
            start_line,
            kind,
            flags,
            frame_sizes,
            files,
            lines,
            unit,
            lists: tail + 4,
            table_count,
            data_count,
        })
    }

    pub(super) fn function_at(&self, address: u64) -> Option<Function> {
        let (mut low, mut high) = (0, self.count);
        while high - low > 1 {
            let middle = low.midpoint(high);
            if self.entry(middle)? <= address {
                low = middle;
            } else {
                high = middle;
            }
        }
        (self.function(low)).filter(|function| function.range.contains(&address))
    }

    pub(super) fn code(&self, range: Range<u64>, limit: u64) -> Option<Vec<u8>> {
        let offset = self.text_offset + range.start.checked_sub(self.text)?;
        (self.source).bytes(offset, range.end.checked_sub(range.start)?, limit)
    }

    pub(super) fn name(&self, offset: u32) -> Option<String> {
        self.string(&self.names, offset)
    }

    pub(super) fn file_name(&self, function: &Function, index: u32) -> Option<String> {
        let slot = u64::from(function.unit) + u64::from(index);
        self.string(&self.files, self.read(self.units + 4 * slot)?)
    }

    fn string(&self, part: &Range<u64>, offset: u32) -> Option<String> {
        let at = part.start + u64::from(offset);
        let starts_string = offset == 0 || self.read::<u8>(at - 1)? == 0;
        let room = part.end.checked_sub(at).filter(|_| starts_string)?;
        let bytes = self.source.c_string(at, room.min(MAX_NAME))?;
        Some(String::from_utf8_lossy(&bytes).into_owned()).filter(|text| !text.is_empty())
    }

    /// The offset of one of a function's optional value tables (`PCDATA`), or 0.
    pub(super) fn extra_table(&self, function: &Function, index: u32) -> u32 {
        let offset = (index < function.table_count).then(|| function.lists + 4 * u64::from(index));
        offset.and_then(|at| self.read(at)).unwrap_or(0)
    }

    /// Where one of a function's blocks of data (`FUNCDATA`) lies, from `gofunc`.
    pub(super) fn data(&self, function: &Function, index: u8) -> Option<u64> {
        let slot = u64::from(function.table_count) + u64::from(index);
        let offset: u32 = self.read(function.lists + 4 * slot)?;
        (index < function.data_count && offset != u32::MAX).then_some(offset.into())
    }

    /// Decodes a value table into ascending, non-empty ranges inside the function.
    pub(super) fn runs(
        &self,
        function: &Function,
        table: u32,
    ) -> impl Iterator<Item = (Range<u64>, i32)> {
        let mut at = self.values + u64::from(table);
        let Range { start: entry, end } = function.range;
        let (mut address, mut value) = (entry, -1i32);
        let next = move || {
            let change = self.varint(&mut at).filter(|_| table != 0)?;
            if change == 0 && address != entry {
                return None;
            }
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            let run = address..end.min(address + QUANTUM * u64::from(self.varint(&mut at)?));
            address = run.end;
            (!run.is_empty()).then_some((run, value))
        };
        std::iter::from_fn(next).fuse()
    }

    pub(super) fn value(&self, function: &Function, table: u32, address: u64) -> Option<i32> {
        let mut runs = self.runs(function, table);
        runs.find(|(run, _)| run.contains(&address))
            .map(|run| run.1)
    }

    fn varint(&self, at: &mut u64) -> Option<u32> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let byte: u8 = self.read(*at)?;
            *at += 1;
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }
}
