//! The calls that are inlined into a trace.
//!
//! A trace has a snapshot of the stack at each branch and after each side effect, and says nothing
//! of the code between two. Only the frames that both have are sure to be there:
//!
//! ```text
//! snapshot 4   update:12  move:30  clamp:51
//! snapshot 5   update:12  move:31  cost:60
//! between      update:12  move:30
//! ```

use bytemuck::{Pod, Zeroable};

use super::stack::link;
use super::{State, arch, phase};
use crate::runtime::Visit;
use crate::stop::Stop;
use crate::walk::Process;

/// An entry's slot holds a link, or the pc of a continuation.
const IS_LINK: u32 = 1 << 16;
const IS_CONTINUATION: u32 = 1 << 17;
/// Its slot, those flags, and the instruction that gives its value.
const IDENTITY: u32 = 0xff03_ffff;
const SLOT_SHIFT: u32 = 24;
/// The link of the trace's first frame has an entry if that function has made a tail call.
const FIRST_LINK: u32 = 1;
const ENTRY_BYTES: u64 = 4;

/// Values of [`Snapshot::held`] that are no pc.
const NOTHING: u64 = 0;
const BUILTIN: u64 = 1;

/// `SnapShot`
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Record {
    first_entry: u32,
    instruction: u16,
    offset: u16,
    slots: [u8; 2],
    entry_count: u8,
    exits: u8,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Snapshot {
    /// The bounds of a binary search, and later the entries of the next snapshot that are left.
    others: [u64; 2],
    /// This snapshot's entries, and the one to read next.
    first: u64,
    end: u64,
    at: u64,
    /// The slot of its innermost link.
    last_slot: u64,
    /// The pc of a frame that waits until it is known not to be the trace's first.
    held: u64,
}

impl Snapshot {
    #[inline(always)]
    pub fn start(&mut self, count: u16) {
        self.others = [0, count.into()];
    }

    /// Goes outwards in, until a link is not in the next snapshot too.
    #[inline(always)]
    pub fn compare(&mut self, visit: &Visit<impl Process>) -> Result<u64, Stop> {
        if self.at >= self.end {
            return Ok(phase::INLINED);
        }
        let entry: u32 = visit.read(self.at)?;
        if u64::from(entry >> SLOT_SHIFT) > self.last_slot {
            return Ok(phase::INLINED);
        }
        let mut is_shared = entry & (IS_LINK | IS_CONTINUATION) == 0;
        if !is_shared && self.others[0] < self.others[1] {
            let other: u32 = visit.read(self.others[0])?;
            self.others[0] = self.others[0].wrapping_add(ENTRY_BYTES);
            if other & (IS_LINK | IS_CONTINUATION) == 0 {
                return Ok(phase::COMPARE);
            }
            is_shared = (entry ^ other) & IDENTITY == 0;
        }
        self.at = self.at.wrapping_add(ENTRY_BYTES);
        if is_shared {
            return Ok(phase::COMPARE);
        }
        // This link's call is the innermost place that is sure.
        self.held = NOTHING;
        Ok(phase::INLINED)
    }
}

impl State {
    /// One round of the search for the last snapshot that starts at or before the instruction.
    #[inline(always)]
    pub(super) fn find_snapshot(&mut self, visit: &Visit<impl Process>) -> Result<u64, Stop> {
        let (this, trace) = (&mut self.snapshot, &self.trace.record);
        let read = |index: u64| {
            visit.field::<Record>(
                trace.snapshots,
                index.wrapping_mul(size_of::<Record>() as u64),
            )
        };
        let entries = |record: Record| {
            let first = (trace.entries).wrapping_add(ENTRY_BYTES * u64::from(record.first_entry));
            let bytes = ENTRY_BYTES * u64::from(record.entry_count);
            [first, first.wrapping_add(bytes)]
        };
        let [low, high] = this.others;
        let middle = low.wrapping_add(high) / 2;
        let record = read(middle)?;
        if middle != low {
            match u64::from(record.offset) * arch::SNAPSHOT_UNIT <= self.trace.offset {
                true => this.others[0] = middle,
                false => this.others[1] = middle,
            }
            return Ok(phase::SNAPSHOT);
        }
        [this.first, this.end] = entries(record);
        let pc_and_base: u64 = visit.read(this.end)?;
        (this.held, this.last_slot) = (pc_and_base >> 8, (pc_and_base & 0xff) + 1);
        this.at = this.first;
        this.others = if high < trace.snapshot_count.into() {
            entries(read(high)?)
        } else if trace.loop_offset != 0 {
            // A loop starts over with no inlined frames.
            [0, 0]
        } else {
            [this.first, this.end]
        };
        Ok(match self.trace.is_leaving() {
            true => phase::INLINED,
            false => phase::COMPARE,
        })
    }

    /// Goes back over one entry. The trace's first frame is on the coroutine's stack.
    #[inline(always)]
    pub(super) fn read_inlined(&mut self, visit: &Visit<impl Process>) -> Result<u64, Stop> {
        let this = &mut self.snapshot;
        if this.at <= this.first {
            self.stack.pc = this.held;
            return Ok(phase::FRAME);
        }
        this.at = this.at.wrapping_sub(ENTRY_BYTES);
        let entry: u32 = visit.read(this.at)?;
        if entry & (IS_LINK | IS_CONTINUATION) == 0 {
            return Ok(phase::INLINED);
        }
        let (callee, mut next) = (this.held, phase::INLINED);
        if entry >> SLOT_SHIFT == FIRST_LINK {
            if callee == NOTHING {
                return Ok(phase::INLINED);
            }
            // The stack still has the function that made the tail call.
            [_, self.stack.link] = self.stack.read(visit)?;
            next = phase::LINK;
        } else {
            // A constant's value follows its instruction.
            let place = 8 * (u64::from(entry as u16) + 1);
            let value: u64 = visit.field(self.trace.record.instructions, place)?;
            this.held = match value & link::KIND {
                kind if kind & link::NOT_LUA == 0 => value,
                link::PCALL | link::PCALL_IN_HOOK => BUILTIN,
                _ => return Ok(phase::INLINED),
            };
        }
        match callee {
            NOTHING => {}
            BUILTIN => self.calls.add_builtin(),
            pc => self.calls.add_inlined(pc),
        }
        Ok(next)
    }
}
