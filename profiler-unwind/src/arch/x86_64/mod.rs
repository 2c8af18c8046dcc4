//! x86-64: its registers, and the rules that recover a caller's.

mod calls;
mod cursor;
mod registers;
mod rule;

pub use calls::FiberStart;
pub use cursor::{Arrival, Cursor};
pub use registers::TrapRegisters;
pub use rule::{Cfa, Register, Rule, Saved};
