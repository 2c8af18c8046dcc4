//! The instructions in the gaps, and the landmarks that one pass over them finds.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};

use crate::binary::tables::gaps::Gaps;

#[derive(Clone, Copy)]
pub(super) enum Landmark {
    /// A function starts here: something calls it, or it has a global symbol.
    Entry = 1,
    /// A function or a detached part of one starts here, so no call returns to it.
    Boundary = 2,
    /// Its address is taken. It may be a function, a label or data.
    Pointee = 4,
}

pub(super) struct Code<'a> {
    pub gaps: &'a Gaps,
    /// A set of [`Landmark`]s for each byte.
    landmarks: Vec<u8>,
}

/// What linkers and assemblers put between functions.
pub(super) fn is_filler(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

pub(super) fn is_padding(bytes: &[u8]) -> bool {
    let mut instructions = Decoder::new(64, bytes, DecoderOptions::NONE).into_iter();
    bytes.iter().all(|&byte| byte == 0) || instructions.all(|instruction| is_filler(&instruction))
}

/// Where a direct call or jump goes.
pub(super) fn target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64())
}

impl<'a> Code<'a> {
    pub fn survey(gaps: &'a Gaps) -> Self {
        let landmarks = vec![0; gaps.bytes.len()];
        let mut code = Self { gaps, landmarks };
        let mut jumps = Vec::new();
        for gap in &gaps.list {
            let start = gap.addresses.start;
            let bytes = &gaps.bytes[gaps.locate(start).unwrap_or_default()];
            for instruction in Decoder::with_ip(64, bytes, start, DecoderOptions::NONE) {
                match (target(&instruction), instruction.flow_control()) {
                    (Some(to), FlowControl::Call) => code.note(to, Landmark::Entry),
                    (Some(to), _) if instruction.len() > 2 => jumps.push((instruction.ip(), to)),
                    _ if instruction.mnemonic() == Mnemonic::Lea => {
                        code.note(instruction.memory_displacement64(), Landmark::Pointee);
                    }
                    _ => {}
                }
            }
        }
        // A jump back over the start of a function is a tail call, or leads to cold code.
        let entries: Vec<u64> = code.addresses(Landmark::Entry).collect();
        let function = |address| entries.partition_point(|&entry| entry <= address);
        for (from, to) in jumps {
            if function(to) < function(from) {
                code.note(to, Landmark::Boundary);
            }
        }
        code
    }

    pub fn note(&mut self, address: u64, landmark: Landmark) {
        if let Some(place) = self.gaps.locate(address) {
            self.landmarks[place.start] |= landmark as u8;
        }
    }

    pub fn is(&self, address: u64, landmark: Landmark) -> bool {
        let place = self.gaps.locate(address);
        place.is_some_and(|place| self.is_at(place.start, landmark))
    }

    pub fn is_at(&self, index: usize, landmark: Landmark) -> bool {
        self.landmarks[index] & landmark as u8 != 0
    }

    pub fn addresses(&self, landmark: Landmark) -> impl Iterator<Item = u64> {
        let gaps = self.gaps.list.iter();
        gaps.flat_map(|gap| gap.addresses.clone().zip(gap.index..))
            .filter_map(move |(address, index)| self.is_at(index, landmark).then_some(address))
    }

    /// The instruction at an address, if it is valid and lies wholly in a gap.
    pub fn decode(&self, address: u64) -> Option<Instruction> {
        self.decode_at(address, self.gaps.locate(address)?)
    }

    pub fn decode_at(&self, address: u64, place: Range<usize>) -> Option<Instruction> {
        let bytes = &self.gaps.bytes[place];
        let instruction = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
        (!instruction.is_invalid()).then_some(instruction)
    }
}
