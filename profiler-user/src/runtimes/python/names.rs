//! Turns the step's words into a function, a file and a line, from what the kernel has copied.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use profiler_unwind::frame::ScriptWords;
use profiler_unwind::record::MAX_TEXT_BYTES;
use profiler_unwind::runtime::python::layout::part;
use profiler_unwind::runtime::python::{Details, part_key};
use rustc_hash::FxBuildHasher;

use super::lines::Format;
use crate::runtimes::{Reader, ScriptFrame, Sources};

const REMEMBERED_PLACES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// Longer names are decoded each time, so that the cache stays small.
const REMEMBERED_BYTES: usize = 512;

pub(super) struct Names {
    format: Format,
    /// By function and position: most frames of a new stack have been seen in another.
    places: LruCache<(u64, u64), ScriptFrame, FxBuildHasher>,
}

impl Names {
    pub fn new(format: Format) -> Self {
        let mut places = LruCache::unbounded_with_hasher(FxBuildHasher);
        places.resize(REMEMBERED_PLACES);
        Self { format, places }
    }
}

impl Reader for Names {
    fn read(&mut self, frame: ScriptWords, sources: &Sources) -> Option<Vec<ScriptFrame>> {
        let place = (frame.words[0], frame.small);
        if let Some(known) = self.places.get(&place) {
            return Some(vec![known.clone()]);
        }
        let found = decode(self.format, frame, |key| sources.bytes(key))?;
        if found.line != 0 && found.function.len() + found.file.len() <= REMEMBERED_BYTES {
            self.places.put(place, found.clone());
        }
        Some(vec![found])
    }
}

pub(super) fn decode<'a>(
    format: Format,
    frame: ScriptWords,
    described: impl Fn(u64) -> Option<&'a [u8]>,
) -> Option<ScriptFrame> {
    let (key, details) = (frame.words[0], Details(frame.words[1]));
    let bytes = |part| described(part_key(key, part));
    let text = |part| text(bytes(part)?, details.width(part));
    // This format has no ends, so the start of a table would pass for the whole.
    let is_usable = |table: &&[u8]| format != Format::Increments || table.len() < MAX_TEXT_BYTES;
    let line = (bytes(part::LINES).filter(is_usable))
        .and_then(|table| format.line(table, details.first_line(), frame.small as i32));
    Some(ScriptFrame {
        function: text(part::NAME)?,
        file: match details.width(part::FILE) {
            0 => "".into(),
            _ => text(part::FILE)?,
        },
        line: line.unwrap_or(0),
        start_line: details.first_line(),
        position: None,
    })
}

/// A `str` holds whole code points, of one, two or four bytes. Lone surrogates stand for the bytes
/// of a file name that is not UTF-8.
fn text(bytes: &[u8], width: u8) -> Option<Arc<str>> {
    matches!(width, 1 | 2 | 4).then_some(())?;
    let characters = bytes.chunks_exact(width.into()).map(|unit| {
        let point = (unit.iter().rev()).fold(0, |point, &byte| point << 8 | u32::from(byte));
        char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)
    });
    Some(characters.collect::<String>().into())
}
