//! What the agent needs to know of .NET's precompiled images, even where their code is not walked.

use bytemuck::{Pod, Zeroable};

/// A `RUNTIME_FUNCTION`: a method's body or one of its handlers. All three count from its section's start.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Function {
    pub start: u32,
    pub end: u32,
    pub record: u32,
}
