//! What an ELF file says about its functions: where each lies, and what it is called.

use std::cell::Cell;
use std::ops::Range;

use gimli::{BaseAddresses, EhFrame, LittleEndian, UnwindSection};
use object::read::elf::ElfFile64;
use object::{
    Architecture, Object, ObjectSection, ObjectSegment, ObjectSymbol, ObjectSymbolTable, ReadRef,
    RelocationTarget, SymbolIndex, SymbolKind,
};
use profiler_model::demangle;

use crate::sources::miss::Miss;
use crate::store::{Query, StoreError};

const MAX_NAME_CHARS: usize = 200;
/// What the cache of reads takes for each, beside its bytes.
const READ_BYTES: usize = 320;

/// Charges a query for each part of a file that is read, and for an index of it.
#[derive(Clone, Copy)]
pub(super) struct Metered<'a, R> {
    pub data: R,
    pub query: &'a Query,
    pub failure: &'a Cell<Option<StoreError>>,
}

impl<'a, R: ReadRef<'a>> Metered<'a, R> {
    fn charge(self, size: u64) -> Result<(), ()> {
        // A size that the file does not have is damage, and no reason to fail the query.
        (size <= self.data.len()?).then_some(()).ok_or(())?;
        let charged = self.query.hold(2 * size as usize + READ_BYTES);
        charged.map_err(|error| self.failure.set(Some(error)))
    }
}

impl<'a, R: ReadRef<'a>> ReadRef<'a> for Metered<'a, R> {
    fn len(self) -> Result<u64, ()> {
        self.data.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.charge(size)?;
        self.data.read_bytes_at(offset, size)
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        let bytes = self.data.read_bytes_at_until(range, delimiter)?;
        self.charge(bytes.len() as u64).map(|()| bytes)
    }
}

pub(super) struct Binary<'a, R: ReadRef<'a>> {
    elf: ElfFile64<'a, object::Endianness, R>,
    data: R,
    /// The functions' addresses, whether their symbols are dynamic, and their indices. Sorted.
    starts: Vec<(u64, bool, u32)>,
    /// The addresses that the loader fills with those of dynamic symbols. Sorted.
    slots: Vec<(u64, u32)>,
}

pub(super) struct Function<'a> {
    pub offset: u64,
    pub address: u64,
    pub code: &'a [u8],
}

impl<'a, R: ReadRef<'a>> Binary<'a, R> {
    /// Fails unless the file has this build id.
    pub fn parse(data: R, build_id: &str) -> Result<Self, Miss> {
        let elf = ElfFile64::parse(data).map_err(|_| Miss::because("it is not 64-bit ELF"))?;
        let own = elf.build_id().ok().flatten().unwrap_or_default();
        let hex = || String::from_iter(own.iter().map(|byte| format!("{byte:02x}")));
        if 2 * own.len() != build_id.len() || !hex().eq_ignore_ascii_case(build_id) {
            return Err(Miss::because("it is another build"));
        }
        let symbols = elf.symbols().map(|it| (it, false));
        let symbols = symbols.chain(elf.dynamic_symbols().map(|it| (it, true)));
        let functions = symbols.filter(|(it, _)| it.kind() == SymbolKind::Text && it.size() > 0);
        let mut starts = Vec::from_iter(
            functions.map(|(it, is_dynamic)| (it.address(), is_dynamic, it.index().0 as u32)),
        );
        let relocations = elf.dynamic_relocations().into_iter().flatten();
        let mut slots = Vec::from_iter(relocations.filter_map(|(slot, it)| match it.target() {
            RelocationTarget::Symbol(index) => Some((slot, index.0 as u32)),
            _ => None,
        }));
        starts.sort_unstable();
        slots.sort_unstable();
        Ok(Self {
            elf,
            data,
            starts,
            slots,
        })
    }

    pub fn architecture(&self) -> Architecture {
        self.elf.architecture()
    }

    fn symbol(&self, is_dynamic: bool, index: u32) -> Option<impl ObjectSymbol<'a>> {
        let table = match is_dynamic {
            true => self.elf.dynamic_symbol_table(),
            false => self.elf.symbol_table(),
        };
        table?.symbol_by_index(SymbolIndex(index as usize)).ok()
    }

    fn name(&self, is_dynamic: bool, index: u32) -> Option<String> {
        let name = demangle(self.symbol(is_dynamic, index)?.name().ok()?);
        Some(name.chars().take(MAX_NAME_CHARS).collect())
    }

    /// The name of the function that starts at an address.
    pub fn name_at(&self, address: u64) -> Option<String> {
        let found = self
            .starts
            .get(self.starts.partition_point(|it| it.0 < address));
        let &(_, is_dynamic, index) = found.filter(|it| it.0 == address)?;
        self.name(is_dynamic, index)
    }

    /// The name of the symbol whose address the loader writes at this one.
    pub fn name_in_slot(&self, address: u64) -> Option<String> {
        let found = self.slots.binary_search_by_key(&address, |it| it.0).ok()?;
        self.name(true, self.slots[found].1)
    }

    /// The offset of an address, and the bytes there.
    pub fn bytes_at(&self, address: u64, size: u64) -> Option<(u64, &'a [u8])> {
        let offset = self.elf.segments().find_map(|segment| {
            let (start, length) = segment.file_range();
            let within = address.checked_sub(segment.address())?;
            (within.checked_add(size)? <= length).then(|| start.checked_add(within))?
        })?;
        Some((offset, self.data.read_bytes_at(offset, size).ok()?))
    }

    fn address_of(&self, offset: u64) -> Option<u64> {
        self.elf.segments().find_map(|segment| {
            let (start, length) = segment.file_range();
            let within = offset.checked_sub(start).filter(|&it| it < length)?;
            segment.address().checked_add(within)
        })
    }

    /// The start and the size of the symbol that holds an address.
    fn symbol_around(&self, address: u64) -> Option<(u64, u64)> {
        let before = self.starts.partition_point(|it| it.0 <= address);
        let &(start, is_dynamic, index) = self.starts[..before].last()?;
        let size = self.symbol(is_dynamic, index)?.size();
        (address - start < size).then_some((start, size))
    }

    /// The same from the unwind entries, which a stripped file still has.
    fn entry_around(&self, address: u64) -> Option<(u64, u64)> {
        let section = self.elf.section_by_name(".eh_frame")?;
        let bases = BaseAddresses::default().set_eh_frame(section.address());
        let frames = EhFrame::new(section.data().ok()?, LittleEndian);
        let entry = frames.fde_for_address(&bases, address, EhFrame::cie_from_offset);
        entry.ok().map(|it| (it.initial_address(), it.len()))
    }

    pub fn function_at(&self, offset: u64, limit: u64) -> Result<Function<'a>, Miss> {
        let extent = self.address_of(offset).and_then(|address| {
            (self.symbol_around(address)).or_else(|| self.entry_around(address))
        });
        let unknown = || Miss::Because(format!("it has no function at {offset:#x}"));
        let (address, size) = extent.ok_or_else(unknown)?;
        if size > limit {
            let limit = limit >> 10;
            return Err(Miss::Because(format!("the function is over {limit} KiB")));
        }
        let found = self.bytes_at(address, size);
        let found = found.filter(|(start, _)| (*start..start + size).contains(&offset));
        let (offset, code) = found.ok_or_else(unknown)?;
        Ok(Function {
            offset,
            address,
            code,
        })
    }
}
