//! From an address to the function that it lies in, a step at a time.

use bytemuck::Pod;

use super::arch::Entry;
use super::method::{self, header};
use super::nibbles::{self, Found};
use super::{Layout, Section, State, phase};
use crate::runtime::{Next, Visit};
use crate::stop::Stop;
use crate::walk::Process;

/// Each level of the range map goes by eight bits of the address, from these on.
const RANGE_MAP_SHIFTS: [u32; 5] = [49, 41, 33, 25, 17];
/// Where a code header's address would be, a number up to this is the kind of a block of stubs.
const LAST_STUB_KIND: u64 = 0xff;

/// Reads into the state, for which the stack has no room.
#[inline(always)]
fn fill(place: &mut impl Pod, address: u64, visit: &Visit<impl Process>) -> Result<(), Stop> {
    let is_read = (visit.process).read_bytes(address, bytemuck::bytes_of_mut(place));
    is_read.then_some(()).ok_or(Stop::RuntimeUnreadable)
}

impl State {
    #[inline(always)]
    pub(super) fn find_section(
        &mut self,
        layout: &Layout,
        visit: &Visit<impl Process>,
    ) -> Result<Next, Stop> {
        let address = visit.cursor.code_address();
        if (self.section.start..self.section.end).contains(&address) {
            return self.enter_section(visit);
        }
        self.at = visit.field(visit.site.base, layout.globals)?;
        for shift in RANGE_MAP_SHIFTS {
            if self.at != 0 {
                // The lowest bit says that the code can be unloaded.
                self.at = visit.field::<u64>(self.at, (address >> shift & 0xff) * 8)? & !1;
            }
        }
        self.go(phase::FRAGMENT)
    }

    /// The range map leads to a list of the sections that share 128 KiB of addresses.
    #[inline(always)]
    pub(super) fn try_fragment(&mut self, visit: &Visit<impl Process>) -> Result<Next, Stop> {
        if self.at == 0 {
            return self.go(phase::STUB);
        }
        fill(&mut self.fragment, self.at, visit)?;
        let [next, start, end, section] = self.fragment;
        self.at = next & !1;
        if !(start..end).contains(&visit.cursor.code_address()) {
            return Ok(Next::Again);
        }
        fill(&mut self.section, section, visit)?;
        if self.section.flags & Section::CODE_HEAP != 0 {
            /// `HeapList::mapBase`, which `pHdrMap` follows.
            const MAP_BASE: u64 = 32;
            [self.map_base, self.map] = visit.field(self.section.heap, MAP_BASE)?;
        }
        self.enter_section(visit)
    }

    #[inline(always)]
    fn enter_section(&mut self, visit: &Visit<impl Process>) -> Result<Next, Stop> {
        if self.section.flags & Section::CODE_HEAP != 0 {
            self.at = visit.cursor.code_address().wrapping_sub(self.map_base);
            return self.go(phase::START);
        } else if self.section.flags & Section::STUBS != 0 {
            return self.go(phase::STUB);
        }
        /// The exception directory, from the PE signature.
        const FUNCTIONS: u64 = 160;
        (self.start, self.header) = (self.section.start, 0);
        let signature = method::pe_signature(self.section.start, &*visit.process);
        let [table, bytes]: [u32; 2] =
            visit.field(signature.ok_or(Stop::RuntimeUnreadable)?, FUNCTIONS)?;
        self.functions = self.section.start.wrapping_add(table.into());
        (self.low, self.high) = (0, bytes / size_of::<Entry>() as u32);
        self.go(phase::FUNCTION)
    }

    #[inline(always)]
    pub(super) fn find_start(&mut self, visit: &Visit<impl Process>) -> Result<Next, Stop> {
        let found = nibbles::search(self.map, self.at, &mut self.window, &*visit.process);
        match found.ok_or(Stop::RuntimeUnreadable)? {
            Found::Before(offset) => self.at = offset,
            Found::Start(offset) => {
                self.start = self.map_base.wrapping_add(offset);
                self.header = visit.read(self.start.wrapping_sub(8))?;
                if self.header <= LAST_STUB_KIND {
                    self.key = self.header;
                    return self.go(phase::STUB);
                }
                (self.low, self.high) = (0, visit.field(self.header, header::COUNT)?);
                self.functions = self.header.wrapping_add(header::FUNCTIONS);
                self.phase = phase::FUNCTION;
            }
        }
        Ok(Next::Again)
    }

    /// One round of a binary search.
    #[inline(always)]
    pub(super) fn try_function(&mut self, visit: &Visit<impl Process>) -> Result<Next, Stop> {
        if self.low >= self.high {
            return Err(Stop::RuntimeUnreadable);
        }
        let middle = self.low + (self.high - self.low - 1) / 2;
        let place = u64::from(middle) * size_of::<Entry>() as u64;
        let entry: Entry = visit.field(self.functions, place)?;
        let function = entry.function(|record| visit.field(self.section.start, record).ok());
        self.function = function.ok_or(Stop::RuntimeUnreadable)?;
        let offset = visit.cursor.code_address().wrapping_sub(self.section.start);
        if offset < self.function.start.into() {
            self.high = middle;
        } else if offset >= self.function.end.into() {
            self.low = middle + 1;
        } else {
            self.low = middle;
            let record = self.section.start.wrapping_add(self.function.record.into());
            let is_read = self.record.read(record, &*visit.process);
            is_read.ok_or(Stop::RuntimeUnreadable)?;
            self.phase = phase::RECORD;
        }
        Ok(Next::Again)
    }
}
