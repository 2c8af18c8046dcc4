//! The registers of one frame, and how a rule turns them into its caller's.

use bytemuck::{Pod, Zeroable};

use super::USER_ADDRESS_BITS;
use super::calls::{self, Edge};
use super::registers::{PC, Registers, SIGNAL_REGISTERS_AT, TrapRegisters};
use super::rule::{Cfa, Followed, Kept, Register, Return, Rule, Saved};
use crate::memory::Memory;
use crate::opaque;
use crate::stop::Stop;

/// A frame pointer this far above the stack pointer is taken for some other number.
const MAX_GUESSED_FRAME: u64 = 8 << 20;
/// The fewest bits that a kernel gives to user addresses.
const MIN_ADDRESS_BITS: u32 = 36;
/// What minicoro and its like put where a coroutine's first function would return to.
const POISON: u64 = 0xdead_dead_dead_dead;
/// `g.stack.hi`
const STACK_END_IN_GOROUTINE: u64 = 8;

/// The states of the frame pointer. Few rules ask for it, so it is read only on demand.
mod fp {
    pub const LOST: u64 = 0;
    pub const VALUE: u64 = 1;
    pub const ADDRESS: u64 = 2;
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
    /// By a row that gives the whole frame.
    pub const ROW: Self = Self(1);
    /// By the frame pointer of code that has no row.
    pub const FRAME_POINTER: Self = Self(2);
    /// By a frame pointer that a row or a runtime vouches for.
    const RECORD: Self = Self(3);
}

/// The last frame that may have changed a [`Followed`] register. Few walks ask where that has put it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Keeper {
    /// Zero if there is none.
    cfa: u64,
    rule: Rule,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Cursor {
    pub(super) pc: u64,
    /// After a [`Cfa::Record`], the true one may be higher.
    sp: u64,
    /// One of [`fp`].
    fp_state: u64,
    fp: u64,
    /// Not zero if the frame was interrupted, not calling: `pc` is exact and `all` is current.
    interrupted: u64,
    arrival: Arrival,
    /// The bits of a return address that are no signature.
    address_mask: u64,
    keepers: [Keeper; 2],
    all: Registers,
}

impl Cursor {
    #[inline(always)]
    pub fn start(&mut self, registers: &TrapRegisters) {
        registers.copy_to(&mut self.all);
        self.address_mask = (1 << USER_ADDRESS_BITS) - 1;
        self.enter_interrupted();
    }

    /// A process's first stack lies at the top of its address space, and the processor signs a
    /// return address in the bits above that.
    #[inline(always)]
    pub(crate) fn limit_addresses(&mut self, initial_sp: u64) {
        let mut mask = initial_sp;
        for shift in [1, 2, 4, 8, 16] {
            mask |= mask >> shift;
        }
        if mask >> (MIN_ADDRESS_BITS - 1) != 0 {
            self.address_mask = mask | ((1 << MIN_ADDRESS_BITS) - 1);
        }
    }

    /// A return address without its signature.
    #[inline(always)]
    pub fn unsigned(&self, address: u64) -> u64 {
        address & self.address_mask
    }

    /// The link register of the last interrupted frame, without its signature.
    #[inline(always)]
    pub fn link(&self) -> u64 {
        self.unsigned(self.innermost_register(Register::LINK))
    }

    #[inline(always)]
    fn enter_interrupted(&mut self) {
        (self.pc, self.sp) = (self.all[PC], self.innermost_register(Register::SP));
        (self.fp_state, self.fp) = (fp::VALUE, self.innermost_register(Register::FP));
        (self.interrupted, self.arrival) = (1, Arrival::OTHER);
        (self.keepers[0].cfa, self.keepers[1].cfa) = (0, 0);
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
            Register::SP => Ok(self.sp),
            Register::FP => self.frame_pointer(memory),
            _ if self.is_interrupted() => Ok(self.innermost_register(register)),
            _ => Err(Stop::LostRegister),
        }
    }

    #[inline(always)]
    pub fn followed(&self, register: Followed, memory: &impl Memory) -> Result<u64, Stop> {
        let Keeper { cfa, rule } = self.keepers[register as usize];
        match rule.kept(register) {
            _ if cfa == 0 => Ok(self.innermost_register(register.register())),
            Kept::Stored { below } => read(memory, cfa.wrapping_sub(below.into())),
            _ => Err(Stop::LostRegister),
        }
    }

    /// A function with no frame has changed neither register.
    #[inline(always)]
    fn pass(&mut self, cfa: u64, rule: Rule) {
        for register in Followed::ALL {
            if (cfa != self.sp) & (rule.kept(register) != Kept::Unchanged) {
                self.keepers[register as usize] = Keeper { cfa, rule };
            }
        }
    }

    #[inline(always)]
    fn frame_pointer(&self, memory: &impl Memory) -> Result<u64, Stop> {
        match self.fp_state {
            fp::VALUE => Ok(self.fp),
            fp::ADDRESS => read(memory, self.fp),
            _ => Err(Stop::LostRegister),
        }
    }

    /// A register of the last interrupted frame. A caller's is the same only if no callee took it.
    #[inline(always)]
    pub fn innermost_register(&self, register: Register) -> u64 {
        self.all[opaque(register.0.into()) & 31]
    }

    #[inline(always)]
    pub(crate) fn switch_stack(&mut self, sp: u64) {
        (self.sp, self.arrival) = (sp, Arrival::OTHER);
    }

    /// Moves to a caller that a runtime has found. `sp` may be lower than the caller's.
    #[inline(always)]
    pub(crate) fn resume(&mut self, pc: u64, sp: u64, fp: u64) {
        (self.fp_state, self.fp) = (fp::VALUE, fp);
        self.pass(u64::MAX, Rule::NO_ROW);
        (self.pc, self.sp) = (self.unsigned(pc), sp);
        (self.interrupted, self.arrival) = (0, Arrival::RECORD);
    }

    /// The caller's stack pointer, for the kinds of rule that compilers give ordinary functions.
    #[inline(always)]
    pub fn frame_end(&self, rule: Rule, memory: &impl Memory) -> Option<u64> {
        match rule.cfa() {
            Cfa::Offset { base, offset } => self.above(base, offset, rule, memory).ok(),
            _ => None,
        }
    }

    /// `base + offset`. Where `sp` is not exact, the function's own record tells where it ends.
    #[inline(always)]
    fn above(
        &self,
        base: Register,
        offset: u32,
        rule: Rule,
        memory: &impl Memory,
    ) -> Result<u64, Stop> {
        let cfa = self.register(base, memory)?.wrapping_add(offset.into());
        let is_low = matches!(self.arrival, Arrival::FRAME_POINTER | Arrival::RECORD);
        if let (Return::Stored { below }, Saved::InRecord) = (rule.returns(), rule.fp())
            && is_low
        {
            let by_record = self
                .frame_pointer(memory)?
                .wrapping_add(u64::from(below) + 8);
            if by_record.wrapping_sub(cfa) < MAX_GUESSED_FRAME {
                return Ok(by_record);
            }
        }
        Ok(cfa)
    }

    /// Moves to the caller.
    #[inline(always)]
    pub fn unwind(&mut self, mut rule: Rule, memory: &impl Memory) -> Result<(), Stop> {
        let guessed = rule.cfa() == Cfa::NoRow;
        if guessed {
            rule = self.guess(memory).ok_or(Stop::NoFramePointer)?;
        }
        let cfa = match rule.cfa() {
            Cfa::Root => return Err(Stop::Root),
            Cfa::NoRow | Cfa::Unsupported => return Err(Stop::UnsupportedRule),
            Cfa::Signal => return self.leave_handler(memory),
            Cfa::Offset { base, offset } => self.above(base, offset, rule, memory)?,
            Cfa::Record => self.frame_pointer(memory)?.wrapping_add(16),
            Cfa::Injected { offset } => self.sp.wrapping_add(offset.into()),
            Cfa::LeftGo { offset } => self.left_in_go(memory)?.wrapping_add(offset.into()),
        };
        let signed = match rule.returns() {
            Return::In(register) => self.register(register, memory)?,
            Return::Stored { .. } if cfa == self.sp => return Err(Stop::NoProgress),
            Return::Stored { below } => {
                let slot = cfa.wrapping_sub(below.into());
                if rule.fp() == Saved::InRecord {
                    (self.fp_state, self.fp) = (fp::ADDRESS, slot.wrapping_sub(8));
                }
                memory.read_stack(slot).ok_or(Stop::UnreadableStack)?
            }
        };
        if [0, self.unsigned(POISON)].contains(&self.unsigned(signed)) {
            // Coroutine libraries end a stack this way, but after a guess it proves nothing.
            return Err(match guessed {
                true => Stop::NoFramePointer,
                false => Stop::Root,
            });
        }
        if rule.fp() == Saved::Lost {
            self.fp_state = fp::LOST;
        }
        self.pass(cfa, rule);
        (self.pc, self.sp, self.interrupted) = (self.unsigned(signed), cfa, 0);
        self.arrival = match rule.cfa() {
            Cfa::Record if guessed => Arrival::FRAME_POINTER,
            Cfa::Record => Arrival::RECORD,
            Cfa::Injected { .. } => return self.leave_injected(memory),
            _ if guessed => Arrival::OTHER,
            _ => Arrival::ROW,
        };
        Ok(())
    }

    #[inline(always)]
    fn left_in_go(&self, memory: &impl Memory) -> Result<u64, Stop> {
        let goroutine = read(memory, self.sp)?;
        let depth = read(memory, self.sp.wrapping_add(8))?;
        if goroutine == 0 {
            return Ok(depth);
        }
        Ok(read(memory, goroutine.wrapping_add(STACK_END_IN_GOROUTINE))?.wrapping_sub(depth))
    }

    #[inline(always)]
    fn leave_injected(&mut self, memory: &impl Memory) -> Result<(), Stop> {
        self.all[Register::LINK.0 as usize] = read(memory, self.sp)?;
        (self.sp, self.interrupted, self.arrival) = (self.sp.wrapping_add(16), 1, Arrival::OTHER);
        Ok(())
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
    /// On entry and at `ret`, `x29` is still the caller's, and following it would skip the caller.
    #[inline(always)]
    fn guess(&self, memory: &impl Memory) -> Option<Rule> {
        if self.is_interrupted() {
            match calls::edge(self.pc, memory) {
                Edge::Outside => return Some(Rule::NO_FRAME),
                Edge::Pushed { bytes } => return Some(Rule::leaf(bytes)),
                Edge::Unknown => {}
            }
        }
        let fp = self.frame_pointer(memory).ok()?;
        (fp % 8 == 0 && fp.wrapping_sub(self.sp) < MAX_GUESSED_FRAME).then_some(Rule::FRAME_POINTER)
    }
}
