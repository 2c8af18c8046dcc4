//! Follows the VM's code, to tell for each instruction where the innermost Lua frame is.
//!
//! The base is in `rdx`, which is also a call's third argument. Around a call it is in the
//! coroutine, or for a short one in `rbp`. The VM's one unwind rule is also false in its prologues,
//! its epilogue and its small helpers, so the height of the stack is followed too.

use std::collections::BTreeSet;

use iced_x86::Register::{EAX, ECX, R13, R14, R15, RBP, RBX, RCX, RDX, RSP};
use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};
use profiler_unwind::runtime::luajit::{C_FRAME_BYTES, mark};

use super::super::stretches;
use super::{at, immediate, load};

/// A trace starts this far below the C frame.
const TRACE_BYTES: u64 = 16;
/// The instructions from the first argument to a call.
const MAX_RUN: usize = 16;

/// How things stand before an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
struct State {
    /// One of [`mark`], but never one that depends on the height.
    place: u8,
    /// From the stack pointer to the caller's.
    height: u64,
    /// Whether `rbp` has a copy of the base.
    has_copy: bool,
}

fn state(place: u8, height: u64) -> State {
    State {
        place,
        height,
        has_copy: false,
    }
}

fn is_push(step: &Instruction, register: Register) -> bool {
    step.code() == Code::Push_r64 && step.op0_register() == register
}

fn writes(step: &Instruction, register: Register) -> bool {
    let only_reads = [Mnemonic::Cmp, Mnemonic::Test, Mnemonic::Push, Mnemonic::Jmp];
    step.op0_kind() == OpKind::Register
        && step.op0_register().full_register() == register
        && !only_reads.contains(&step.mnemonic())
}

fn is_call(step: &Instruction) -> bool {
    step.mnemonic() == Mnemonic::Call
}

/// For code that nothing in the VM jumps to. The helpers come after the handler of trace exits.
fn entry(code: &[Instruction], is_late: bool) -> State {
    match code {
        [a, b, ..] if is_push(a, RBP) && is_push(b, RBX) => state(mark::OUTSIDE, 8),
        // The stub has pushed `rbp`.
        [a, b, ..] if is_push(a, RBX) && is_push(b, R15) => state(mark::CALLBACK, 16),
        [a, ..] if is_push(a, R13) => state(mark::EXIT, 0),
        // The step of the collector, which fast functions call.
        [a, ..] if a.code() == Code::Pop_r64 => state(mark::RUNNING, C_FRAME_BYTES + 8),
        [a, ..] if a.code() == Code::Lea_r64_m && at(a, RSP) == Some(TRACE_BYTES as i32) => {
            state(mark::RUNNING, C_FRAME_BYTES + TRACE_BYTES)
        }
        [_, b, ..] if is_late && load(b, RBX, R14).is_some() => {
            state(mark::CALLBACK, C_FRAME_BYTES)
        }
        _ if is_late => state(mark::OUTSIDE, 8),
        _ => state(mark::RUNNING, C_FRAME_BYTES),
    }
}

impl State {
    fn has_base(self) -> bool {
        (mark::RUNNING..=mark::SAVED).contains(&self.place)
    }

    fn lose_base(&mut self) {
        self.place = if self.has_copy {
            mark::KEPT
        } else {
            mark::SAVED
        };
    }

    /// Gives the first instruction its mark, and moves past it.
    fn pass(&mut self, code: &[Instruction], keeps_base: impl Fn(u64) -> bool) -> Option<u8> {
        let step = &code[0];
        let reads_frame = step.code() == Code::Mov_r64_rm64
            && matches!(at(step, RDX).or(at(step, RCX)), Some(-16 | -8));
        let fetches = load(step, EAX, RBX).or(load(step, ECX, RBX)) == Some(0);
        match self.place {
            mark::OUTSIDE | mark::CALLBACK if reads_frame && self.height == C_FRAME_BYTES => {
                self.place = mark::RUNNING;
            }
            mark::RUNNING if fetches => self.place = mark::FETCHING,
            mark::RUNNING if is_call(step) && !keeps_base(step.near_branch_target()) => {
                self.lose_base();
            }
            _ => {}
        }
        let mark = self.mark(step);
        self.follow_base(code);
        self.follow_stack(step);
        mark
    }

    fn mark(self, step: &Instruction) -> Option<u8> {
        let is_whole = self.height == C_FRAME_BYTES;
        Some(match self.place {
            mark::EXIT => mark::EXIT,
            mark::CALLBACK if is_whole => mark::CALLBACK,
            mark::OUTSIDE | mark::CALLBACK if (8..=C_FRAME_BYTES).contains(&self.height) => {
                mark::OUTSIDE + (self.height / 8) as u8
            }
            mark::RUNNING if !is_whole => mark::SHIFTED,
            _ if !is_whole => return None,
            mark::RUNNING if at(step, RDX) == Some(-8) && step.op1_register() == RBX => {
                mark::CALLING
            }
            place => place,
        })
    }

    fn follow_base(&mut self, code: &[Instruction]) {
        let step = &code[0];
        match self.place {
            mark::EXIT if step.mnemonic() == Mnemonic::Jmp => {
                *self = state(mark::RUNNING, C_FRAME_BYTES + TRACE_BYTES);
            }
            // Until the caller's base has been stored.
            mark::RETURNED if step.op1_register() == RBX => self.place = mark::OUTSIDE,
            _ if !self.has_base() => {}
            mark::FETCHING if writes(step, RBX) => self.place = mark::RUNNING,
            _ if step.code() == Code::Neg_rm64 && writes(step, RBX) => self.place = mark::RETURNED,
            _ if writes(step, RDX) => {
                let is_straight = |step: &&Instruction| step.flow_control() == FlowControl::Next;
                let next = code.iter().find(|step| !is_straight(step));
                let moves_on = immediate(step, Code::Add_rm64_imm8, RDX).is_some();
                if step.op0_register() != RDX || moves_on || next.is_some_and(is_call) {
                    self.lose_base();
                } else {
                    *self = state(mark::RUNNING, self.height);
                }
            }
            _ if writes(step, RBP) => {
                let is_copy = step.mnemonic() == Mnemonic::Mov && step.op1_register() == RDX;
                self.has_copy = is_copy && self.place == mark::RUNNING;
                if self.place == mark::KEPT {
                    self.place = mark::SAVED;
                }
            }
            _ => {}
        }
    }

    fn follow_stack(&mut self, step: &Instruction) {
        let grown = match step.mnemonic() {
            Mnemonic::Push => 8,
            Mnemonic::Pop => -8,
            _ if !writes(step, RSP) => 0,
            Mnemonic::Sub => immediate(step, Code::Sub_rm64_imm8, RSP).unwrap_or(0),
            Mnemonic::Add => {
                self.place = mark::OUTSIDE;
                -immediate(step, Code::Add_rm64_imm8, RSP).unwrap_or(0)
            }
            _ => return self.height = C_FRAME_BYTES,
        };
        self.height = self.height.wrapping_add_signed(grown.into());
    }
}

/// The length and mark of each stretch of the code, and where FFI callbacks enter it, if they can.
/// `None` if a call from C does not make the C frame that the step expects.
pub(super) fn marks(code: &[Instruction]) -> Option<(Vec<(u32, u8)>, u64)> {
    let target_of = |address| {
        (code.binary_search_by_key(&address, Instruction::ip).ok()).filter(|_| address != 0)
    };
    let exit = code.iter().position(|step| is_push(step, R13))?;
    let keeps_base = |address| {
        target_of(address).is_some_and(|index| index > exit || code[index].code() == Code::Pop_r64)
    };
    // A call that throws may come just before one of these.
    let called = code.iter().filter(|step| is_call(step));
    let called = BTreeSet::from_iter(called.filter_map(|it| target_of(it.near_branch_target())));
    let (mut places, mut marks, mut callback) = (vec![None; code.len()], vec![0; code.len()], 0);
    for first in 0..code.len() {
        if places[first].is_some() {
            continue;
        }
        let start = entry(&code[first..], first > exit);
        if start == state(mark::CALLBACK, 16) {
            callback = code[first].ip();
        }
        let mut pending = vec![(first, start)];
        while let Some((index, mut state)) = pending.pop() {
            // Where paths meet, the base is in its register only if it is on all of them.
            match (places.get(index), state.place) {
                (Some(None), _) | (Some(Some(mark::RUNNING)), mark::KEPT | mark::SAVED) => {}
                _ => continue,
            }
            places[index] = Some(state.place);
            let (step, ahead) = (&code[index], &code[index..code.len().min(index + MAX_RUN)]);
            marks[index] = state.pass(ahead, keeps_base)?;
            if step.is_jmp_short_or_near() || step.is_jcc_short_or_near() {
                pending.extend(target_of(step.near_branch_target()).map(|index| (index, state)));
            }
            let is_last = matches!(
                step.mnemonic(),
                Mnemonic::Jmp | Mnemonic::Ret | Mnemonic::Int3
            );
            if !is_last && !called.contains(&(index + 1)) {
                pending.push((index + 1, state));
            }
        }
    }
    let lengths = code.iter().map(|step| step.len() as u32);
    Some((stretches(lengths.zip(marks)), callback))
}
