//! The layouts in which the kernel saves a thread's registers.

use bytemuck::{Pod, Zeroable};

/// `x0` to `x30`, `sp` and `pc`. The first 32 are in the order of their DWARF numbers.
pub(super) type Registers = [u64; 33];
pub(super) const PC: usize = 32;

/// `uc.uc_mcontext.regs` lies this far into an `rt_sigframe`.
pub(super) const SIGNAL_REGISTERS_AT: u64 = 312;

/// The start of the kernel's `struct pt_regs`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct TrapRegisters {
    pub x: [u64; 31],
    pub sp: u64,
    pub pc: u64,
    pub pstate: u64,
    /// A system call's result takes the place of its first argument.
    pub first_argument: u64,
    /// Negative outside a system call.
    pub syscall: i32,
    pub unused: u32,
}

impl TrapRegisters {
    /// The byte offsets of the stack pointer, and of the word for [`Self::is_in_kernel`].
    pub const SP: usize = core::mem::offset_of!(Self, sp);
    pub const MODE: usize = core::mem::offset_of!(Self, pstate);
    pub const PC: usize = core::mem::offset_of!(Self, pc);

    #[inline(always)]
    pub const fn is_in_kernel(mode: u64) -> bool {
        mode & 0xf != 0
    }

    #[inline(always)]
    pub fn sp(&self) -> u64 {
        self.sp
    }

    /// Threads that the kernel starts inside a process, such as io_uring's, have none.
    #[inline(always)]
    pub fn has_user_code(&self) -> bool {
        self.pc != 0
    }

    /// Whether the thread runs 32-bit code (`PSR_MODE32_BIT`).
    #[inline(always)]
    pub fn is_compat(&self) -> bool {
        self.pstate & 0x10 != 0
    }

    /// Whether this is a new thread that has not left its creator's `clone` call yet. The call's
    /// unwind rule is the creator's, and says nothing about this empty stack.
    #[inline(always)]
    pub fn is_newborn(&self) -> bool {
        const CLONE: i32 = 220;
        const CLONE3: i32 = 435;
        let has_own_stack =
            self.syscall == CLONE3 || (self.syscall == CLONE && self.x[1] == self.sp);
        has_own_stack && self.x[0] == 0
    }

    #[inline(always)]
    pub(super) fn copy_to(&self, out: &mut Registers) {
        const RT_SIGRETURN: i32 = 139;
        for (to, from) in out.iter_mut().zip(&self.x) {
            *to = *from;
        }
        out[PC - 1] = self.sp;
        // That call is its function's last instruction, so `pc` is already past the function.
        out[PC] = (self.pc).wrapping_sub(4 * u64::from(self.syscall == RT_SIGRETURN));
    }
}
