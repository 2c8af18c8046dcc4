//! The agent, as a library.

pub mod tables;

pub mod export;
#[doc(hidden)]
pub mod golang;
pub mod symbols;
