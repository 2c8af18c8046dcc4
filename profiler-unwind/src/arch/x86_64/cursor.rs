//! The registers of one frame, and how a rule turns them into its caller's.

use bytemuck::{Pod, Zeroable};

use super::registers::{RIP, Registers, SIGNAL_REGISTERS_AT, TrapRegisters, place};
use super::rule::{Cfa, Register, Rule, Saved};
use crate::memory::Memory;
use crate::stop::Stop;

/// A frame pointer this far above the stack pointer is taken for some other number.
const MAX_GUESSED_FRAME: u64 = 8 << 20;

/// A callee-saved register. Most frames save one that no later rule asks for, so it is read from
/// the stack only on demand.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Lazy {
    state: u64,
    word: u64,
}

impl Lazy {
    const LOST: u64 = 0;
    const VALUE: u64 = 1;
    const ADDRESS: u64 = 2;

    #[inline(always)]
    fn get(self, memory: &impl Memory) -> Result<u64, Stop> {
        match self.state {
            Self::VALUE => Ok(self.word),
            Self::ADDRESS => read(memory, self.word),
            _ => Err(Stop::LostRegister),
        }
    }

    /// Follows the register into the caller. `rbp` is this frame's, if the CFA was based on it.
    #[inline(always)]
    fn restore(&mut self, saved: Saved, cfa: u64, rbp: u64) {
        let (state, word) = match saved {
            Saved::Unchanged => return,
            Saved::Slot(n) => (Self::ADDRESS, cfa.wrapping_sub(8 * u64::from(n))),
            Saved::AtFramePointer => (Self::ADDRESS, rbp),
            Saved::Lost => (Self::LOST, 0),
        };
        *self = Self { state, word };
    }
}

#[inline(always)]
fn read(memory: &impl Memory, address: u64) -> Result<u64, Stop> {
    memory.read(address).ok_or(Stop::UnreadableStack)
}

/// How a cursor came to its frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Arrival(u64);

impl Arrival {
    const OTHER: Self = Self(0);
    /// By the row of a function that keeps `rbx`, as C does. Go does not, and it makes up calls.
    pub const ROW: Self = Self(1);
    /// By the frame pointer of code that has no row.
    pub const FRAME_POINTER: Self = Self(2);
}

/// What minicoro and its like put where a coroutine's first function would return to.
const POISON: u64 = 0xdead_dead_dead_dead;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Cursor {
    pub(super) pc: u64,
    sp: u64,
    rbp: Lazy,
    rbx: Lazy,
    /// Not zero if the frame was interrupted, not calling: `pc` is exact and `all` is current.
    interrupted: u64,
    arrival: Arrival,
    all: Registers,
}

impl Cursor {
    #[inline(always)]
    pub fn start(&mut self, registers: &TrapRegisters) {
        registers.copy_to(&mut self.all);
        self.enter_interrupted();
    }

    /// Return addresses are not signed, so all their bits count.
    #[inline(always)]
    pub(crate) fn limit_addresses(&mut self, _initial_sp: u64) {}

    /// A return address as it is stored.
    #[inline(always)]
    pub fn unsigned(&self, address: u64) -> u64 {
        address
    }

    #[inline(always)]
    fn enter_interrupted(&mut self) {
        self.pc = self.all[RIP];
        self.sp = self.all[place(Register::RSP.0)];
        self.rbp = Lazy {
            state: Lazy::VALUE,
            word: self.all[place(Register::RBP.0)],
        };
        self.rbx = Lazy {
            state: Lazy::VALUE,
            word: self.all[place(Register::RBX.0)],
        };
        (self.interrupted, self.arrival) = (1, Arrival::OTHER);
    }

    #[inline(always)]
    pub fn arrival(&self) -> Arrival {
        self.arrival
    }

    #[inline(always)]
    pub fn sp(&self) -> u64 {
        self.sp
    }

    #[inline(always)]
    pub fn is_interrupted(&self) -> bool {
        self.interrupted != 0
    }

    /// An address inside the frame's current instruction. A return address is one past the call,
    /// and may belong to the next line or the next function.
    #[inline(always)]
    pub fn code_address(&self) -> u64 {
        self.pc.wrapping_add(self.interrupted & 1).wrapping_sub(1)
    }

    #[inline(always)]
    pub fn register(&self, register: Register, memory: &impl Memory) -> Result<u64, Stop> {
        match register {
            Register::RSP => Ok(self.sp),
            Register::RBP => self.rbp.get(memory),
            Register::RBX => self.rbx.get(memory),
            _ if self.is_interrupted() => Ok(self.all[place(register.0)]),
            // A rule names one of these across a call only where the callee is known to keep it,
            // as in OpenSSL's assembly. r12 to r15 may have been saved and reused.
            Register(0..12) => Ok(self.all[place(register.0)]),
            _ => Err(Stop::LostRegister),
        }
    }

    /// A register of the last interrupted frame. A caller's is the same only if no callee took it.
    #[inline(always)]
    pub fn innermost_register(&self, register: Register) -> u64 {
        self.all[place(register.0)]
    }

    #[inline(always)]
    pub(crate) fn switch_stack(&mut self, sp: u64) {
        self.sp = sp;
    }

    /// Moves to a caller that a runtime has found.
    #[inline(always)]
    pub(crate) fn resume(&mut self, pc: u64, sp: u64, fp: u64) {
        (self.rbp.state, self.rbp.word, self.rbx.state) = (Lazy::VALUE, fp, Lazy::LOST);
        (self.pc, self.sp, self.interrupted, self.arrival) = (pc, sp, 0, Arrival::OTHER);
    }

    /// The caller's stack pointer, for the kinds of rule that compilers give ordinary functions.
    #[inline(always)]
    pub fn frame_end(&self, rule: Rule, memory: &impl Memory) -> Option<u64> {
        match rule.cfa() {
            cfa @ (Cfa::Offset { base, .. } | Cfa::Deref { base, .. }) => self
                .frame_address(cfa, self.register(base, memory).ok()?, memory)
                .ok(),
            _ => None,
        }
    }

    /// Moves to the caller.
    #[inline(always)]
    pub fn unwind(&mut self, mut rule: Rule, memory: &impl Memory) -> Result<(), Stop> {
        let guessed = rule.cfa() == Cfa::NoRow;
        if guessed {
            rule = self.guess(memory).ok_or(Stop::NoFramePointer)?;
        }
        let named = match rule.cfa() {
            Cfa::Root => return Err(Stop::Root),
            Cfa::NoRow | Cfa::Unsupported => return Err(Stop::UnsupportedRule),
            Cfa::Signal => return self.leave_handler(memory),
            Cfa::Plt { .. } => Register::RSP,
            Cfa::Offset { base, .. } | Cfa::Deref { base, .. } => base,
            Cfa::DerefIndexed { index, .. } => index,
            Cfa::ReturnIn { register, .. } => register,
        };
        let value = self.register(named, memory)?;
        let cfa = self.frame_address(rule.cfa(), value, memory)?;
        let pc = match rule.cfa() {
            Cfa::ReturnIn { .. } => value,
            _ if cfa == self.sp => return Err(Stop::NoProgress),
            _ => memory
                .read_stack(cfa.wrapping_sub(8))
                .ok_or(Stop::UnreadableStack)?,
        };
        if pc == 0 || pc == POISON {
            // Coroutine libraries end a stack this way, but after a guess it proves nothing.
            return Err(if guessed {
                Stop::NoFramePointer
            } else {
                Stop::Root
            });
        }
        self.arrival = match (guessed, rule.rbx()) {
            (true, Saved::Lost) => Arrival::FRAME_POINTER,
            (false, Saved::Unchanged | Saved::Slot(_)) => Arrival::ROW,
            _ => Arrival::OTHER,
        };
        let rbp = match (named, self.rbp.state) {
            (Register::RBP, _) => value,
            (_, Lazy::VALUE) => self.rbp.word,
            _ => 0,
        };
        self.rbp.restore(rule.rbp(), cfa, rbp);
        self.rbx.restore(rule.rbx(), cfa, rbp);
        (self.pc, self.sp, self.interrupted) = (pc, cfa, 0);
        Ok(())
    }

    /// Evaluates `cfa`, given the value of the register that it names.
    #[inline(always)]
    fn frame_address(&self, cfa: Cfa, value: u64, memory: &impl Memory) -> Result<u64, Stop> {
        let plus = |base: u64, offset: i32| base.wrapping_add_signed(offset.into());
        let (slot, add) = match cfa {
            Cfa::Offset { offset, .. } => return Ok(plus(value, offset)),
            Cfa::ReturnIn { offset, .. } => return Ok(plus(self.sp, offset)),
            Cfa::Plt { pushed_at } => {
                return Ok(plus(
                    value,
                    if self.pc as u8 % 16 >= pushed_at {
                        16
                    } else {
                        8
                    },
                ));
            }
            Cfa::Deref { offset, add, .. } => (plus(value, offset), add),
            Cfa::DerefIndexed { offset, add, .. } => (
                plus(self.sp, offset).wrapping_add(value.wrapping_mul(8)),
                add,
            ),
            _ => return Err(Stop::UnsupportedRule),
        };
        Ok(read(memory, slot)?.wrapping_add(add.into()))
    }

    #[inline(always)]
    fn leave_handler(&mut self, memory: &impl Memory) -> Result<(), Stop> {
        let at = self.sp.wrapping_add(SIGNAL_REGISTERS_AT);
        if !memory.read_bytes(at, bytemuck::bytes_of_mut(&mut self.all)) {
            return Err(Stop::UnreadableStack);
        }
        self.enter_interrupted();
        Ok(())
    }

    /// The rule for code that has no row but keeps frame pointers.
    ///
    /// On entry and at `ret`, `rbp` is still the caller's, and following it would skip the caller.
    #[inline(always)]
    fn guess(&self, memory: &impl Memory) -> Option<Rule> {
        const fn above_sp(offset: i32) -> Rule {
            Rule::plain(Cfa::Offset {
                base: Register::RSP,
                offset,
            })
        }
        if self.is_interrupted() {
            match memory.read::<[u8; 4]>(self.pc) {
                // push rbp; mov rbp, rsp | endbr64 | ret | ret imm16
                Some([0x55, 0x48, 0x89, 0xe5] | [0x55, 0x48, 0x8b, 0xec])
                | Some([0xf3, 0x0f, 0x1e, 0xfa] | [0xc3 | 0xc2, ..]) => {
                    return Some(const { above_sp(8) });
                }
                // mov rbp, rsp
                Some([0x48, 0x89, 0xe5, _] | [0x48, 0x8b, 0xec, _]) => {
                    return Some(const { above_sp(16) });
                }
                _ => {}
            }
            // HotSpot probes the stack before its prologue, and polls after its epilogue.
            // mov [rsp - N], eax; push rbp | cmp rsp, [r15 + N]; ja | ja; ret
            if let Some(
                [0x89, 0x84, 0x24, _, _, _, 0xff, 0x55]
                | [0x49, 0x3b, 0xa7, _, _, 0, 0, 0x0f]
                | [0x49, 0x3b, 0x67, _, 0x0f, 0x87, _, _]
                | [0x0f, 0x87, _, _, _, _, 0xc3, _],
            ) = memory.read::<[u8; 8]>(self.pc)
            {
                return Some(const { above_sp(8) });
            }
        }
        if let Some(offset) = super::calls::height_at_exit(self.pc, self.is_interrupted(), memory) {
            return Some(Rule::plain(Cfa::Offset {
                base: Register::RSP,
                offset,
            }));
        }
        let rbp = self.rbp.get(memory).ok()?;
        (rbp % 8 == 0 && rbp.wrapping_sub(self.sp) < MAX_GUESSED_FRAME)
            .then_some(Rule::FRAME_POINTER)
    }
}
