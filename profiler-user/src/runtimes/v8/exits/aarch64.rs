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
