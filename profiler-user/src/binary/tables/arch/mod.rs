//! The parts of table building that depend on the instruction set.

mod x86_64;

pub(super) use x86_64::*;
