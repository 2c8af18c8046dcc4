//! Names the return addresses in a heap profile, while their process and its file are still there.

use std::cell::OnceCell;
use std::fs::File;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::program::{FileId, Program};
use crate::binary::elf::Elf;
use crate::binary::golang::GoTable;
use crate::binary::symbols::Symbol;

/// For the frames of all programs. Those that no reading holds go once half of it is used.
const MAX_BYTES: usize = 16 << 20;
/// An entry of the cache and its frame, without their texts.
const ENTRY_BYTES: usize = 160;

pub(crate) struct Frame {
    /// In the file, inside the call.
    pub offset: u64,
    pub symbol: Option<Symbol>,
}

impl Frame {
    pub(super) fn name(&self) -> &str {
        self.symbol.as_ref().map_or("", |symbol| &symbol.name)
    }

    fn bytes(&self) -> usize {
        let file = self.symbol.as_ref().and_then(|it| it.file.as_ref());
        ENTRY_BYTES + self.name().len() + file.map_or(0, String::len)
    }
}

#[derive(Default)]
pub(super) struct Frames {
    /// By link-time address.
    known: FxHashMap<FileId, FxHashMap<u64, Arc<Frame>>>,
    bytes: usize,
}

impl Frames {
    pub fn of<'a>(&'a mut self, program: &'a Program, pid: u32) -> Namer<'a> {
        Namer {
            known: self.known.entry(program.id).or_default(),
            bytes: &mut self.bytes,
            program,
            pid,
            file: OnceCell::new(),
        }
    }

    /// Forgets the programs that no reading refers to, and single frames if room is short.
    pub fn trim(&mut self) {
        let is_short = self.bytes > MAX_BYTES / 2;
        let is_held = |frame: &Arc<Frame>| Arc::strong_count(frame) > 1;
        self.known.retain(|_, frames| {
            let is_used = frames.values().any(is_held);
            if is_short || !is_used {
                let dropped = frames.extract_if(|_, frame| !is_held(frame));
                self.bytes -= dropped.map(|(_, frame)| frame.bytes()).sum::<usize>();
            }
            is_used
        });
    }
}

/// For one reading of one process.
pub(super) struct Namer<'a> {
    known: &'a mut FxHashMap<u64, Arc<Frame>>,
    bytes: &'a mut usize,
    program: &'a Program,
    pid: u32,
    file: OnceCell<Option<(Elf, GoTable<File>)>>,
}

impl Namer<'_> {
    pub fn is_full(&self) -> bool {
        *self.bytes > MAX_BYTES
    }

    /// `None` if the process no longer runs the program.
    pub fn frame(&mut self, return_address: u64) -> Option<Arc<Frame>> {
        let address = return_address.wrapping_sub(1);
        if let Some(frame) = self.known.get(&address) {
            return Some(frame.clone());
        }
        let open = || {
            let file = self.program.open(self.pid)?;
            let elf = Elf::parse(&file)?;
            let table = GoTable::find(file, &elf)?;
            Some((elf, table))
        };
        let (elf, table) = self.file.get_or_init(open).as_ref()?;
        let frame = Arc::new(Frame {
            offset: elf.offset_of(address).unwrap_or(0),
            // The functions that this one was inlined into follow in the stack.
            symbol: (table.frames(address)).and_then(|frames| frames.into_iter().next()),
        });
        *self.bytes += frame.bytes();
        self.known.insert(address, frame.clone());
        Some(frame)
    }
}
