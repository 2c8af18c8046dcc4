//! Rows from DWARF call frame information: `.eh_frame` and `.debug_frame`.
//!
//! gimli parses the entries and their instructions. They are run here, on a state that holds only
//! the registers that a [`Rule`] has room for and is therefore cheap to copy.

use std::ops::Range;

use gimli::{
    BaseAddresses, CallFrameInstruction, CallFrameInstructionIter, CieOrFde,
    CommonInformationEntry, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, RegisterRule, UnwindExpression, UnwindOffset, UnwindSection,
};
use profiler_unwind::arch::Rule;
use rustc_hash::FxHashMap;

use super::arch::{Frame, VENDOR};
use super::{Binary, CompileError, Rows};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

const ADDRESS_BYTES: u8 = 8;
const MAX_REMEMBERED_STATES: usize = 64;
const MAX_FUNCTIONS: usize = 2 << 20;
const MAX_CIES: usize = 1 << 14;

pub(super) fn eh_frame(binary: &Binary, _: &Rows) -> Result<Rows, CompileError> {
    with_eh_frame(binary, |reader| reader.rows(binary))
}

pub(super) fn debug_frame(binary: &Binary, _: &Rows) -> Result<Rows, CompileError> {
    with_debug_frame(binary, |reader| reader.rows(binary))
}

/// The addresses of each function that has an entry, in ascending order.
pub(super) fn functions(binary: &Binary) -> Vec<Range<u64>> {
    let mut functions = with_eh_frame(binary, |reader| reader.functions()).unwrap_or_default();
    functions.extend(with_debug_frame(binary, |reader| reader.functions()).unwrap_or_default());
    functions.sort_by_key(|function| function.start);
    functions
}

fn with_eh_frame<T>(
    binary: &Binary,
    read: impl for<'a> FnOnce(Reader<'a, EhFrame<Bytes<'a>>>) -> Result<T, CompileError>,
) -> Result<T, CompileError> {
    let (address, bytes) = match binary.section(".eh_frame") {
        Some(section) => (section.addresses.start, binary.section_bytes(".eh_frame")?),
        None => eh_frame_by_header(binary)?,
    };
    let bytes = bytes.unwrap_or_default();
    let mut section = EhFrame::new(&bytes, LittleEndian);
    section.set_address_size(ADDRESS_BYTES);
    section.set_vendor(VENDOR);
    let bases = BaseAddresses::default().set_eh_frame(address);
    read(Reader::new(section, &bases, ".eh_frame"))
}

fn with_debug_frame<T>(
    binary: &Binary,
    read: impl for<'a> FnOnce(Reader<'a, DebugFrame<Bytes<'a>>>) -> Result<T, CompileError>,
) -> Result<T, CompileError> {
    let bytes = match binary.section_bytes(".debug_frame")? {
        Some(bytes) => bytes,
        None => binary.section_bytes(".zdebug_frame")?.unwrap_or_default(),
    };
    let mut section = DebugFrame::new(&bytes, LittleEndian);
    section.set_address_size(ADDRESS_BYTES);
    section.set_vendor(VENDOR);
    read(Reader::new(
        section,
        &BaseAddresses::default(),
        ".debug_frame",
    ))
}

/// The address and contents of `.eh_frame`, found as the C++ runtime finds them.
fn eh_frame_by_header(binary: &Binary) -> Result<(u64, Option<Vec<u8>>), CompileError> {
    const NAME: &str = ".eh_frame_hdr";
    let Some(segment) = binary.segment(object::elf::PT_GNU_EH_FRAME) else {
        return Ok((0, None));
    };
    let malformed = |_| CompileError::Malformed(NAME);
    let bytes = binary.loaded(segment.addresses.clone(), NAME)?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(segment.addresses.start);
    let header = EhFrameHdr::new(&bytes, LittleEndian).parse(&bases, ADDRESS_BYTES);
    let header = header.map_err(malformed)?;
    let start = header.eh_frame_ptr().direct().map_err(malformed)?;

    // Nothing records the section's size, but it ends with the highest entry in the index.
    let mut end = u64::MAX;
    if let Some(table) = header.table() {
        let mut entries = table.iter(&bases);
        let mut last = start;
        while let Some((_, entry)) = entries.next().map_err(malformed)? {
            last = last.max(entry.pointer());
        }
        let length = binary.loaded(last..last.saturating_add(4), NAME)?;
        if let Ok(length) = length.try_into().map(u32::from_le_bytes) {
            end = last + 4 + u64::from(length);
        }
    }
    Ok((start, Some(binary.loaded(start..end, ".eh_frame")?)))
}

struct Reader<'a, S> {
    section: S,
    bases: &'a BaseAddresses,
    name: &'static str,
    /// Each common entry by its offset, with the state that its instructions leave.
    cies: FxHashMap<usize, (CommonInformationEntry<Bytes<'a>>, Option<Frame>)>,
    remembered: Vec<Frame>,
}

impl<'a, S: UnwindSection<Bytes<'a>>> Reader<'a, S> {
    fn new(section: S, bases: &'a BaseAddresses, name: &'static str) -> Self {
        Self {
            section,
            bases,
            name,
            cies: FxHashMap::default(),
            remembered: Vec::new(),
        }
    }

    fn rows(mut self, binary: &Binary) -> Result<Rows, CompileError> {
        let mut rows = binary.no_rows();
        for (_, offset) in self.index()? {
            if let Ok(fde) = self.fde(offset) {
                self.run(&fde, &mut rows)?;
            }
        }
        Ok(rows)
    }

    fn functions(mut self) -> Result<Vec<Range<u64>>, CompileError> {
        let entries = self
            .index()?
            .into_iter()
            .filter_map(|(_, offset)| self.fde(offset).ok());
        Ok(entries
            .map(|fde| fde.initial_address()..fde.end_address())
            .collect())
    }

    /// The address and offset of each function's entry, in order of address.
    fn index(&mut self) -> Result<Vec<(u64, usize)>, CompileError> {
        let mut offsets = Vec::new();
        let mut entries = self.section.entries(self.bases);
        loop {
            match entries.next() {
                Ok(Some(_)) if offsets.len() >= MAX_FUNCTIONS => {
                    return Err(CompileError::TooLarge {
                        what: "the number of functions",
                        limit: MAX_FUNCTIONS as u64,
                    });
                }
                Ok(Some(CieOrFde::Fde(fde))) => offsets.push((0, fde.offset())),
                Ok(Some(CieOrFde::Cie(_))) if self.cies.len() >= MAX_CIES => {}
                Ok(Some(CieOrFde::Cie(cie))) => {
                    let frame = self.initial_frame(&cie);
                    self.cies.insert(cie.offset(), (cie, frame));
                }
                Err(_) if offsets.is_empty() => return Err(CompileError::Malformed(self.name)),
                // The entries before the damage are still good.
                Ok(None) | Err(_) => break,
            }
        }
        // Linkers leave the entries of discarded functions at address zero.
        offsets.retain_mut(|(address, offset)| {
            *address = self.fde(*offset).map_or(0, |fde| fde.initial_address());
            *address != 0
        });
        offsets.sort_unstable();
        Ok(offsets)
    }

    fn fde(&self, offset: usize) -> gimli::Result<FrameDescriptionEntry<Bytes<'a>>> {
        self.section
            .fde_from_offset(self.bases, offset.into(), |_, _, cie| {
                let cie = self.cies.get(&UnwindOffset::into(cie));
                cie.map(|(cie, _)| cie.clone())
                    .ok_or(gimli::Error::NoUnwindInfoForAddress)
            })
    }

    fn initial_frame(&mut self, cie: &CommonInformationEntry<Bytes<'a>>) -> Option<Frame> {
        let blank = Frame::new(cie.return_address_register(), cie.is_signal_trampoline());
        let mut frame = blank;
        let section = self.section.clone();
        let mut instructions = cie.instructions(&section, self.bases);
        self.remembered.clear();
        match self.next_row(&mut instructions, cie, &blank, &mut frame, 0)? {
            u64::MAX => Some(frame),
            _ => None,
        }
    }

    /// Adds one function's rows. From an instruction that cannot be run, they are unsupported.
    fn run(
        &mut self,
        fde: &FrameDescriptionEntry<Bytes<'a>>,
        rows: &mut Rows,
    ) -> Result<(), CompileError> {
        let (mut at, end) = (fde.initial_address(), fde.end_address());
        if let Some(&(_, Some(initial))) = self.cies.get(&fde.cie().offset()) {
            let mut frame = initial;
            let section = self.section.clone();
            let mut instructions = fde.instructions(&section, self.bases);
            self.remembered.clear();
            while at < end
                && let Some(next) =
                    self.next_row(&mut instructions, fde.cie(), &initial, &mut frame, at)
            {
                rows.push(at..next.min(end), frame.rule())?;
                at = next;
            }
        }
        rows.push(at..end, Rule::UNSUPPORTED)
    }

    /// Runs instructions until one moves on from `at`, and returns the address that it moves to.
    fn next_row(
        &mut self,
        instructions: &mut CallFrameInstructionIter<'_, Bytes<'a>>,
        cie: &CommonInformationEntry<Bytes<'a>>,
        initial: &Frame,
        frame: &mut Frame,
        at: u64,
    ) -> Option<u64> {
        use CallFrameInstruction as I;
        let scaled = |factored: i64| factored.wrapping_mul(cie.data_alignment_factor());
        let bytes = |expression: UnwindExpression<usize>| {
            let expression = expression.get(&self.section);
            expression.map_or(&[][..], |expression| expression.0.slice())
        };
        while let Some(instruction) = instructions.next().ok()? {
            match instruction {
                I::AdvanceLoc { delta } => {
                    return at.checked_add(cie.code_alignment_factor().checked_mul(delta.into())?);
                }
                I::SetLoc { address } => return (address >= at).then_some(address),
                I::DefCfa { register, offset } => {
                    frame.set_cfa_register(register);
                    frame.set_cfa_offset(offset as i64);
                }
                I::DefCfaSf {
                    register,
                    factored_offset,
                } => {
                    frame.set_cfa_register(register);
                    frame.set_cfa_offset(scaled(factored_offset));
                }
                I::DefCfaRegister { register } => frame.set_cfa_register(register),
                I::DefCfaOffset { offset } => frame.set_cfa_offset(offset as i64),
                I::DefCfaOffsetSf { factored_offset: n } => frame.set_cfa_offset(scaled(n)),
                I::DefCfaExpression { expression } => frame.set_cfa_expression(bytes(expression)),
                I::Undefined { register } => frame.set(register, RegisterRule::Undefined),
                I::SameValue { register } => frame.set(register, RegisterRule::SameValue),
                I::Offset {
                    register,
                    factored_offset,
                } => {
                    frame.set(
                        register,
                        RegisterRule::Offset(scaled(factored_offset as i64)),
                    );
                }
                I::OffsetExtendedSf {
                    register,
                    factored_offset,
                } => {
                    frame.set(register, RegisterRule::Offset(scaled(factored_offset)));
                }
                I::ValOffset {
                    register,
                    factored_offset,
                } => {
                    frame.set(
                        register,
                        RegisterRule::ValOffset(scaled(factored_offset as i64)),
                    );
                }
                I::ValOffsetSf {
                    register,
                    factored_offset,
                } => {
                    frame.set(register, RegisterRule::ValOffset(scaled(factored_offset)));
                }
                I::Register {
                    dest_register,
                    src_register,
                } => {
                    frame.set(dest_register, RegisterRule::Register(src_register));
                }
                I::Expression {
                    register,
                    expression,
                } => {
                    frame.set_expression(register, bytes(expression));
                }
                I::ValExpression {
                    register,
                    expression,
                } => {
                    frame.set(register, RegisterRule::ValExpression(expression));
                }
                I::Restore { register } => frame.restore(register, initial),
                I::RememberState if self.remembered.len() >= MAX_REMEMBERED_STATES => return None,
                I::RememberState => self.remembered.push(*frame),
                I::RestoreState => *frame = self.remembered.pop()?,
                I::ArgsSize { .. } | I::NegateRaState | I::Nop => {}
            }
        }
        Some(u64::MAX)
    }
}
