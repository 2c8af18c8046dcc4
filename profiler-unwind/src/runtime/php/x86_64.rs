//! The Zend engine's registers and frames on x86-64.

use crate::arch::Register;

/// Where the hybrid VM keeps the running instruction.
pub(super) const OPLINE: Register = Register(15);

/// From the stack pointer to the return address, in a frame of this size.
#[inline(always)]
pub(super) const fn return_address_at(frame_size: u64) -> u64 {
    frame_size.wrapping_sub(8)
}
