//! Cuts code after each instruction that changes `rsp` or `rbp`, or that control does not pass.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, Register};

use super::PROLOGUES;

const INT3: u8 = 0xcc;

/// The last instruction of a stretch.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    /// The `push rbp` of a prologue.
    Prologue,
    /// The `mov rbp, rsp` of a prologue, which is a stretch by itself.
    Link,
    /// `pop rbp` or `leave`.
    Epilogue,
    /// Any other `pop`.
    Pop,
    /// Any other change of `rsp`.
    Move,
    Call,
    Return,
    /// A jump without a condition, or a trap.
    Jump,
    /// Any other use of `rbp` than as a frame pointer, or no instruction at all.
    Other,
}

/// Numbers are offsets in the code.
pub(super) struct Stretches {
    /// Where each starts, and then where the last one ends.
    starts: Vec<u32>,
    pub ends: Vec<End>,
    /// The index of a stretch, and where a jump in it leads.
    pub jumps: Vec<(u32, u32)>,
}

impl Stretches {
    pub fn of(code: &[u8]) -> Self {
        let (mut starts, mut ends, mut jumps) = (vec![0], Vec::new(), Vec::new());
        let mut decoder = Decoder::new(64, code, DecoderOptions::NO_INVALID_CHECK);
        let (mut op, mut last, mut is_empty) = (Instruction::default(), End::Jump, true);
        while decoder.can_decode() {
            let rest = &code[decoder.position()..];
            decoder.decode_out(&mut op);
            // Padding counts for the function after it, which saves two rows.
            if rest[0] == INT3 && is_empty && matches!(last, End::Jump | End::Return) {
                continue;
            }
            let flow = op.flow_control();
            if matches!(
                flow,
                FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch
            ) {
                let target = op.near_branch64();
                // A jump that can never be taken may lead past the end of its function.
                if code.get(target as usize).is_some_and(|&byte| byte != INT3) {
                    jumps.push((ends.len() as u32, target as u32));
                }
            }
            let end = match flow {
                _ if last == End::Prologue => Some(End::Link),
                FlowControl::Next => effect(&op, rest),
                FlowControl::Call if op.mnemonic() != Mnemonic::Call => None,
                FlowControl::Call | FlowControl::IndirectCall => Some(End::Call),
                FlowControl::Return if op.mnemonic() == Mnemonic::Ret => Some(End::Return),
                FlowControl::ConditionalBranch | FlowControl::XbeginXabortXend => None,
                _ if op.is_invalid() => Some(End::Other),
                _ => Some(End::Jump),
            };
            is_empty = end.is_some();
            if let Some(end) = end {
                starts.push(decoder.position() as u32);
                ends.push(end);
                last = end;
            }
        }
        // What follows the last cut is not known to lead anywhere.
        starts.push(code.len() as u32);
        ends.push(End::Jump);
        Self {
            starts,
            ends,
            jumps,
        }
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u32>> {
        self.starts.windows(2).map(|pair| pair[0]..pair[1])
    }

    /// For each stretch: the end of the one before it, and its own.
    pub fn with_previous(&self) -> impl Iterator<Item = (End, End)> {
        let ends = self.ends.iter().copied();
        [End::Jump].into_iter().chain(ends.clone()).zip(ends)
    }

    pub fn index_at(&self, offset: u32) -> usize {
        self.starts.partition_point(|&start| start <= offset) - 1
    }
}

/// That of an instruction which passes control to the next. `bytes` start with it.
fn effect(op: &Instruction, bytes: &[u8]) -> Option<End> {
    use Register::{BP, BPL, EBP, ESP, RBP, RSP};
    Some(match (op.mnemonic(), op.op0_register()) {
        (Mnemonic::Push, RBP) if PROLOGUES.iter().any(|it| bytes.starts_with(it)) => End::Prologue,
        (Mnemonic::Pop, RBP) | (Mnemonic::Leave, _) => End::Epilogue,
        (Mnemonic::Cmp | Mnemonic::Test, _) => return None,
        (_, RBP | EBP | BP | BPL) | (Mnemonic::Enter, _) => End::Other,
        (Mnemonic::Xchg, _) if matches!(op.op1_register(), RBP | EBP | RSP) => End::Other,
        (Mnemonic::Pop | Mnemonic::Popfq, _) => End::Pop,
        (Mnemonic::Push | Mnemonic::Pushfq, _) | (_, RSP | ESP) => End::Move,
        _ => return None,
    })
}
