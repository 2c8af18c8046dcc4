//! The Zend engine's registers and frames on x86-64.

use crate::arch::Register;

/// Where the hybrid VM keeps the running instruction.
pub(super) const OPLINE: Register = Register(15);

/// The JIT's stubs have their return address on the stack, and push no more than a word.
pub(super) const STUB_WORDS: usize = 2;
