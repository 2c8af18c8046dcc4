//! ECMA-335 metadata, in an assembly or a portable PDB: its tables' rows, and its heaps.

use std::ops::Range;

use super::schema::{self, Column};
use super::{compressed, read};
use crate::binary::source::Source;

const MAX_STREAMS: u16 = 16;
const MAX_TEXT_BYTES: u64 = 1024;
const MAX_BLOB_BYTES: u64 = 1 << 20;
/// A table that is not sorted is searched only if it has no more rows than this.
const MAX_UNSORTED_ROWS: u32 = 1 << 16;
const MAX_COLUMNS: usize = 7;

/// The columns that a table does not have are zero.
pub(super) type Row = [u32; MAX_COLUMNS];

#[derive(Clone, Copy, Default)]
struct Table {
    start: u64,
    rows: u32,
    widths: [u8; MAX_COLUMNS],
}

impl Table {
    fn row_bytes(&self) -> u64 {
        self.widths.iter().map(|&width| u64::from(width)).sum()
    }

    fn decode(&self, mut bytes: &[u8]) -> Row {
        self.widths.map(|width| {
            let cell = bytes.split_off(..usize::from(width)).unwrap_or_default();
            (cell.iter().rev()).fold(0, |value, &byte| value << 8 | u32::from(byte))
        })
    }
}

/// Only where things are. Each look-up reads from the source that this was read from.
pub(crate) struct Metadata {
    tables: Vec<Table>,
    /// A bit for each table.
    sorted: u64,
    texts: Range<u64>,
    blobs: Range<u64>,
    /// Where a PDB has its ID.
    pub(super) pdb_id: Option<u64>,
}

impl Metadata {
    pub fn read(source: &dyn Source, start: u64) -> Option<Self> {
        let [magic, _, _, version_bytes]: [u32; 4] = read(source, start)?;
        (start < 1 << 62 && magic.to_le_bytes() == *b"BSJB").then_some(())?;
        let mut at = start + 16 + u64::from(version_bytes);
        let [_, count]: [u16; 2] = read(source, at)?;
        at += 4;
        let (mut tables, mut texts, mut blobs, mut pdb_id) = (None, 0..0, 0..0, None);
        for _ in 0..count.min(MAX_STREAMS) {
            let [offset, size]: [u32; 2] = read(source, at)?;
            let name: [u8; 12] = read(source, at + 8)?;
            let name = name.split(|&byte| byte == 0).next()?;
            at += 8 + (name.len() as u64 + 1).next_multiple_of(4);
            let stream = start + u64::from(offset)..start + u64::from(offset) + u64::from(size);
            match name {
                b"#~" | b"#-" => tables = Some(stream.start),
                b"#Strings" => texts = stream,
                b"#Blob" => blobs = stream,
                b"#Pdb" => pdb_id = Some(stream.start),
                _ => {}
            }
        }
        let [sizes, present, sorted]: [u64; 3] = read(source, tables?)?;
        Some(Self {
            tables: lay_out(source, tables? + 24, (sizes >> 48) as u8, present)?,
            sorted,
            texts,
            blobs,
            pdb_id,
        })
    }

    fn table(&self, table: u8) -> Table {
        let found = self.tables.get(usize::from(table));
        found.copied().unwrap_or_default()
    }

    pub(super) fn rows(&self, table: u8) -> u32 {
        self.table(table).rows
    }

    /// Rows count from 1.
    pub(super) fn row(&self, source: &dyn Source, table: u8, row: u32) -> Option<Row> {
        let (table, mut bytes) = (self.table(table), [0; 4 * MAX_COLUMNS]);
        let index = row.checked_sub(1).filter(|&index| index < table.rows)?;
        let bytes = &mut bytes[..table.row_bytes() as usize];
        source.fill(table.start + u64::from(index) * table.row_bytes(), bytes)?;
        Some(table.decode(bytes))
    }

    /// How many rows have less than `limit` in a column that ascends.
    pub(super) fn count_below(
        &self,
        source: &dyn Source,
        (table, column): (u8, usize),
        limit: u32,
    ) -> Option<u32> {
        let (mut low, mut high) = (0, self.rows(table));
        while low < high {
            let middle = low.midpoint(high);
            match self.row(source, table, middle + 1)?[column] < limit {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        Some(low)
    }

    /// The first `most` rows that have a value in the table's key column, with their numbers.
    pub(super) fn find(
        &self,
        source: &dyn Source,
        (table, column): (u8, usize),
        value: u32,
        most: usize,
    ) -> Option<Vec<(u32, Row)>> {
        let is_match = |(_, row): &(u32, Row)| row[column] == value;
        if self.sorted >> table & 1 != 0 {
            let numbers = self.count_below(source, (table, column), value)?..self.rows(table);
            let rows = numbers.map_while(|n| Some((n + 1, self.row(source, table, n + 1)?)));
            return Some(rows.take_while(is_match).take(most).collect());
        }
        let table = Some(self.table(table)).filter(|it| it.rows <= MAX_UNSORTED_ROWS)?;
        let bytes = source.bytes(
            table.start,
            u64::from(table.rows) * table.row_bytes(),
            u64::MAX,
        )?;
        let rows = bytes.chunks(table.row_bytes().max(1) as usize);
        let rows = (1..).zip(rows.map(|row| table.decode(row)));
        Some(rows.filter(is_match).take(most).collect())
    }

    pub(super) fn text(&self, source: &dyn Source, index: u32) -> Option<String> {
        let start = self.texts.start + u64::from(index);
        // Memory just past the heap may not be there.
        let size = self.texts.end.checked_sub(start)?.min(MAX_TEXT_BYTES);
        let mut bytes = Vec::new();
        for size in [size.min(64), size] {
            if !bytes.contains(&0) {
                bytes = source.bytes(start, size, size)?;
            }
        }
        Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into())
    }

    pub(super) fn blob(&self, source: &dyn Source, index: u32) -> Option<Vec<u8>> {
        let start = self.blobs.start + u64::from(index);
        let prefix = source.bytes(start, self.blobs.end.checked_sub(start)?.min(4), 4)?;
        let mut rest = &prefix[..];
        let size = compressed(&mut rest)?;
        let start = start + (prefix.len() - rest.len()) as u64;
        source.bytes(start, size.into(), MAX_BLOB_BYTES)
    }
}

/// The numbers of rows start at `at`, and the tables follow them. `flags` says which heaps are large.
fn lay_out(source: &dyn Source, mut at: u64, flags: u8, present: u64) -> Option<Vec<Table>> {
    const HAS_EXTRA_WORD: u8 = 0x40;
    let mut counts = [0u32; 64];
    let stored = source.bytes(at, 4 * u64::from(present.count_ones()), 256)?;
    let places = (0..64usize).filter(|&table| present >> table & 1 != 0);
    for (table, count) in places.zip(stored.as_chunks().0) {
        counts[table] = u32::from_le_bytes(*count);
    }
    at += stored.len() as u64 + if flags & HAS_EXTRA_WORD != 0 { 4 } else { 0 };
    let is_wide = |column: Column| match column {
        Column::U16 => false,
        Column::U32 => true,
        Column::Text => flags & 1 != 0,
        Column::Guid => flags & 2 != 0,
        Column::Blob => flags & 4 != 0,
        Column::Index(tables) => {
            let limit = (1 << 16) / tables.len().next_power_of_two() as u32;
            tables.iter().any(|&it| counts[usize::from(it)] >= limit)
        }
    };
    let mut tables = Vec::new();
    for (number, rows) in (0..).zip(counts) {
        let Some(columns) = schema::columns(number).or((rows == 0).then_some(&[][..])) else {
            break;
        };
        let mut table = Table {
            start: at,
            rows,
            ..Table::default()
        };
        for (width, &column) in table.widths.iter_mut().zip(columns) {
            *width = if is_wide(column) { 4 } else { 2 };
        }
        at += u64::from(rows) * table.row_bytes();
        tables.push(table);
    }
    Some(tables)
}
