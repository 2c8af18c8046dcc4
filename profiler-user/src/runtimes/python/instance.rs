//! One Python process. Its frames are named from what the kernel has copied.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, PoisonError};

use lru::LruCache;
use profiler_model::Language;
use profiler_unwind::frame::{Frame, ScriptWords};
use profiler_unwind::record::{MAX_TEXT_BYTES, Sample};
use profiler_unwind::runtime::python::layout::part;
use profiler_unwind::runtime::python::{Details, part_key};
use rustc_hash::FxBuildHasher;

use super::lines::Format;
use super::objects::text;
use super::service;
use super::threads::Threads;
use super::versions::Build;
use crate::runtimes::{Functions, Instance, NamedFrame, Recall, Sources};

const REMEMBERED_PLACES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// Longer names are decoded each time, so that the cache stays small.
const REMEMBERED_BYTES: usize = 512;

/// A function's key, and a position in it.
type Place = (u64, u64);

/// Most frames of a new stack have been seen in another. A function's key
/// is made from its content, so all processes of a binary share this.
#[derive(Clone)]
pub(super) struct Places(Arc<Mutex<LruCache<Place, Functions, FxBuildHasher>>>);

impl Places {
    pub fn new() -> Self {
        let mut places = LruCache::unbounded_with_hasher(FxBuildHasher);
        places.resize(REMEMBERED_PLACES);
        Self(Arc::new(Mutex::new(places)))
    }
}

pub(super) struct Attached {
    pid: u32,
    format: Format,
    places: Places,
    threads: Threads,
}

impl Attached {
    pub fn new(pid: u32, build: Build, places: Places) -> Self {
        Self {
            pid,
            format: build.lines,
            places,
            threads: Threads::new(build),
        }
    }
}

impl Instance for Attached {
    fn name(&mut self, frame: Frame, sources: &Sources) -> Option<Functions> {
        let frame = frame.script()?;
        let mut places = self.places.0.lock().unwrap_or_else(PoisonError::into_inner);
        let place = (frame.words[0], frame.small);
        if let Some(known) = places.get(&place) {
            return Some(known.clone());
        }
        let found = decode(self.format, frame, |key| sources.bytes(key))?;
        let is_kept =
            found.line != 0 && found.function.len() + found.file.len() <= REMEMBERED_BYTES;
        let found: Functions = Arc::new([found]);
        if is_kept {
            places.put(place, found.clone());
        }
        Some(found)
    }

    fn service_name(&self) -> Option<String> {
        service::name(self.pid)
    }

    fn thread_name(&mut self, sample: &Sample, recall: Recall) -> Option<Arc<str>> {
        self.threads.name(sample, recall)
    }
}

pub(super) fn decode<'a>(
    format: Format,
    frame: ScriptWords,
    described: impl Fn(u64) -> Option<&'a [u8]>,
) -> Option<NamedFrame> {
    let (key, details) = (frame.words[0], Details(frame.words[1]));
    let bytes = |part| described(part_key(key, part));
    let text = |part| text(bytes(part)?, details.width(part));
    // This format has no ends, so the start of a table would pass for the whole.
    let is_usable = |table: &&[u8]| format != Format::Increments || table.len() < MAX_TEXT_BYTES;
    let line = (bytes(part::LINES).filter(is_usable))
        .and_then(|table| format.line(table, details.first_line(), frame.small as i32));
    Some(NamedFrame {
        function: text(part::NAME)?,
        file: match details.width(part::FILE) {
            0 => "".into(),
            _ => text(part::FILE)?,
        },
        line: line.unwrap_or(0),
        start_line: details.first_line(),
        language: Language::Python,
        position: None,
        statement: None,
    })
}
