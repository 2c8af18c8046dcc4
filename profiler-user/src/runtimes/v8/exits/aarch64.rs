//! The instructions of Maglev code that pass control.

use std::ops::Range;

use super::Flow;
use crate::binary::aarch64::{Op, decode};

/// Each such instruction's bytes, and what it does.
pub(super) fn flow(code: &[u8]) -> Vec<(Range<u32>, Flow)> {
    let flow = decode(code, 0).into_iter().filter_map(|step| {
        let flow = match step.op {
            Op::Call(_) | Op::CallBy(_) => Flow::Call,
            Op::Branch(target) => Flow::Branch(target.try_into().ok()?),
            Op::Jump(target) => Flow::Jump(target.try_into().ok()?),
            Op::Return(_) => Flow::Return,
            Op::Trap => Flow::Trap,
            _ => return None,
        };
        Some((step.ip() as u32..step.next_ip() as u32, flow))
    });
    flow.collect()
}

/// What precedes the call in each exit that a call may return to, given the first instruction of
/// those. It is `bti j` in a build that guards its branches.
pub(in crate::runtimes::v8) fn landing_pad_bytes(first: impl FnOnce() -> Option<u32>) -> u32 {
    if first() == Some(0xd503_249f) { 4 } else { 0 }
}
