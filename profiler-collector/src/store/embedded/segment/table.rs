//! One Parquet file of one row group. Columns are written and read a batch at a time: a text that
//! many rows repeat would otherwise be in memory once for each.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::Arc;

use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::reader::ColumnReaderImpl;
use parquet::column::writer::ColumnWriterImpl;
use parquet::data_type::{AsBytes, ByteArray, ByteArrayType, DataType, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use prost::bytes::Bytes;

const ZSTD_LEVEL: i32 = 3;
const PAGE_ROWS: usize = 64 << 10;
const BATCH_BYTES: usize = 128 << 10;
/// The rows of a batch of numbers.
pub(super) const BATCH_ROWS: usize = 8 << 10;

type Cells<'a, T> = Box<dyn Iterator<Item = T> + 'a>;

pub(super) enum Column<'a> {
    /// Numbers that mostly repeat or rise.
    Ints(Cells<'a, i64>),
    /// Small numbers in no order.
    Codes(Cells<'a, i64>),
    Texts(Cells<'a, Cow<'a, str>>),
    IntLists(Cells<'a, Vec<i64>>),
    TextLists(Cells<'a, Vec<&'a str>>),
}

pub(super) type Columns<'a> = Vec<(&'static str, Column<'a>)>;

impl<'a> Column<'a> {
    pub fn ints(values: impl Iterator<Item = u64> + 'a) -> Self {
        Self::Ints(Box::new(values.map(u64::cast_signed)))
    }

    pub fn codes(values: impl Iterator<Item = i64> + 'a) -> Self {
        Self::Codes(Box::new(values))
    }

    /// Each row's position, for joins.
    pub fn positions(rows: usize) -> Self {
        Self::ints(0..rows as u64)
    }

    pub fn texts<S: Into<Cow<'a, str>> + 'a>(values: impl Iterator<Item = S> + 'a) -> Self {
        Self::Texts(Box::new(values.map(S::into)))
    }

    pub fn int_lists(lists: impl Iterator<Item = impl Iterator<Item = i64>> + 'a) -> Self {
        Self::IntLists(Box::new(lists.map(|list| list.collect())))
    }

    pub fn text_lists(lists: impl Iterator<Item = impl Iterator<Item = &'a str>> + 'a) -> Self {
        Self::TextLists(Box::new(lists.map(|list| list.collect())))
    }

    fn declaration(&self, name: &str) -> String {
        match self {
            Self::Ints(_) | Self::Codes(_) => format!("required int64 {name};"),
            Self::Texts(_) => format!("required binary {name} (STRING);"),
            Self::IntLists(_) => format!("repeated int64 {name};"),
            Self::TextLists(_) => format!("repeated binary {name} (STRING);"),
        }
    }
}

/// Rows as Parquet holds them: flat, and for lists with two levels that say where each begins.
#[derive(Default)]
struct Batch<T> {
    values: Vec<T>,
    /// 0 marks an empty list.
    definitions: Vec<i16>,
    /// 0 starts a list.
    repetitions: Vec<i16>,
}

impl<T> Batch<T> {
    fn clear(&mut self) {
        self.values.clear();
        self.definitions.clear();
        self.repetitions.clear();
    }
}

fn write_values<D: DataType>(
    out: &mut ColumnWriterImpl<'_, D>,
    values: impl Iterator<Item = D::T>,
) -> Result<(), ParquetError> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    for value in values {
        bytes += size_of::<D::T>() + value.as_bytes().len();
        batch.push(value);
        if bytes >= BATCH_BYTES {
            out.write_batch(&batch, None, None)?;
            batch.clear();
            bytes = 0;
        }
    }
    out.write_batch(&batch, None, None).map(drop)
}

fn write_lists<D: DataType>(
    out: &mut ColumnWriterImpl<'_, D>,
    lists: impl Iterator<Item = Vec<D::T>>,
) -> Result<(), ParquetError> {
    let (mut batch, mut bytes, mut lists) = (Batch::default(), 0, lists.peekable());
    while let Some(list) = lists.next() {
        let levels = batch.definitions.len() + list.len().max(1);
        batch
            .definitions
            .resize(levels, i16::from(!list.is_empty()));
        batch.repetitions.push(0);
        batch.repetitions.resize(levels, 1);
        bytes += 4 + size_of_val(&*list) + list.iter().map(|it| it.as_bytes().len()).sum::<usize>();
        batch.values.extend(list);
        if bytes >= BATCH_BYTES || lists.peek().is_none() {
            out.write_batch(
                &batch.values,
                Some(&batch.definitions),
                Some(&batch.repetitions),
            )?;
            batch.clear();
            bytes = 0;
        }
    }
    Ok(())
}

pub(super) fn encode(columns: Columns<'_>, file: impl Write + Send) -> io::Result<()> {
    let fields = String::from_iter(
        columns
            .iter()
            .map(|(name, column)| column.declaration(name)),
    );
    let schema = parse_message_type(&format!("message table {{ {fields} }}"))?;
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?))
        .set_statistics_enabled(EnabledStatistics::None)
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_dictionary_enabled(false);
    for (name, column) in &columns {
        properties = match column {
            Column::Ints(_) => {
                properties.set_column_encoding((*name).into(), Encoding::DELTA_BINARY_PACKED)
            }
            Column::Codes(_) => properties.set_column_dictionary_enabled((*name).into(), true),
            _ => properties,
        };
    }
    let mut file = SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties.build()))?;
    let mut group = file.next_row_group()?;
    for (_, column) in columns {
        let mut out = group
            .next_column()?
            .expect("the schema lists these columns");
        match column {
            Column::Ints(values) | Column::Codes(values) => {
                write_values::<Int64Type>(out.typed(), values)
            }
            Column::Texts(values) => {
                write_values::<ByteArrayType>(out.typed(), values.map(|text| (*text).into()))
            }
            Column::IntLists(lists) => write_lists::<Int64Type>(out.typed(), lists),
            Column::TextLists(lists) => {
                let lists = lists.map(|list| list.into_iter().map(ByteArray::from).collect());
                write_lists::<ByteArrayType>(out.typed(), lists)
            }
        }?;
        out.close()?;
    }
    group.close()?;
    Ok(file.into_inner().map(drop)?)
}

/// A file whose checksum holds, so its content is as [`encode`] left it.
pub(super) struct Table {
    file: SerializedFileReader<Bytes>,
    pub rows: usize,
}

impl Table {
    pub fn new(bytes: Vec<u8>) -> io::Result<Self> {
        let file = SerializedFileReader::new(Bytes::from(bytes))?;
        let rows = file.metadata().file_metadata().num_rows() as usize;
        Ok(Self { file, rows })
    }

    pub fn ints(&self, name: &str) -> io::Result<Cursor<Int64Type>> {
        self.cursor(name, BATCH_ROWS)
    }

    pub fn texts(&self, name: &str) -> io::Result<Cursor<ByteArrayType>> {
        self.cursor(name, 16)
    }

    pub fn int_lists(&self, name: &str) -> io::Result<Cursor<Int64Type>> {
        self.cursor(name, 16)
    }

    pub fn text_lists(&self, name: &str) -> io::Result<Cursor<ByteArrayType>> {
        self.cursor(name, 1)
    }

    pub fn has(&self, name: &str) -> bool {
        self.position(name).is_some()
    }

    fn position(&self, name: &str) -> Option<usize> {
        let columns = self
            .file
            .metadata()
            .file_metadata()
            .schema_descr()
            .columns();
        columns.iter().position(|column| column.name() == name)
    }

    fn cursor<D: DataType>(&self, name: &str, batch_rows: usize) -> io::Result<Cursor<D>> {
        let missing = || io::Error::other(format!("it has no column {name}"));
        let position = self.position(name).ok_or_else(missing)?;
        let reader = self.file.get_row_group(0)?.get_column_reader(position)?;
        Ok(Cursor {
            reader: D::get_column_reader(reader).ok_or_else(missing)?,
            batch_rows,
            batch: Batch::default(),
            value: 0,
            level: 0,
        })
    }
}

/// Reads one column from its first row on.
pub(super) struct Cursor<D: DataType> {
    reader: ColumnReaderImpl<D>,
    batch_rows: usize,
    batch: Batch<D::T>,
    /// The next of each in `batch`.
    value: usize,
    level: usize,
}

impl<D: DataType> Cursor<D> {
    /// Whole pages are passed without being decompressed. Not to be mixed with reading single rows.
    pub fn skip(&mut self, rows: usize) -> io::Result<()> {
        Ok(self.reader.skip_records(rows).map(drop)?)
    }

    /// The next `rows` values, or as many as are left. Not to be mixed with reading single rows.
    pub fn batch(&mut self, rows: usize) -> io::Result<&[D::T]> {
        self.batch.clear();
        (self.value, self.level) = (0, 0);
        let Batch {
            values,
            definitions,
            repetitions,
        } = &mut self.batch;
        let (read, ..) =
            self.reader
                .read_records(rows, Some(definitions), Some(repetitions), values)?;
        if read == 0 {
            return Err(io::Error::other("a column is short"));
        }
        Ok(values)
    }

    fn cell(&mut self) -> io::Result<&D::T> {
        if self.value == self.batch.values.len() {
            self.batch(self.batch_rows)?;
        }
        self.value += 1;
        Ok(&self.batch.values[self.value - 1])
    }

    pub fn list(&mut self) -> io::Result<&[D::T]> {
        if self.level == self.batch.repetitions.len() {
            self.batch(self.batch_rows)?;
        }
        let Batch {
            values,
            definitions,
            repetitions,
        } = &self.batch;
        let levels = 1 + repetitions[self.level + 1..]
            .iter()
            .take_while(|&&level| level != 0)
            .count();
        let length = if definitions[self.level] == 0 {
            0
        } else {
            levels
        };
        self.level += levels;
        self.value += length;
        Ok(&values[self.value - length..self.value])
    }
}

impl Cursor<Int64Type> {
    pub fn int(&mut self) -> io::Result<i64> {
        self.cell().copied()
    }
}

impl Cursor<ByteArrayType> {
    pub fn text(&mut self) -> io::Result<&str> {
        self.cell().map(text)
    }
}

/// The text in a cell.
pub(super) fn text(cell: &ByteArray) -> &str {
    cell.as_utf8().unwrap_or_default()
}
