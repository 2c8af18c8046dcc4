//! One `runtime.g`.

use profiler_unwind::memory::Memory;

use crate::binary::golang::Struct;
use crate::binary::source::Source;

const MAX_BYTES: usize = 1024;
/// The collector adds this to the status while it scans or shrinks the stack.
const SCANNING: u64 = 0x1000;

/// In the order in which [`Fields::read`] takes them.
const NAMES: [&str; 11] = [
    "goid",
    "atomicstatus",
    "m",
    "sched.sp",
    "sched.pc",
    "sched.lr",
    "stack.hi",
    "waitreason",
    "gopc",
    "startpc",
    "trackingSeq",
];

/// The offset and the size of each of [`NAMES`].
pub(super) struct Fields([(usize, usize); NAMES.len()]);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    /// Not yet set up, or ended and kept for reuse.
    Unused,
    OnThread,
    Runnable,
    Waiting,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Goroutine {
    pub id: u64,
    pub status: Status,
    pub sp: u64,
    pub pc: u64,
    pub link: u64,
    pub stack_end: u64,
    pub reason: u64,
    /// The return address of the `go` statement's call, and the function that it starts.
    pub created_at: u64,
    pub entry: u64,
    /// It goes up whenever the goroutine stops running, so it tells one wait from the next.
    runs: u64,
}

impl Fields {
    pub fn of<S: Source>(g: &Struct<S>) -> Option<Self> {
        let mut places = [(0, 0); NAMES.len()];
        for (place, name) in places.iter_mut().zip(NAMES) {
            let (offset, size) = (g.offset(name)? as usize, g.size_of(name)? as usize);
            *place = (size <= 8 && offset + size <= MAX_BYTES).then_some((offset, size))?;
        }
        Some(Self(places))
    }

    pub fn read(&self, memory: &impl Memory, address: u64) -> Option<Goroutine> {
        let mut bytes = [0; MAX_BYTES];
        let end = self.0.iter().map(|(offset, size)| offset + size).max()?;
        memory
            .read_bytes(address, &mut bytes[..end])
            .then_some(())?;
        let [
            id,
            status,
            m,
            sp,
            pc,
            link,
            stack_end,
            reason,
            created_at,
            entry,
            runs,
        ] = self.0.map(|(offset, size)| {
            let mut word = [0; 8];
            word[..size].copy_from_slice(&bytes[offset..][..size]);
            u64::from_le_bytes(word)
        });
        let status = match (status & !SCANNING, m) {
            // `_Grunnable` and `_Gpreempted`
            (1 | 9, 0) => Status::Runnable,
            // `_Gwaiting` and `_Gleaked`
            (4 | 10, 0) => Status::Waiting,
            // One that works for the collector is said to wait, and keeps its thread.
            (1..=4 | 8 | 9, _) => Status::OnThread,
            _ => Status::Unused,
        };
        Some(Goroutine {
            id,
            status,
            sp,
            pc,
            link,
            stack_end,
            reason,
            created_at,
            entry,
            runs,
        })
    }
}
