//! One running machine. Names are read from its table of atoms, and lines from its modules.

use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::frame::{Frame, ScriptWords};
use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::beam::place::{self, HEADER_WORDS, Kind, MAX_SLOT, Place};

use super::versions::Row;
use super::{frames, lines, names};
use crate::process::procfs;
use crate::runtimes::cache::Cache;
use crate::runtimes::{Functions, Instance, NamedFrame, Sources};

const CACHE_BYTES: usize = 2 << 20;
const MAX_FUNCTION_BYTES: u64 = 1 << 20;
/// `IndexTable.seg_table`, each of whose pages has this many entries.
const PAGES_AT: u64 = 120;
const PAGE_ATOMS: u64 = 1024;
/// `Atom.len`, which the text's address follows.
const LENGTH_AT: u64 = 24;
/// `ErlHeapBits.data`
const BYTES_AT: u64 = 16;

pub(super) struct Attached {
    pid: u32,
    row: &'static Row,
    /// The relative address of `erts_atom_table`.
    atoms: u64,
    /// Of the stack that is being named: its binary's base, and the size of its innermost frame.
    base: u64,
    slots: u64,
    /// By a frame's words, with that size if it has been innermost.
    known: Cache<[u64; 3], (Functions, Option<u64>)>,
}

impl Attached {
    pub fn new(pid: u32, row: &'static Row, atoms: u64) -> Self {
        Self {
            pid,
            row,
            atoms,
            base: 0,
            slots: 0,
            known: Cache::new(CACHE_BYTES),
        }
    }

    fn atom(&self, number: u64, memory: &impl Memory) -> Option<String> {
        let pages: u64 = memory.read(self.base.wrapping_add(self.atoms).wrapping_add(PAGES_AT))?;
        let page: u64 = memory.read(pages.wrapping_add(8 * (number / PAGE_ATOMS)))?;
        let atom: u64 = memory.read(page.wrapping_add(8 * (number % PAGE_ATOMS)))?;
        let [length, text]: [u64; 2] = memory.read(atom.wrapping_add(LENGTH_AT))?;
        let text = match self.row.has_binary_atoms {
            true => (text & !7).wrapping_add(BYTES_AT),
            false => text,
        };
        let mut bytes = vec![0; (length as u16).into()];
        (bytes.is_empty() || memory.read_bytes(text, &mut bytes)).then_some(())?;
        String::from_utf8(bytes).ok()
    }

    /// A function whose module has been purged keeps its name, and has no place.
    fn read(&self, frame: ScriptWords, memory: &impl Memory) -> Option<Functions> {
        let (place, [atoms, module, rest]) = (Place(frame.small), frame.words);
        let [owner, own] = [atoms >> 32, atoms % (1 << 32)].map(|it| self.atom(it, memory));
        let name = names::function(&owner?, &own?, place.arity());
        let pc = module.wrapping_add(rest % (1 << 32));
        let found = (lines::place(memory, module, place.index(), pc))
            .filter(|_| is_loaded(frame, memory))
            .unwrap_or_default();
        Some(Arc::new([NamedFrame {
            file: found.file.into(),
            line: found.line,
            start_line: found.start_line,
            ..NamedFrame::new(name, Language::Beam)
        }]))
    }

    fn frame_slots(&self, frame: ScriptWords, memory: &impl Memory) -> Option<u64> {
        let [_, module, rest] = frame.words;
        let entry = u64::from(self.row.offsets.functions) + 8 * Place(frame.small).index();
        let [start, end]: [u64; 2] = memory.read(module.wrapping_add(entry))?;
        let size = end
            .checked_sub(start)
            .filter(|&it| it <= MAX_FUNCTION_BYTES)?;
        let mut code = vec![0; size as usize];
        (memory.read_bytes(start, &mut code) && is_loaded(frame, memory)).then_some(())?;
        let pc = module.wrapping_add(rest % (1 << 32));
        Some(frames::slots(&code, pc.wrapping_sub(start)))
    }
}

fn is_loaded(frame: ScriptWords, memory: &impl Memory) -> bool {
    let [_, module, rest] = frame.words;
    let header = memory.read::<[u64; HEADER_WORDS]>(module);
    header.is_some_and(|header| u64::from(place::stamp(&header)) == rest >> 32)
}

impl Instance for Attached {
    fn name(&mut self, frame: Frame, sources: &Sources) -> Option<Functions> {
        let frame = frame.script()?;
        let (place, mut key) = (Place(frame.small), frame.words);
        match place.kind() {
            Kind::Start => {
                (self.base, self.slots) = (frame.words[0], 0);
                return Some(Functions::default());
            }
            // An earlier call has left this address in a slot that has yet to be set.
            Kind::Caller if place.slot() < self.slots.min(MAX_SLOT) => {
                return Some(Functions::default());
            }
            Kind::Builtin => key[2] = place.arity().into(),
            Kind::Caller | Kind::Innermost => {}
        }
        let cached = self.known.get(&key);
        let (functions, mut slots) = match cached.clone() {
            Some(known) => known,
            None => (self.read(frame, sources)?, None),
        };
        if place.kind() == Kind::Innermost {
            slots = slots.or_else(|| self.frame_slots(frame, sources));
            self.slots = slots.unwrap_or(0);
        }
        if cached.is_none_or(|(_, known)| known != slots) {
            let bytes = functions.iter().map(NamedFrame::bytes).sum();
            self.known.put(key, (functions.clone(), slots), bytes);
        }
        Some(functions)
    }

    fn heap_bytes(&self) -> usize {
        self.known.bytes()
    }

    fn renew(&mut self) {
        self.known.renew();
    }

    fn service_name(&self) -> Option<String> {
        names::service(&procfs::command_line(self.pid)?).map(str::to_owned)
    }
}
