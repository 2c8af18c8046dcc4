//! How the kernel reports a page fault, and where `mremap` has its arguments.

use super::TrapRegisters;

/// Their arguments are the address, the registers and the [`FaultCause`]. They run with interrupts
/// off, before the fault is handled.
pub const FAULT_TRACEPOINTS: [&str; 2] = ["page_fault_user", "page_fault_kernel"];

/// The processor's error code.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FaultCause(pub u64);

impl FaultCause {
    #[inline(always)]
    pub fn is_present(self) -> bool {
        self.0 & 1 != 0
    }

    #[inline(always)]
    pub fn is_write(self) -> bool {
        self.0 & 2 != 0
    }

    /// The code says all, so no instruction is read.
    #[inline(always)]
    pub fn instruction_writes(self, _read: impl FnOnce(u64) -> Option<u32>) -> Option<bool> {
        None
    }

    #[inline(always)]
    pub fn is_from_user(self) -> bool {
        self.0 & 4 != 0
    }

    #[inline(always)]
    pub fn is_user_address(address: u64) -> bool {
        address as i64 >= 0
    }
}

impl TrapRegisters {
    /// The byte offset of the word for [`Self::is_mremap`].
    pub const CALL: usize = core::mem::offset_of!(Self, syscall);

    #[inline(always)]
    pub const fn is_mremap(call: u64) -> bool {
        call == 25
    }

    /// The old address and size, the new size, the flags and the new address.
    #[inline(always)]
    pub fn mremap_arguments(&self) -> Option<[u64; 5]> {
        (!self.is_compat()).then_some([self.rdi, self.rsi, self.rdx, self.r10, self.r8])
    }
}
