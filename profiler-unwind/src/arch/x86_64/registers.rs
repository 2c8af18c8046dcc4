//! The layouts in which the kernel saves a thread's registers.

use bytemuck::{Pod, Zeroable};

/// The kernel's `struct pt_regs`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct TrapRegisters {
    pub r15: u64,
    pub r14: u64,
    pub r13: u64,
    pub r12: u64,
    pub rbp: u64,
    pub rbx: u64,
    pub r11: u64,
    pub r10: u64,
    pub r9: u64,
    pub r8: u64,
    pub rax: u64,
    pub rcx: u64,
    pub rdx: u64,
    pub rsi: u64,
    pub rdi: u64,
    pub syscall: u64,
    pub rip: u64,
    pub cs: u64,
    pub flags: u64,
    pub rsp: u64,
    pub ss: u64,
}

impl TrapRegisters {
    /// The byte offset of `cs`, whose low two bits are the privilege level.
    pub const CS: usize = core::mem::offset_of!(Self, cs);
    pub const RSP: usize = core::mem::offset_of!(Self, rsp);
    /// The byte offsets of the stack pointer, and of the word for [`Self::is_in_kernel`].
    pub const SP: usize = Self::RSP;
    pub const MODE: usize = Self::CS;

    #[inline(always)]
    pub const fn is_in_kernel(mode: u64) -> bool {
        mode & 3 == 0
    }

    #[inline(always)]
    pub fn sp(&self) -> u64 {
        self.rsp
    }

    /// Threads that the kernel starts inside a process, such as io_uring's, have none.
    #[inline(always)]
    pub fn has_user_code(&self) -> bool {
        self.rip != 0
    }

    /// Whether the thread runs 32-bit code (`__USER32_CS`).
    #[inline(always)]
    pub fn is_compat(&self) -> bool {
        self.cs as u16 == 0x23
    }

    /// Whether this is a new thread that has not left its creator's `clone` call yet. The call's
    /// unwind rule is the creator's, and says nothing about this empty stack.
    #[inline(always)]
    pub fn is_newborn(&self) -> bool {
        const CLONE: u64 = 56;
        const CLONE3: u64 = 435;
        let has_own_stack =
            self.syscall == CLONE3 || (self.syscall == CLONE && self.rsi == self.rsp);
        has_own_stack && self.rax == 0
    }

    /// The instruction to unwind from.
    #[inline(always)]
    pub(super) fn pc(&self) -> u64 {
        const RT_SIGRETURN: u64 = 15;
        // That call is its function's last instruction, so `rip` is already past the function.
        if self.syscall == RT_SIGRETURN && self.rcx == self.rip {
            self.rip.wrapping_sub(2)
        } else {
            self.rip
        }
    }
}

/// `uc_mcontext.gregs` lies this far into a `ucontext_t`.
pub(super) const SIGNAL_REGISTERS_AT: u64 = 40;

/// The start of `gregs`: r8 to r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip.
pub(super) type Registers = [u64; 17];
pub(super) const RIP: usize = 16;

/// The place in [`Registers`] of the register with a DWARF number.
#[inline(always)]
pub(super) const fn place(dwarf: u8) -> usize {
    // One hex digit for each register, the last for rax.
    (0x7654_3210_fa89_becd_u64 >> (4 * (dwarf & 15)) & 15) as usize
}

impl TrapRegisters {
    #[inline(always)]
    pub(super) fn copy_to(&self, out: &mut Registers) {
        let Self {
            r8,
            r9,
            r10,
            r11,
            r12,
            r13,
            r14,
            r15,
            ..
        } = *self;
        let Self {
            rdi,
            rsi,
            rbp,
            rbx,
            rdx,
            rax,
            rcx,
            rsp,
            ..
        } = *self;
        *out = [
            r8,
            r9,
            r10,
            r11,
            r12,
            r13,
            r14,
            r15,
            rdi,
            rsi,
            rbp,
            rbx,
            rdx,
            rax,
            rcx,
            rsp,
            self.pc(),
        ];
    }
}
