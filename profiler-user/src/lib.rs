//! The agent, as a library.

pub mod tables;

pub mod symbols;
pub mod export;
