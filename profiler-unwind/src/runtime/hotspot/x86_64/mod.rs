//! HotSpot's registers and instruction sequences on x86-64. Code is compared in little-endian words.

mod compiled;
mod interpreted;
mod stubs;

use crate::arch::{Cursor, Register, ends_in_call};
use crate::memory::Memory;

pub(super) const STACK_ALIGNMENT: u64 = 16;

const RAX: Register = Register(0);
const RDI: Register = Register(5);
const R11: Register = Register(11);
const R13: Register = Register(13);
/// No method's arguments and locals take more.
const MAX_LOCALS_BYTES: u64 = 512 << 10;

/// All registers, the widest vectors included.
const MAX_SAVED_BYTES: u64 = 8 << 10;

/// An interpreted frame, in bytes below its frame pointer.
pub(super) mod interpreter {
    use super::{R13, Register};
    use crate::runtime::hotspot::Layout;

    pub const SENDER_SP: u64 = 8;
    /// Zero unless it has called Java code.
    pub const LAST_SP: u64 = 16;
    pub const METHOD: u64 = 24;
    /// While a method runs, and on its way in.
    pub const BYTECODE: Register = R13;
    pub const SENDER: Register = R13;

    #[inline(always)]
    pub fn locals(layout: &Layout) -> u64 {
        48 + 8 * u64::from(layout.has_mirror)
    }

    #[inline(always)]
    pub fn bytecode(layout: &Layout) -> u64 {
        locals(layout) + 8
    }

    #[inline(always)]
    pub fn frame_bytes(layout: &Layout) -> u64 {
        locals(layout) + 16
    }
}

#[inline(always)]
fn code(address: u64, memory: &impl Memory) -> u64 {
    memory.read(address).unwrap_or(0)
}

/// How far a compiled method's prologue has come. It has one of two forms:
///
/// ```text
/// mov [rsp - N], eax; push rbp; (mov rbp, rsp;) sub rsp, N
/// sub rsp, N; mov [rsp + N - 8], rbp
/// ```
pub(super) enum Building {
    Unknown,
    NotBegun,
    Pushed,
    RoomMade,
    Done,
}

/// What the byte at `address` says, which is the next instruction's first if `is_next`.
#[inline(always)]
pub(super) fn building(address: u64, is_next: bool, memory: &impl Memory) -> Building {
    let both = code(address.wrapping_sub(4), memory);
    let (before, next) = (both as u32, (both >> 32) as u32);
    let makes_room = next & 0xff_fdff == 0xec_8148;
    let has_pushed = (before >> 24 == 0x55) | (before == 0xec8b_4855);
    if !is_next {
        if makes_room {
            Building::NotBegun
        } else {
            Building::Unknown
        }
    } else if makes_room & has_pushed | (next & 0xff_ffff == 0xec_8b48) & (before >> 24 == 0x55) {
        Building::Pushed
    } else if makes_room {
        Building::NotBegun
    } else if matches!(next, 0x246c_8948 | 0x24ac_8948) {
        Building::RoomMade
    } else {
        Building::Unknown
    }
}

/// Whether the instruction before `pc` comes after a frame has been removed.
#[inline(always)]
pub(super) fn has_left_frame(pc: u64, memory: &impl Memory) -> bool {
    let before = code(pc.wrapping_sub(8), memory);
    // add rsp, N; pop rbp | cmp rsp, [r15 + N]
    (before >> 24 & 0xff_00ff_ffff == 0x5d_00c4_8348)
        | (before & 0xffff_ff00_00ff_ffff == 0x5d00_0000_00c4_8148)
        | (before >> 8 & 0xff_ff00_00ff_ffff == 0xa7_3b49)
}

/// What an instruction in a compiled method does to the stack.
pub(super) enum Instruction {
    Passes {
        length: u8,
        popped: u32,
    },
    /// The frame is gone, but for the caller's frame pointer if that `is_saved`.
    Leaves {
        is_saved: bool,
    },
    /// It may not be the first that does.
    Pushes,
    Other,
}

/// The length of an operand that is the stack pointer plus a number, from its ModRM byte on.
#[inline(always)]
fn stack_operand(bytes: u64) -> Option<u8> {
    match bytes & 0xffc7 {
        0x2404 => Some(2),
        0x2444 => Some(3),
        0x2484 => Some(6),
        _ => None,
    }
}

/// Knows epilogues with their safepoint polls, and how registers are restored after a call.
#[inline(always)]
pub(super) fn instruction(address: u64, memory: &impl Memory) -> Instruction {
    let bytes = code(address, memory);
    let passes = |length, popped| Instruction::Passes { length, popped };
    let on_stack = |skipped: u8, popped| match stack_operand(bytes >> (8 * skipped)) {
        Some(length) => passes(skipped + length, popped),
        None => Instruction::Other,
    };
    match (bytes as u32).to_le_bytes() {
        [0x5d, ..] => Instruction::Leaves { is_saved: true },
        // ret | cmp rsp, [r15 + N]
        [0xc3, ..] | [0x49, 0x3b, 0xa7 | 0x67, _] => Instruction::Leaves { is_saved: false },
        // add rsp, N
        [0x48, 0x83, 0xc4, small @ ..0x80] => passes(4, small.into()),
        [0x48, 0x81, 0xc4, _] => passes(7, (bytes >> 24) as u32),
        // pop
        [0x58..=0x5f, ..] => passes(1, 8),
        [0x41, 0x58..=0x5f, ..] => passes(2, 8),
        [0x8f, ..] => on_stack(1, 8),
        [0x50..=0x57, ..] | [0x41, 0x50..=0x57, ..] => Instruction::Pushes,
        // A call whose arguments are popped.
        [0xe8, ..] if (bytes >> 40 & 0xf8 == 0x58) | (bytes >> 40 & 0xf8ff == 0x5841) => {
            passes(5, 0)
        }
        // cmp esi, 0 | test esi, esi: C1's `arraycopy` checks a subtype with four words pushed, and
        // looks at the answer before it pops the last two.
        [0x83, 0xfe, 0x00, _] => passes(3, 0),
        [0x85, 0xf6, ..] => passes(2, 0),
        // A conditional jump | test [rip + N], eax
        [0x0f, 0x80..=0x8f, ..] | [0x85, 0x05, ..] => passes(6, 0),
        // vzeroupper | test [r10], eax | mov between registers
        [0xc5, 0xf8, 0x77, _]
        | [0x41, 0x85, 0x02, _]
        | [0x48..=0x4d, 0x8b, 0xc0..=0xdf | 0xf0.., _] => passes(3, 0),
        // mov r10, the page that is polled
        [0x4d, 0x8b, 0x57, _] => passes(4, 0),
        [0x4d, 0x8b, 0x97, _] => passes(7, 0),
        [0x49, 0xba, ..] => passes(10, 0),
        // cmp [r15 + N], 0: the wrapper of a native method looks for an exception last.
        [0x49, 0x83, 0x7f, _] => passes(5, 0),
        [0x49, 0x81, 0x7f, _] => passes(8, 0),
        // A load from the stack, into a general register or a vector register.
        [0x48 | 0x4c, 0x8b, ..] => on_stack(2, 0),
        [0xc5, _, 0x10 | 0x6f, _] => on_stack(3, 0),
        _ => Instruction::Other,
    }
}

/// The return address and the caller's stack pointer, on an interpreted method's way in or out:
///
/// ```text
/// pop rax; push the locals; push rax; push rbp         with the caller's rsp in r13
/// leave; pop r13; mov rsp, rbx; jmp r13                or rdi and r11, for a native method
/// ```
#[inline(always)]
pub(super) fn caller_of_interpreter(
    cursor: &Cursor,
    fp: u64,
    is_code: impl Fn(u64) -> bool,
    memory: &impl Memory,
) -> Option<(u64, u64)> {
    let register = |register| cursor.innermost_register(register);
    let (sp, top) = (cursor.sp(), memory.read_stack(cursor.sp())?);
    let sender = register(interpreter::SENDER);
    Some(
        match (code(cursor.code_address(), memory) as u32).to_le_bytes() {
            // Between these, newer releases clear a flag of the thread's, and its mark for yielding.
            [0x41, 0xc6, 0x87, _]
                if is_code(top) && code(cursor.code_address() + 8, memory) as u16 == 0x5d41 =>
            {
                (top, register(Register::RBX))
            }
            [0x49, 0x3b, 0xa7, _] | [0x72, 0x0b, 0x49, 0xc7] | [0x49, 0xc7, 0x87, _]
                if is_code(sender) =>
            {
                (sender, sp)
            }
            [0x41, 0x5d, 0x48, 0x8b] => (top, register(Register::RBX)),
            [0x48, 0x8b, 0xe3, 0x41 | 0x49] => (register(R13), register(Register::RBX)),
            [0x41, 0xff, 0xe5, _] | [0x41, 0x55, 0xc3, _] => (register(R13), sp),
            [0x5f, 0x49, 0x8b, 0xe3] => (top, register(R11)),
            [0x49, 0x8b, 0xe3, 0xff | 0x57] => (register(RDI), register(R11)),
            [0xff, 0xe7, ..] | [0x57, 0xc3, ..] => (register(RDI), sp),
            [0xc3, ..] => (top, sp.wrapping_add(8)),
            _ if sender.wrapping_sub(sp) >= MAX_LOCALS_BYTES => return None,
            [0x48, 0x8b, 0xec, _] if top == fp => (memory.read_stack(sp.wrapping_add(8))?, sender),
            _ if is_code(top) => (top, sender),
            _ => (register(RAX), sender),
        },
    )
}

/// The same in an adapter, which takes the return address into `rax` while it makes room for
/// arguments. One that compiled code has called keeps the caller's `rsp` in `r13` from then on.
#[inline(always)]
pub(super) fn caller_of_adapter(
    cursor: &Cursor,
    is_code: impl Fn(u64) -> bool,
    memory: &impl Memory,
) -> Option<(u64, u64)> {
    let (taken, sender) = (
        cursor.innermost_register(RAX),
        cursor.innermost_register(R13),
    );
    // While it has the VM mend the call, `r13` points to the return address.
    if (sender % STACK_ALIGNMENT == 8) & (sender.wrapping_sub(cursor.sp()) < MAX_SAVED_BYTES) {
        let kept = code(sender, memory);
        if is_code(kept) {
            return Some((kept, sender.wrapping_add(8)));
        }
    }
    let (sp, top) = (cursor.sp(), memory.read_stack(cursor.sp())?);
    let next = code(cursor.code_address(), memory);
    let moves_argument = stack_operand(next >> 8).is_some()
        | stack_operand(next >> 16).is_some()
        | stack_operand(next >> 24).is_some();
    Some(match (next as u32).to_le_bytes() {
        // mov r13, rsp; and not mov rax, [rsp]
        [0x4c, 0x8b, 0xec, _] if (next >> 24) as u32 != 0x2404_8b48 => (taken, sp),
        // sub rsp, N | and rsp, -16 | mov [rsp], rax | push rax
        [0x48, 0x81 | 0x83, 0xec | 0xe4, _] | [0x48, 0x89, 0x04, 0x24] | [0x50, ..] => {
            (taken, sender)
        }
        // mov r13, rsp | lea r13, [rsp + 8] | mov rax, [rsp] | pop rax
        [0x4c, 0x8b, 0xec, _]
        | [0x4c, 0x8d, 0x6c, 0x24]
        | [0x48, 0x8b, 0x04, 0x24]
        | [0x58, ..] => (top, sp.wrapping_add(8)),
        // mov rcx, [rbx + N] | jmp rcx
        [0x48, 0x8b, 0x4b, _] | [0xff, 0xe1, ..] => (top, sender),
        _ if moves_argument => (top, sender),
        _ => (top, sp.wrapping_add(8)),
    })
}

/// Where an adapter's return address lies while the VM mends the call. All registers have been
/// saved, `r13` third, and `fxrstor [rsp]; add rsp, N` follows, perhaps after `vzeroupper`.
#[inline(always)]
pub(super) fn slot_while_mending(pc: u64, sp: u64, memory: &impl Memory) -> Option<u64> {
    let pc = pc.wrapping_add(3 * u64::from(code(pc, memory) & 0xff_ffff == 0x77_f8c5));
    (code(pc, memory) == 0xc481_4824_0cae_0f48).then_some(())?;
    let general = sp.wrapping_add(memory.read::<u32>(pc.wrapping_add(8))?.into());
    let slot: u64 = memory.read(general.wrapping_add(16))?;
    ((slot % STACK_ALIGNMENT == 8) & (slot.wrapping_sub(sp) < MAX_SAVED_BYTES)).then_some(slot)
}

/// The target of the call that ends at `address`: `call rel32`, or `mov r10, N; call r10`.
#[inline(always)]
pub(super) fn callee(address: u64, memory: &impl Memory) -> Option<u64> {
    let before: u64 = memory.read(address.wrapping_sub(8))?;
    if before >> 40 == 0xd2_ff41 {
        return memory.read(address.wrapping_sub(11));
    }
    ((before >> 24) as u8 == 0xe8).then(|| address.wrapping_add_signed(before as i64 >> 32))
}

#[inline(always)]
pub(super) fn follows_call(address: u64, memory: &impl Memory) -> bool {
    ends_in_call(code(address.wrapping_sub(8), memory))
}

/// Whether a stub starts with `push rbp`.
#[inline(always)]
pub(super) fn saves_frame_pointer(entry: u64, memory: &impl Memory) -> bool {
    memory.read::<u8>(entry) == Some(0x55)
}

/// Whether a stub that keeps the frame pointer is at `push rbp`, `mov rbp, rsp` or `ret`.
#[inline(always)]
pub(super) fn is_frameless(pc: u64, memory: &impl Memory) -> bool {
    matches!(
        (code(pc, memory) as u32).to_le_bytes(),
        [0x55 | 0xc3, ..] | [0x48, 0x8b, 0xec, _]
    )
}

/// What a call from code with no frame has added to align the stack: `add rsp, 8` follows it.
#[inline(always)]
pub(super) fn padding(pc: u64, memory: &impl Memory) -> u64 {
    8 * u64::from(code(pc, memory) as u32 == 0x08c4_8348)
}

/// The barrier starts by going back to its continuation's entry: `mov rsp, [r15 + N]`.
#[inline(always)]
pub(super) fn is_return_barrier(pc: u64, memory: &impl Memory) -> bool {
    code(pc, memory) & 0xff_ffff == 0xa7_8b49
}
