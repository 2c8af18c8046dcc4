//! Names the frames of coroutines, from the code objects in the process.

use profiler_model::Language;
use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::python::layout::part;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::heap::{Heap, Kind};
use super::trace::Link;
use crate::binary::source::{InMemory, Source};
use crate::runtimes::NamedFrame;
use crate::runtimes::python::versions::Build;
use crate::runtimes::tasks::Place;

const REMEMBERED_PLACES: usize = 4096;
const MAX_CHARACTERS: u64 = 1024;
const MAX_TABLE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Places {
    /// By a hash of the code object's members, since another may come to lie at its address, and
    /// by the address of the instruction.
    known: FxHashMap<(u64, u64), Place>,
}

impl Places {
    pub fn name(&mut self, link: &Link, heap: &Heap<impl Memory>, build: &Build) -> Option<Place> {
        let (code, position, copy) = match link {
            &Link::Frame {
                code,
                position,
                copy,
                ..
            } => (code, position, copy),
            Link::Opaque(class) => {
                let name = format!("[awaiting {class}]");
                return Some(Place::new([NamedFrame::new(name, Language::Python)]));
            }
        };
        let (objects, layout) = (&heap.objects, &build.layout);
        let mut bytes = [0; 256];
        let bytes = &mut bytes[..usize::from(layout.code.size)];
        objects.memory.read_bytes(code, bytes).then_some(())?;
        let bytes = &*bytes;
        let key = (
            xxh3_64(bytes.get(usize::from(layout.object.ob_type)..)?),
            position,
        );
        if let Some(known) = self.known.get(&key) {
            return Some(known.clone());
        }

        let word = |at: u8| bytes.read::<u64>(at.into());
        (heap.class_at(word(layout.object.ob_type)?)?.kind == Kind::Code).then_some(())?;
        let text =
            |part: usize| objects.long_string(word(layout.code.parts[part])?, MAX_CHARACTERS);
        let start = match layout.code.tlbc {
            0 => code.wrapping_add(layout.code.size.into()),
            at => objects.word(word(at)?, 8 + 8 * u64::from(copy))?,
        };
        let start_line = bytes.read(layout.code.first_line.into())?;
        let mut line = 0;
        if position != 0 {
            let index = position.wrapping_sub(start) / 2;
            (index < word(layout.object.ob_size)?).then_some(())?;
            let table = word(layout.code.parts[part::LINES])?;
            let size = objects.word(table, layout.object.ob_size.into())?;
            let table = InMemory::at(objects.memory, table);
            let table = table.bytes(layout.object.bytes_data.into(), size, MAX_TABLE_BYTES);
            let found = table.and_then(|table| build.lines.line(&table, start_line, index as i32));
            line = found.unwrap_or(0);
        }
        let place = Place::new([NamedFrame {
            file: text(part::FILE)?,
            line,
            start_line,
            ..NamedFrame::new(text(part::NAME)?, Language::Python)
        }]);
        if self.known.len() >= REMEMBERED_PLACES {
            self.known.clear();
        }
        self.known.insert(key, place.clone());
        Some(place)
    }
}
