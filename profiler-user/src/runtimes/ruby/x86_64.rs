//! What a stripped Ruby says only through its machine code. Addresses are those of link time.

use std::ops::Range;

use iced_x86::{Code, Decoder, FlowControl, Instruction, Mnemonic, OpKind, Register};

/// The relocation that starts the GOT's pair for a thread-local.
pub(super) const MODULE_SLOT: u32 = object::elf::R_X86_64_DTPMOD64;

const MAX_FUNCTION_BYTES: usize = 1 << 18;
/// More than one function has of callees, or than the VM has of functions that call C methods.
const MAX_CANDIDATES: usize = 64;
/// The interpreter has about 200 instructions, and each ends in a jump to the next.
const MIN_DISPATCHES: usize = 50;
/// The flags of a C method's frame, without and with keywords.
const C_FRAME_FLAGS: [u32; 2] = [0x5555_0083, 0x5555_0483];
/// `rb_method_cfunc_t.invoker`, counted from the method's definition.
const INVOKER_AT: u64 = 16;
/// `mov [rdi], rsp; mov rsp, [rsi]`
const SWITCH: [u8; 6] = [0x48, 0x89, 0x27, 0x48, 0x8b, 0x26];
/// `coroutine_transfer` reaches no further than this from those, either way.
const SWITCH_REACH: u64 = 40;

/// A binary's code.
pub(super) struct Text {
    pub start: u64,
    pub bytes: Vec<u8>,
    /// Those that have unwind information, in ascending order.
    pub functions: Vec<Range<u64>>,
}

fn is_shift(step: &Instruction, mnemonic: Mnemonic, bits: u64) -> bool {
    step.mnemonic() == mnemonic && step.try_immediate(1).ok() == Some(bits)
}

fn loaded_variable(step: &Instruction) -> Option<u64> {
    (step.code() == Code::Mov_r64_rm64 && step.is_ip_rel_memory_operand())
        .then(|| step.ip_rel_memory_address())
}

impl Text {
    fn decode(&self, function: &Range<u64>) -> Vec<Instruction> {
        let [from, to] = [function.start, function.end].map(|at| at.wrapping_sub(self.start));
        let bytes = self.bytes.get(from as usize..to as usize);
        let bytes = bytes.filter(|bytes| bytes.len() <= MAX_FUNCTION_BYTES);
        Vec::from_iter(Decoder::with_ip(
            64,
            bytes.unwrap_or_default(),
            function.start,
            0,
        ))
    }

    fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let after = self.functions.partition_point(|it| it.start <= address);
        let function = self.functions.get(after.checked_sub(1)?)?;
        function.contains(&address).then(|| function.clone())
    }

    fn places_of<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = u64> {
        let found = memchr::memmem::find_iter(&self.bytes, bytes).take(MAX_CANDIDATES);
        found.map(|at| self.start.wrapping_add(at as u64))
    }

    /// The functions that one calls or jumps to directly.
    fn callees(
        &self,
        function: &Range<u64>,
        flow: FlowControl,
    ) -> impl Iterator<Item = Range<u64>> {
        let steps = self.decode(function).into_iter();
        (steps.filter(move |step| step.flow_control() == flow))
            .filter_map(|step| {
                let target = step.near_branch_target();
                self.function_at(target).filter(|it| it.start == target)
            })
            .take(MAX_CANDIDATES)
    }

    /// `vm_exec_core`, if this is `vm_exec`.
    pub fn interpreter(&self, entry: &Range<u64>) -> Option<Range<u64>> {
        let dispatches = |step: &&Instruction| step.flow_control() == FlowControl::IndirectBranch;
        (self.callees(entry, FlowControl::Call))
            .find(|callee| self.decode(callee).iter().filter(dispatches).count() >= MIN_DISPATCHES)
    }

    /// `vm_exec`, in which `rb_iseq_eval` ends.
    pub fn entry(&self, iseq_eval: &Range<u64>) -> Option<Range<u64>> {
        (self.callees(iseq_eval, FlowControl::UnconditionalBranch))
            .chain(self.callees(iseq_eval, FlowControl::Call))
            .find(|callee| self.interpreter(callee).is_some())
    }

    /// The instructions that call a C method, in the functions that make a frame for one.
    pub fn method_calls(&self) -> Vec<Range<u64>> {
        let flags = C_FRAME_FLAGS.map(u32::to_le_bytes);
        let places = flags.iter().flat_map(|flags| self.places_of(flags));
        let mut makers = Vec::from_iter(places.filter_map(|at| self.function_at(at)));
        makers.sort_by_key(|function| function.start);
        makers.dedup();
        let is_call = |step: &Instruction| {
            (step.code(), step.op0_kind()) == (Code::Call_rm64, OpKind::Memory)
                && step.memory_displacement64() == INVOKER_AT
                && step.memory_base() != Register::RSP
        };
        let steps = makers.iter().flat_map(|function| self.decode(function));
        let calls = steps.filter(is_call).take(MAX_CANDIDATES);
        calls.map(|step| step.ip()..step.next_ip()).collect()
    }

    /// `coroutine_transfer`, which is written in assembly, unless it has unwind information.
    pub fn switch(&self) -> Option<Range<u64>> {
        let at = (self.places_of(&SWITCH)).find(|&at| self.function_at(at).is_none())?;
        let after = self.functions.partition_point(|it| it.start <= at);
        let low = self.functions[..after].last().map_or(0, |it| it.end);
        let high = self.functions.get(after).map_or(u64::MAX, |it| it.start);
        Some(at.saturating_sub(SWITCH_REACH).max(low)..at.saturating_add(SWITCH_REACH).min(high))
    }

    /// The GOT's pair for the first thread-local that a function uses, in the general dynamic model.
    pub fn thread_local(&self, function: &Range<u64>) -> Option<u64> {
        let is_argument = |step: &Instruction| {
            (step.code(), step.op0_register()) == (Code::Lea_r64_m, Register::RDI)
        };
        let step = self.decode(function).into_iter().find(is_argument)?;
        // That model pads the instruction with a prefix.
        (step.is_ip_rel_memory_operand() && step.len() == 8).then(|| step.ip_rel_memory_address())
    }

    /// The variable that `rb_id2str` loads before it divides a serial number into chunks of 512.
    pub fn symbols(&self, id2str: &Range<u64>) -> Option<u64> {
        let jumps = self.callees(id2str, FlowControl::UnconditionalBranch);
        let mut functions = std::iter::once(id2str.clone()).chain(jumps);
        functions.find_map(|function| {
            let code = self.decode(&function);
            let shift = code.iter().position(|it| is_shift(it, Mnemonic::Shr, 9))?;
            let near = &code[shift.saturating_sub(3)..];
            near.iter().take(6).find_map(loaded_variable)
        })
    }

    /// The first variable that a function passes as a second argument.
    pub fn second_argument(&self, function: &Range<u64>) -> Option<u64> {
        (self.decode(function).iter())
            .filter(|step| step.op0_register() == Register::RSI)
            .find_map(loaded_variable)
    }

    /// The offset of `rb_vm_t.shape_list`, from `rb_shape_get_shape_by_id`, if shapes take 32 bytes.
    pub fn shapes(&self, by_id: &Range<u64>) -> Option<u64> {
        let code = self.decode(by_id);
        code.iter().find(|it| is_shift(it, Mnemonic::Shl, 5))?;
        let is_add =
            |it: &&Instruction| (it.code(), it.op1_kind()) == (Code::Add_r64_rm64, OpKind::Memory);
        code.iter()
            .find(is_add)
            .map(Instruction::memory_displacement64)
    }

    /// Whether a function loads a member at this offset.
    pub fn loads_member(&self, function: &Range<u64>, offset: u64) -> bool {
        self.decode(function).iter().any(|step| {
            (step.code(), step.op1_kind()) == (Code::Mov_r64_rm64, OpKind::Memory)
                && step.memory_displacement64() == offset
        })
    }
}

/// Runs every search over the same bytes, as functions of 256 bytes with gaps between.
pub(super) fn fuzz(bytes: &[u8]) {
    let starts = (0..bytes.len() as u64).step_by(300);
    let text = Text {
        start: 0,
        bytes: bytes.to_vec(),
        functions: (starts.map(|start| start..(start + 256).min(bytes.len() as u64))).collect(),
    };
    text.method_calls();
    text.switch();
    for function in text.functions.iter().take(4) {
        text.entry(function);
        text.thread_local(function);
        text.symbols(function);
        text.second_argument(function);
        text.shapes(function);
        text.loads_member(function, 128);
    }
}
