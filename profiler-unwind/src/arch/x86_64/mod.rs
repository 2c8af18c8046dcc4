//! x86-64: its registers, and the rules that recover a caller's.

mod rule;

pub use rule::{Cfa, Register, Rule, Saved};
