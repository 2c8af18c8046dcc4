//! The Zend engine's registers and frames on arm64.

use crate::arch::Register;

/// Where the hybrid VM keeps the running instruction.
pub(super) const OPLINE: Register = Register(28);

/// The JIT's stubs are called with no change to the stack.
pub(super) const STUB_WORDS: usize = 0;
