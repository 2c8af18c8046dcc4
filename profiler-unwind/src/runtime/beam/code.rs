//! From an address to its function, by the tables that the machine's own backtraces use.
//!
//! One table has the start and end of each module. A module starts with a header, which lists the
//! starts of its functions, and each function starts with its name.

use bytemuck::{Pod, Zeroable};

use super::place::{self, HEADER_WORDS, Kind, NAME_AT, Place};
use super::{Layout, Outcome, State, phase};
use crate::mix;
use crate::runtime::{Next, Visit};
use crate::stop::Stop;
use crate::walk::Process;

/// For modules, and for one module's functions.
const MAX_ENTRIES: u64 = 1 << 17;

/// A binary search, one probe at a time. It starts where the last one has ended, since a caller is
/// often its callee's neighbour.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Search {
    table: u64,
    count: u64,
    low: u64,
    high: u64,
    probe: u64,
}

enum Probed {
    /// The start of the entry that holds the address.
    Found(u64),
    Missing,
    NotYet,
}

impl Search {
    #[inline(always)]
    pub fn open(&mut self, table: u64, count: u64) -> Result<(), Stop> {
        (self.table, self.count, self.probe) = (table, count, count / 2);
        let is_sound = count.wrapping_sub(1) < MAX_ENTRIES;
        is_sound.then_some(()).ok_or(Stop::RuntimeUnreadable)
    }

    #[inline(always)]
    fn restart(&mut self) {
        (self.low, self.high) = (0, self.count);
    }

    /// Each entry's start is followed by its end.
    #[inline(always)]
    fn probe(&mut self, pc: u64, stride: u64, visit: &Visit<impl Process>) -> Result<Probed, Stop> {
        let [start, end]: [u64; 2] = visit.field(self.table, self.probe.wrapping_mul(stride))?;
        if pc < start {
            self.high = self.probe;
        } else if pc >= end {
            self.low = self.probe + 1;
        } else {
            return Ok(Probed::Found(start));
        }
        if self.low >= self.high {
            return Ok(Probed::Missing);
        }
        self.probe = (self.low + self.high) / 2;
        Ok(Probed::NotYet)
    }
}

impl State {
    #[inline(always)]
    pub(super) fn seek(&mut self, pc: u64) -> Outcome {
        self.pc = pc;
        self.modules.restart();
        self.then(phase::MODULE)
    }

    #[inline(always)]
    pub(super) fn find_module(&mut self, visit: &Visit<impl Process>) -> Outcome {
        match self.modules.probe(self.pc, 16, visit)? {
            Probed::NotYet => Ok(Next::Again),
            Probed::Missing => self.then(phase::MISSED),
            Probed::Found(module) if module == self.module => {
                self.functions.restart();
                self.then(phase::FUNCTION)
            }
            Probed::Found(module) => {
                self.module = module;
                self.then(phase::HEADER)
            }
        }
    }

    #[inline(always)]
    pub(super) fn read_header(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Outcome {
        let header = &mut self.words[..HEADER_WORDS];
        let is_read = (visit.process).read_bytes(self.module, bytemuck::cast_slice_mut(header));
        is_read.then_some(()).ok_or(Stop::RuntimeUnreadable)?;
        self.stamp = place::stamp(header).into();
        let table = self.module.wrapping_add(layout.offsets.functions.into());
        self.functions.open(table, header[0])?;
        self.functions.restart();
        self.then(phase::FUNCTION)
    }

    #[inline(always)]
    pub(super) fn find_function(&mut self, visit: &mut Visit<impl Process>) -> Outcome {
        let start = match self.functions.probe(self.pc, 8, visit)? {
            Probed::NotYet => return Ok(Next::Again),
            Probed::Missing => return self.then(phase::MISSED),
            Probed::Found(start) => start,
        };
        let [module, function, arity]: [u64; 3] = visit.field(start, NAME_AT)?;
        let atoms = place::atoms(module, function).ok_or(Stop::RuntimeUnreadable)?;
        let kind = match self.has_innermost {
            0 => Kind::Innermost,
            _ => Kind::Caller,
        };
        let place = Place::new(kind, arity, self.slot, self.functions.probe);
        let distance = self.pc.wrapping_sub(self.module) as u32;
        let words = [atoms, self.module, self.stamp << 32 | u64::from(distance)];
        visit.push(place.0, words)?;
        // The agent has to read the function's lines before it is purged.
        (visit.process).announce(mix(visit.thread.image ^ start, self.stamp ^ atoms));
        (self.has_innermost, self.callee) = (1, 0);
        self.then(phase::SKIP)
    }

    /// The address is in the code that all modules share. Such code is no frame, but it may stand
    /// for a BIF or a NIF.
    #[inline(always)]
    pub(super) fn push_callee(&mut self, visit: &mut Visit<impl Process>) -> Outcome {
        let name = core::mem::take(&mut self.callee);
        if name != 0
            && let Some([module, function, arity]) = visit.process.read::<[u64; 3]>(name)
            && let Some(atoms) = place::atoms(module, function)
        {
            visit.push(Place::new(Kind::Builtin, arity, 0, 0).0, [atoms])?;
            visit.process.announce(mix(visit.thread.image, atoms));
        }
        if self.has_innermost == 0 {
            let link = core::mem::take(&mut self.link);
            self.pending = 0;
            if link != 0 {
                return self.seek(link - 1);
            } else if self.is_off_stack != 0 {
                return Err(Stop::BetweenFrames);
            }
        }
        self.then(phase::EXAMINE)
    }
}
