//! The places and names of V8's builtins, from the two tables that V8 keeps of them.
//!
//! One has each builtin's offset in their common code, and the other points to each one's name.
//! Nothing says where that code is, so it is the one page from which all the offsets make sense.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use profiler_unwind::arch::MIN_PAGE_BYTES;
use profiler_unwind::runtime::v8::mark;

use super::{Image, arch};
use crate::binary::tables::Mark;

const FIRST_NAME: &[u8] = b"DeoptimizationEntry_Eager\0";
const INTERPRETER: &str = "InterpreterEntryTrampoline";
/// The bytecode handlers are the last of the builtins.
const FIRST_HANDLER: &str = "WideHandler";

const ALIGNMENT: u32 = 32;
const MAX_BUILTINS: usize = 4096;
const MAX_NAME_BYTES: u64 = 128;
const MAX_POINTERS_BYTES: u64 = 16 << 20;
const MAX_CODE_BYTES: u64 = 512 << 20;
/// The words in a `BuiltinMetadata`, of which the name is the first.
const METADATA_WORDS: usize = 3;

/// `EmbeddedData::LayoutDescription`
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Layout {
    offset: u32,
    length: u32,
    metadata: u32,
}

struct Builtin {
    /// File offsets.
    code: Range<u64>,
    name: Box<str>,
    mark: u8,
}

/// In order of place.
#[derive(Default)]
pub(in crate::runtimes::v8) struct Builtins(Vec<Builtin>);

impl Builtins {
    pub fn find(image: Image, function_shared: u16) -> Option<Self> {
        let layouts = layouts(image)?;
        let names = names(image, layouts.len())?;
        let index_of = |wanted| names.iter().position(|name| name == wanted);
        let (interpreter, handlers) = (layouts[index_of(INTERPRETER)?], index_of(FIRST_HANDLER)?);

        let has = |at: u64, expected: &[u8]| {
            let size = expected.len() as u64;
            (image.file.bytes(at, size, size)).is_some_and(|bytes| bytes == expected)
        };
        let end_of = |layout: &Layout| u64::from(layout.offset) + u64::from(layout.length);
        let text = image.elf.section(".text")?;
        let end = text.offset.checked_add(text.size.min(MAX_CODE_BYTES))?;
        let pages = text.offset.div_ceil(MIN_PAGE_BYTES)..end / MIN_PAGE_BYTES;
        let expected = arch::interpreter_start(function_shared);
        let start = (pages.rev().map(|page| page * MIN_PAGE_BYTES))
            .filter(|start| has(start.saturating_add(interpreter.offset.into()), &expected))
            .take(super::MAX_TRIES)
            .find(|start| {
                let is_padded = |it| has(start.saturating_add(end_of(it)), &[arch::PADDING]);
                layouts.iter().all(is_padded)
            })?;

        let each = (layouts.iter().zip(names).enumerate()).map(|(index, (layout, name))| Builtin {
            code: start + u64::from(layout.offset)..start + end_of(layout),
            name: format!("Builtins_{name}").into(),
            mark: if index < handlers {
                mark::BUILTIN
            } else {
                mark::HANDLER
            },
        });
        let mut all = Vec::from_iter(each);
        all.sort_by_key(|builtin| builtin.code.start);
        Some(Self(all))
    }

    pub fn marks(&self) -> Vec<Mark> {
        let runs = self.0.chunk_by(|a, b| a.mark == b.mark);
        let mark = |run: &[Builtin]| Mark {
            range: run[0].code.start..run[run.len() - 1].code.end,
            mark: run[0].mark,
        };
        runs.map(mark).collect()
    }

    /// The name that the builtin at a file offset has in Node.js's symbols.
    pub fn name_at(&self, offset: u64) -> Option<&str> {
        let after = self.0.partition_point(|it| it.code.start <= offset);
        let builtin = self.0[..after].last()?;
        builtin.code.contains(&offset).then_some(&builtin.name)
    }
}

fn layouts(image: Image) -> Option<Vec<Layout>> {
    let first = Layout {
        offset: 0,
        length: arch::FIRST_BUILTIN_BYTES,
        metadata: 0,
    };
    image
        .places_of(bytemuck::bytes_of(&first))
        .find_map(|start| {
            let mut all = vec![Layout::zeroed(); MAX_BUILTINS];
            (image.file).read_some(start, bytemuck::cast_slice_mut(&mut all));
            // The table that follows starts with an offset and the number 0.
            all.truncate(all.iter().position(|layout| layout.length == 0)?);
            let is_aligned = all.iter().all(|it| it.offset.is_multiple_of(ALIGNMENT));
            (is_aligned && all.len() >= MAX_BUILTINS / 4).then_some(all)
        })
}

fn names(image: Image, count: usize) -> Option<Vec<String>> {
    let section = image.elf.section(".data.rel.ro")?;
    let bytes = section.bytes(image.file, MAX_POINTERS_BYTES)?;
    let mut words = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes));
    for relocation in image.elf.relocations(image.file) {
        let index = relocation.place.wrapping_sub(section.address) / 8;
        if relocation.kind == arch::RELATIVE_RELOCATION
            && let Some(word) = words.get_mut(index as usize)
        {
            *word = relocation.addend;
        }
    }
    let first = image.elf.address_of(image.places_of(FIRST_NAME).next()?)?;
    let name = |&address: &u64| {
        let name = (image.file).c_string(image.elf.offset_of(address)?, MAX_NAME_BYTES)?;
        String::from_utf8(name).ok()
    };
    let start = words.iter().position(|&word| word == first)?;
    let pointers = words[start..].iter().step_by(METADATA_WORDS).take(count);
    let names: Vec<String> = pointers.map(name).collect::<Option<_>>()?;
    (names.len() == count).then_some(names)
}
