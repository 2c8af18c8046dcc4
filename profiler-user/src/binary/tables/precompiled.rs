//! Rows for .NET's precompiled code, by file offset. Each of its functions has an unwind record.

use std::collections::BTreeSet;
use std::ops::Range;

use bytemuck::Zeroable;
use profiler_unwind::arch::Rule;
use profiler_unwind::runtime::dotnet::arch::Record;
use rustc_hash::FxHashMap;

use super::{CompileError, Contribution, Rows, arch};
use crate::binary::dotnet::{Image, precompiled_images};
use crate::binary::source::Source;

/// The name of its [`Contribution`].
pub(super) const PRECOMPILED: &str = "ReadyToRun";
const MAX_FUNCTION_BYTES: u64 = 16 << 20;
/// Functions are read in pieces of at least this size.
const PIECE_BYTES: u64 = 256 << 10;

/// The last piece of a file that was read.
struct Pieces<'a> {
    source: &'a dyn Source,
    start: u64,
    /// More than there are bytes, at the end of the file.
    asked: u64,
    bytes: Vec<u8>,
}

impl<'a> Pieces<'a> {
    fn of(source: &'a dyn Source) -> Self {
        let (start, asked, bytes) = Default::default();
        Self {
            source,
            start,
            asked,
            bytes,
        }
    }

    /// The bytes from the start of a range on: all of it, and perhaps more.
    fn at(&mut self, range: &Range<u64>) -> &[u8] {
        if range.start < self.start || range.end > self.start + self.asked {
            let size = (range.end - range.start).clamp(PIECE_BYTES, MAX_FUNCTION_BYTES);
            self.bytes.resize(size as usize, 0);
            let count = self.source.read_some(range.start, &mut self.bytes);
            self.bytes.truncate(count);
            (self.start, self.asked) = (range.start, size);
        }
        (self.bytes.get((range.start - self.start) as usize..)).unwrap_or_default()
    }
}

/// Adds the rows of a file's assemblies, if it has any.
pub(crate) fn add_precompiled(source: &dyn Source, rows: &mut Rows) -> Option<Contribution> {
    let images = Some(precompiled_images(source)).filter(|it| !it.is_empty())?;
    let (name, mut bytes, mut error) = (PRECOMPILED, 0, None);
    for image in &images {
        match add(source, image, rows) {
            Ok(covered) => bytes += covered,
            Err(why) => error = Some(why),
        }
    }
    Some(Contribution { name, bytes, error })
}

/// Adds the rows of one image, which lies past those that are there. Returns the size of its code.
fn add(source: &dyn Source, image: &Image, rows: &mut Rows) -> Result<u64, CompileError> {
    let functions = (image.functions(source)).ok_or(CompileError::Malformed(PRECOMPILED))?;
    // Records are shared and in no order, so they are read in theirs first.
    let mut pieces = Pieces::of(source);
    let places = BTreeSet::from_iter(functions.iter().map(|function| function.record));
    let records = FxHashMap::from_iter(places.into_iter().filter_map(|address| {
        let (start, mut record) = (image.offset(address)?, Record::zeroed());
        record.read(0, &pieces.at(&(start..start + size_of::<Record>() as u64)))?;
        Some((address, record))
    }));
    let mut all = Vec::from_iter(
        functions
            .iter()
            .map(|it| (it.start..it.end, Some(it.record))),
    );
    all.extend(image.thunks(source).map(|thunks| (thunks, None)));
    all.sort_by_key(|(addresses, _)| addresses.start);

    let mut covered = 0;
    for (addresses, record) in all {
        let Some(start) = image.offset(addresses.start) else {
            continue;
        };
        let offsets = start..start + addresses.len() as u64;
        // Functions that overlap must not multiply the work.
        let holds = |code: Range<u64>| code.start <= start && offsets.end <= code.end;
        if start < rows.extent().end || !image.code().any(|(_, code)| holds(code)) {
            continue;
        }
        let code = pieces.at(&offsets);
        let code = &code[..code.len().min(addresses.len())];
        match record.map(|address| records.get(&address)) {
            Some(Some(record)) => arch::precompiled_rows(code, start, record, rows)?,
            Some(None) => rows.push(offsets, Rule::UNSUPPORTED)?,
            None => arch::thunk_rows(code, start, rows)?,
        }
        covered += code.len() as u64;
    }
    Ok(covered)
}
