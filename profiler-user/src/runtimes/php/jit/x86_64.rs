//! Clues in the JIT's code for x86-64.

use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic, OpKind, Register};
use profiler_unwind::memory::Memory;

use super::{Arithmetic, Clue, Surroundings};

/// How many bytes are decoded on each side of an instruction.
pub(super) const REACH: u64 = 4096;
/// How much of the way to an instruction, and of the way from it, is looked at.
const MAX_INSTRUCTIONS: usize = 160;
const MAX_CLUES: usize = 16;
/// In instructions, on each side.
const GUARD_REACH: usize = 48;
/// Of each trace and each function.
const ALIGNMENT: u64 = 16;

/// The running `zend_execute_data`, and that of a call which is being prepared.
const FRAME: Register = Register::R14;
const CALL: Register = Register::R15;
/// Members of those.
const RETURN_VALUE_AT: u64 = 16;
const FUNCTION_AT: u64 = 24;
const THIS_AT: u64 = 32;
const CALLER_AT: u64 = 48;
const VARIABLES_AT: u64 = 80;
const VARIABLE_BYTES: u64 = 16;

/// `address` is the start of an interrupted instruction, or the last byte of a call.
pub(super) fn surroundings(address: u64, memory: &impl Memory) -> Option<Surroundings> {
    let code = Code::around(address, memory)?;
    let here = code.0.partition_point(|step| step.next_ip() <= address);
    let own = code.0.get(here)?;
    let is_calling = is_call(own) && own.next_ip() - 1 == address;
    (is_calling || own.ip() == address).then_some(())?;

    let (mut before, mut has_stored) = (Vec::new(), false);
    let earlier = std::iter::successors(code.previous(here), |&index| code.previous(index));
    for step in earlier.take(MAX_INSTRUCTIONS).map(|index| &code.0[index]) {
        // A return makes the caller's frame the current one, frees the callee's variables, and only
        // then takes the caller's frame into the register.
        let has_returned = match changes_frame(step) {
            true => before.is_empty() && clues(own, memory).is_empty(),
            false => has_stored,
        };
        if loads_caller(step) && has_returned {
            return Some(Surroundings::Returning);
        } else if changes_frame(step) {
            break;
        }
        has_stored |= step.op0_kind() == OpKind::Memory;
        if before.len() < MAX_CLUES {
            before.extend(clues(step, memory).into_iter().rev());
        }
    }
    (!changes_frame(own)).then_some(())?;
    before.reverse();
    before.extend(clues(own, memory));

    let later = std::iter::successors(code.next(here), |&index| code.next(index));
    let after = (later.take(MAX_INSTRUCTIONS).map(|index| &code.0[index]))
        .take_while(|step| !changes_frame(step) && !loads_caller(step))
        .flat_map(|step| clues(step, memory));
    Some(Surroundings::Clues {
        before,
        after: after.take(MAX_CLUES).collect(),
        is_calling,
        is_trace: code.0[here.saturating_sub(GUARD_REACH)..]
            .iter()
            .take(2 * GUARD_REACH)
            .any(|step| is_guard(step, memory)),
    })
}

/// Each exit is `push NUMBER` and a jump.
fn is_guard(step: &Instruction, memory: &impl Memory) -> bool {
    step.is_jcc_near()
        && matches!(
            memory.read::<[u8; 3]>(step.near_branch_target()),
            Some([0x6a, _, 0xeb])
        )
}

/// In ascending order.
struct Code(Vec<Instruction>);

impl Code {
    /// Decoding starts at an arbitrary byte, and falls into step within a few instructions.
    fn around(address: u64, memory: &impl Memory) -> Option<Self> {
        let start = address.checked_sub(REACH)?;
        address.checked_add(2 * REACH)?;
        let mut bytes = vec![0; 2 * REACH as usize];
        memory.read_bytes(start, &mut bytes).then_some(())?;
        let (mut decoder, mut all) = (Decoder::with_ip(64, &bytes, start, 0), Vec::new());
        while let Some(&first) = bytes.get(decoder.position()) {
            if first != 0 {
                all.push(decoder.decode());
                continue;
            }
            // No instruction that the JIT makes starts so: this is padding, or a constant.
            let next = (decoder.ip() + 1).next_multiple_of(ALIGNMENT);
            decoder.set_ip(next);
            if decoder.set_position((next - start) as usize).is_err() {
                break;
            }
        }
        Some(Self(all))
    }

    fn at(&self, address: u64) -> Option<usize> {
        self.0.binary_search_by_key(&address, Instruction::ip).ok()
    }

    /// One of the instructions that may have run just before.
    fn previous(&self, index: usize) -> Option<usize> {
        let (address, below) = (self.0[index].ip(), &self.0[..index]);
        let above = below.iter().rposition(|it| it.mnemonic() != Mnemonic::Nop);
        let is_adjacent = below.last().is_some_and(|it| it.next_ip() == address);
        let jump =
            || (self.0.iter()).position(|it| !is_call(it) && it.near_branch_target() == address);
        (above.filter(|&above| is_adjacent && goes_on(&self.0[above]))).or_else(jump)
    }

    /// The likelier of those that may run next. A guard is not taken, nor is a loop's exit.
    fn next(&self, index: usize) -> Option<usize> {
        let step = &self.0[index];
        let following = self.at(step.next_ip()).filter(|_| goes_on(step));
        let target = self.at(step.near_branch_target()).filter(|&target| {
            // A trace's exits start with a `push` of their number.
            !is_call(step) && self.0[target].mnemonic() != Mnemonic::Push
        });
        (following.filter(|&next| goes_on(&self.0[next])))
            .or(target)
            .or(following)
    }
}

fn is_call(step: &Instruction) -> bool {
    step.mnemonic() == Mnemonic::Call
}

fn goes_on(step: &Instruction) -> bool {
    let flow = step.flow_control();
    is_call(step) || matches!(flow, FlowControl::Next | FlowControl::ConditionalBranch)
}

/// The offset of the operand in memory, if it is one from this register alone.
fn member(step: &Instruction, base: Register) -> Option<u64> {
    ((step.memory_base(), step.memory_index()) == (base, Register::None))
        .then(|| step.memory_displacement64())
}

fn changes_frame(step: &Instruction) -> bool {
    step.mnemonic() == Mnemonic::Mov && step.op0_register() == FRAME
}

fn loads_caller(step: &Instruction) -> bool {
    (step.mnemonic(), step.op1_kind()) == (Mnemonic::Mov, OpKind::Memory)
        && member(step, FRAME) == Some(CALLER_AT)
}

fn clues(step: &Instruction, memory: &impl Memory) -> Vec<Clue> {
    let value = value(step, memory).map(Clue::Names);
    [place(step), value, arithmetic(step)]
        .into_iter()
        .flatten()
        .collect()
}

fn place(step: &Instruction) -> Option<Clue> {
    let is_store = step.op0_kind() == OpKind::Memory
        && !matches!(step.mnemonic(), Mnemonic::Cmp | Mnemonic::Test);
    let slot = |offset: u64| offset - offset % VARIABLE_BYTES;
    match (member(step, FRAME), member(step, CALL)) {
        (Some(offset @ VARIABLES_AT..), _) if is_store => Some(Clue::Writes(slot(offset))),
        (Some(offset @ VARIABLES_AT..), _) => Some(Clue::Reads(slot(offset))),
        (Some(THIS_AT), _) => Some(Clue::UsesThis),
        (Some(RETURN_VALUE_AT), _) => Some(Clue::Returns),
        (_, Some(FUNCTION_AT)) if is_store => Some(Clue::PreparesCall),
        (_, Some(VARIABLES_AT..)) if is_store => Some(Clue::PassesArgument),
        _ => None,
    }
}

/// Types and counts of references are narrower than a value, and shifts mostly scale an index.
fn value(step: &Instruction, memory: &impl Memory) -> Option<u64> {
    let (mnemonic, to) = (step.mnemonic(), step.op0_register());
    if step.is_ip_rel_memory_operand() {
        let address = step.ip_rel_memory_address();
        return match mnemonic {
            Mnemonic::Lea => Some(address),
            _ => to.is_xmm().then(|| memory.read(address))?,
        };
    }
    let is_value = match (mnemonic, to) {
        (Mnemonic::Shl | Mnemonic::Shr, _) | (_, Register::RSP) => false,
        (Mnemonic::Lea, _) => return (step.memory_displacement64() == 1).then_some(1),
        (Mnemonic::Mov, _) if to.is_gpr32() || to.is_gpr64() => true,
        (_, Register::None) => {
            step.memory_size().size() == size_of::<u64>()
                && (step.memory_base() == FRAME || step.memory_base() == CALL)
        }
        _ => to.is_gpr64() && to != CALL,
    };
    let last = step.op_count().checked_sub(1).filter(|_| is_value)?;
    step.try_immediate(last).ok()
}

/// Sums of integers are left out: most are of addresses.
fn arithmetic(step: &Instruction) -> Option<Clue> {
    Some(Clue::Computes(match step.mnemonic() {
        Mnemonic::Jo => return Some(Clue::ChecksOverflow),
        Mnemonic::Addsd | Mnemonic::Vaddsd => Arithmetic::Sum,
        Mnemonic::Subsd | Mnemonic::Vsubsd => Arithmetic::Difference,
        Mnemonic::Mulsd | Mnemonic::Vmulsd | Mnemonic::Imul => Arithmetic::Product,
        Mnemonic::Divsd | Mnemonic::Vdivsd => Arithmetic::Quotient,
        Mnemonic::Idiv => Arithmetic::Remainder,
        Mnemonic::Ucomisd | Mnemonic::Vucomisd => Arithmetic::Comparison,
        _ => return None,
    }))
}
