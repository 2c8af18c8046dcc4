//! The interpreter, which has no symbol and is known by its code.

use std::ops::Range;

use memchr::memmem::{self, Finder};

use super::arch;
use crate::binary::source::Source;

/// The interpreter is smaller than this, and the search for it reads as much at a time.
const CHUNK_BYTES: usize = 1 << 20;
/// Other code seldom starts as it does.
const MAX_LOOKALIKES: usize = 64;
/// The prefixes of wide bytecodes lie before the prologue.
const MAX_PREFIXES_BYTES: u64 = 256;
const MAX_PROLOGUE_BYTES: usize = 128;
const MAX_BYTECODE_BYTES: usize = 32 << 10;
const MIN_DISPATCHES: usize = 500;
const MAX_RESUMING_BYTES: usize = 32;

/// What the code of the interpreter says about itself. Offsets count from its start.
pub(super) struct Interpreter {
    pub size: usize,
    pub resuming: Vec<Range<usize>>,
    /// Of a `CodeBlock`'s unlinked code, and of its instructions.
    pub members: [u8; 2],
}

impl Interpreter {
    /// Returns its file offset too.
    pub fn find(file: &impl Source, code: &Range<u64>) -> Option<(u64, Self)> {
        let (finder, mut chunk) = (Finder::new(arch::PROLOGUE), vec![0; CHUNK_BYTES]);
        let offsets = code.clone().step_by(CHUNK_BYTES - arch::PROLOGUE.len());
        let found = offsets.map_while(|offset| {
            let count = Some(file.read_some(offset, &mut chunk)).filter(|&count| count > 0)?;
            let starts = finder.find_iter(&chunk[..count]);
            Some(Vec::from_iter(starts.map(|at| offset + at as u64)))
        });
        found.flatten().take(MAX_LOOKALIKES).find_map(|start| {
            let mut bytes = vec![0; CHUNK_BYTES];
            let first = start.saturating_sub(MAX_PREFIXES_BYTES);
            let (count, prologue) = (file.read_some(first, &mut bytes), (start - first) as usize);
            let skipped = memmem::find(&bytes[..prologue], arch::PREFIX).unwrap_or(prologue);
            let found = Self::read(bytes.get(skipped..count)?, prologue - skipped)?;
            Some((first + skipped as u64, found))
        })
    }

    /// `prologue` is the offset of [`arch::PROLOGUE`].
    fn read(code: &[u8], prologue: usize) -> Option<Self> {
        let members = arch::members(code.get(prologue..prologue + MAX_PROLOGUE_BYTES)?)?;
        let last = arch::DISPATCHES.iter().find_map(|dispatch| {
            let mut last = 0;
            let near = memmem::find_iter(code, dispatch)
                .take_while(|&at| at - std::mem::replace(&mut last, at) < MAX_BYTECODE_BYTES);
            near.skip(MIN_DISPATCHES).last()
        })?;
        let size = last + arch::rest_of_interpreter(&code[last..])?;
        let [first, second] = arch::RESUMES;
        let resuming = memmem::find_iter(&code[..size], first).filter_map(|start| {
            let load = memmem::find(code.get(start..start + MAX_RESUMING_BYTES)?, second)?;
            Some(start..start + load + second.len())
        });
        Some(Self {
            size,
            resuming: resuming.collect(),
            members,
        })
    }
}
