//! Writing to the ring buffer, and waking the agent only when that is worth its cost.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};

use crate::maps::{self, RECORDS, SENT_SLOTS, config};

const QUIETLY: u64 = BPF_RB_NO_WAKEUP as u64;

/// Whether unread records fill more than `eighths` of the buffer.
#[inline(always)]
pub fn fuller_than(eighths: u32) -> bool {
    RECORDS.query(BPF_RB_AVAIL_DATA.into()) > u64::from(config!(buffer_bytes) / 8 * eighths)
}

#[inline(always)]
pub fn send(record: &[u8], urgent: bool) -> Option<()> {
    let flags = if urgent || fuller_than(2) {
        BPF_RB_FORCE_WAKEUP.into()
    } else {
        QUIETLY
    };
    RECORDS.output::<[u8]>(record, flags).ok()
}

/// Calls `send` unless it has already succeeded for `id` in this epoch.
#[inline(always)]
pub fn send_once(id: u64, send: impl FnOnce() -> Option<()>) -> Option<()> {
    let stamp = id ^ maps::CONTROL.get(0)?.epoch;
    let slot = maps::SENT.get((id >> 32) as u32 % SENT_SLOTS)?;
    if slot.get() != stamp {
        // In this order, another CPU that finds the stamp writes behind the record.
        send()?;
        slot.set(stamp);
    }
    Some(())
}
