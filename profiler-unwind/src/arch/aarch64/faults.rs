//! How the kernel reports a page fault, and where `mremap` has its arguments.

use super::TrapRegisters;

/// It has none for faults. The software event `page-faults` takes their place: its program runs
/// before the fault is handled, and gets the address and the registers.
pub const FAULT_TRACEPOINTS: [&str; 0] = [];

/// The event says only where the fault came from.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FaultCause {
    pub mode: u64,
    pub pc: u64,
}

impl FaultCause {
    /// Not known: the page has to be tried.
    #[inline(always)]
    pub fn is_present(self) -> bool {
        false
    }

    /// Not known without [`Self::instruction_writes`].
    #[inline(always)]
    pub fn is_write(self) -> bool {
        false
    }

    /// Whether the instruction that faulted writes. One that cannot be read is being fetched.
    #[inline(always)]
    pub fn instruction_writes(self, read: impl FnOnce(u64) -> Option<u32>) -> Option<bool> {
        let code = read(self.pc).unwrap_or(0);
        let is_load_or_store = code & 0x0a00_0000 == 0x0800_0000;
        let is_literal = code & 0x3b00_0000 == 0x1800_0000;
        // Of one general register, the bit above the one for loads stands for a signed load.
        let is_signed_load = code & 0x3c80_0000 == 0x3880_0000;
        let is_store = (code >> 22 & 1 == 0) & !is_literal & !is_signed_load;
        // ldadd, swp and their like | cas
        let is_atomic = (code & 0x3f20_0c00 == 0x3820_0000) | (code & 0x3f20_7c00 == 0x0820_7c00);
        // dc zva | SVE's stores
        let fills = (code & !31 == 0xd50b_7420) | (code >> 25 == 0x72);
        Some(is_load_or_store & is_store | is_atomic | fills)
    }

    #[inline(always)]
    pub fn is_from_user(self) -> bool {
        !TrapRegisters::is_in_kernel(self.mode)
    }

    #[inline(always)]
    pub fn is_user_address(address: u64) -> bool {
        address >> 55 & 1 == 0
    }
}

impl TrapRegisters {
    /// The byte offset of the word for [`Self::is_mremap`].
    pub const CALL: usize = core::mem::offset_of!(Self, syscall);

    #[inline(always)]
    pub const fn is_mremap(call: u64) -> bool {
        call as u32 == 216
    }

    /// The old address and size, the new size, the flags and the new address.
    #[inline(always)]
    pub fn mremap_arguments(&self) -> Option<[u64; 5]> {
        let [_, old_size, new_size, flags, to, ..] = self.x;
        (!self.is_compat()).then_some([self.first_argument, old_size, new_size, flags, to])
    }
}
