//! The agent, as a library.

pub mod tables;

pub mod export;
pub mod symbols;
