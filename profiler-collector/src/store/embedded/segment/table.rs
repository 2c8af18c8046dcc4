//! One Parquet file of one row group, written from and read into whole columns.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{ByteArray, ByteArrayType, DataType, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::parser::parse_message_type;
use prost::bytes::Bytes;

const ZSTD_LEVEL: i32 = 3;
const PAGE_ROWS: usize = 64 << 10;

pub(super) enum Column {
    /// Numbers that mostly repeat or rise.
    Ints(Vec<i64>),
    /// Small numbers in no order.
    Codes(Vec<i64>),
    Texts(Vec<ByteArray>),
    IntLists(Lists<i64>),
    TextLists(Lists<ByteArray>),
}

/// Lists as Parquet holds them: flat, with two levels that say where each begins.
pub(super) struct Lists<T> {
    values: Vec<T>,
    /// 0 marks an empty list.
    definitions: Vec<i16>,
    /// 0 starts a list.
    repetitions: Vec<i16>,
}

impl<T, L: IntoIterator<Item = T>> FromIterator<L> for Lists<T> {
    fn from_iter<I: IntoIterator<Item = L>>(lists: I) -> Self {
        let (mut values, mut definitions, mut repetitions) = (Vec::new(), Vec::new(), Vec::new());
        for list in lists {
            let before = values.len();
            values.extend(list);
            let length = values.len() - before;
            definitions.resize(definitions.len() + length.max(1), i16::from(length > 0));
            repetitions.push(0);
            repetitions.resize(definitions.len(), 1);
        }
        Self {
            values,
            definitions,
            repetitions,
        }
    }
}

impl<T> Lists<T> {
    pub fn iter(&self) -> impl Iterator<Item = &[T]> {
        let (mut level, mut start) = (0, 0);
        self.repetitions
            .chunk_by(|_, &next| next != 0)
            .map(move |levels| {
                let length = if self.definitions[level] == 0 {
                    0
                } else {
                    levels.len()
                };
                level += levels.len();
                start += length;
                &self.values[start - length..start]
            })
    }

    fn write<D: DataType<T = T>>(
        &self,
        out: &mut SerializedColumnWriter<'_>,
    ) -> Result<usize, ParquetError> {
        out.typed::<D>().write_batch(
            &self.values,
            Some(&self.definitions),
            Some(&self.repetitions),
        )
    }
}

impl Column {
    pub fn ints(values: impl Iterator<Item = u64>) -> Self {
        Self::Ints(values.map(u64::cast_signed).collect())
    }

    /// Each row's position, for joins.
    pub fn positions(rows: usize) -> Self {
        Self::ints(0..rows as u64)
    }

    pub fn texts<S: AsRef<str>>(values: impl Iterator<Item = S>) -> Self {
        Self::Texts(values.map(|text| text.as_ref().into()).collect())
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

pub(super) fn encode(columns: &[(&str, Column)]) -> io::Result<Vec<u8>> {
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
    for (name, column) in columns {
        properties = match column {
            Column::Ints(_) => {
                properties.set_column_encoding((*name).into(), Encoding::DELTA_BINARY_PACKED)
            }
            Column::Codes(_) => properties.set_column_dictionary_enabled((*name).into(), true),
            _ => properties,
        };
    }
    let mut file =
        SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties.build()))?;
    let mut group = file.next_row_group()?;
    for (_, column) in columns {
        let mut out = group
            .next_column()?
            .expect("the schema lists these columns");
        match column {
            Column::Ints(values) | Column::Codes(values) => {
                out.typed::<Int64Type>().write_batch(values, None, None)
            }
            Column::Texts(values) => out.typed::<ByteArrayType>().write_batch(values, None, None),
            Column::IntLists(lists) => lists.write::<Int64Type>(&mut out),
            Column::TextLists(lists) => lists.write::<ByteArrayType>(&mut out),
        }?;
        out.close()?;
    }
    group.close()?;
    Ok(file.into_inner()?)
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

    pub fn ints(&self, name: &str) -> io::Result<Vec<i64>> {
        self.some_ints(name, 0..self.rows)
    }

    /// Pages outside `rows` are not decompressed.
    pub fn some_ints(&self, name: &str, rows: Range<usize>) -> io::Result<Vec<i64>> {
        Ok(self.read::<Int64Type>(name, rows)?.values)
    }

    pub fn texts(&self, name: &str) -> io::Result<Vec<ByteArray>> {
        Ok(self.text_lists(name)?.values)
    }

    pub fn int_lists(&self, name: &str) -> io::Result<Lists<i64>> {
        self.read::<Int64Type>(name, 0..self.rows)
    }

    pub fn text_lists(&self, name: &str) -> io::Result<Lists<ByteArray>> {
        self.read::<ByteArrayType>(name, 0..self.rows)
    }

    fn read<D: DataType>(&self, name: &str, rows: Range<usize>) -> io::Result<Lists<D::T>> {
        let (mut values, mut definitions, mut repetitions) =
            (Vec::with_capacity(rows.len()), Vec::new(), Vec::new());
        if !rows.is_empty() {
            let mut column = self.column::<D>(name)?;
            column.skip_records(rows.start)?;
            let (read, ..) = column.read_records(
                rows.len(),
                Some(&mut definitions),
                Some(&mut repetitions),
                &mut values,
            )?;
            if read != rows.len() {
                return Err(io::Error::other(format!("the column {name} is short")));
            }
        }
        Ok(Lists {
            values,
            definitions,
            repetitions,
        })
    }

    fn column<D: DataType>(&self, name: &str) -> io::Result<ColumnReaderImpl<D>> {
        let missing = || io::Error::other(format!("it has no column {name}"));
        let columns = self
            .file
            .metadata()
            .file_metadata()
            .schema_descr()
            .columns();
        let position = columns
            .iter()
            .position(|column| column.name() == name)
            .ok_or_else(missing)?;
        D::get_column_reader(self.file.get_row_group(0)?.get_column_reader(position)?)
            .ok_or_else(missing)
    }
}

/// The text in a cell.
pub(super) fn text(cell: &ByteArray) -> &str {
    cell.as_utf8().unwrap_or_default()
}
