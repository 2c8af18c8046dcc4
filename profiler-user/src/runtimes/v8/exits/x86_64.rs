//! The instructions of Maglev code that pass control.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl};

use super::Flow;

/// Each such instruction's bytes, and what it does.
pub(super) fn flow(code: &[u8]) -> Vec<(Range<u32>, Flow)> {
    let instructions = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
    let flow = instructions.filter_map(|instruction| {
        let target = || u32::try_from(instruction.near_branch_target()).ok();
        let flow = match instruction.flow_control() {
            FlowControl::Call | FlowControl::IndirectCall => Flow::Call,
            FlowControl::ConditionalBranch => Flow::Branch(target()?),
            FlowControl::UnconditionalBranch => Flow::Jump(target()?),
            FlowControl::Return => Flow::Return,
            FlowControl::Interrupt => Flow::Trap,
            _ => return None,
        };
        Some((instruction.ip32()..instruction.next_ip32(), flow))
    });
    flow.collect()
}

/// Nothing precedes the call in an exit.
pub(in crate::runtimes::v8) fn landing_pad_bytes(_first: impl FnOnce() -> Option<u32>) -> u32 {
    0
}
