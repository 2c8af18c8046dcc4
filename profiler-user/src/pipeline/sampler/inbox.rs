//! Turns the ring buffer's records into whole samples.

use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{MapData, RingBuf};
use bytemuck::Pod;
use profiler_unwind::record::{
    Handover, Sample, SchedulerSnapshot, StackHeader, StackPage, TextHeader, tag,
};
use profiler_unwind::resident;
use profiler_unwind::stop::Stop;
use rustc_hash::FxHashMap;

use super::copy::StackCopy;
use super::stacks::Stacks;
use crate::pipeline::memory::Notice;
use crate::pipeline::raw::RawStack;

/// The part of a walk that the kernel left to the agent.
pub(super) struct Rest {
    pub handover: Handover,
    pub copy: StackCopy,
}

pub(super) enum Arrival {
    Sample(Sample, Option<Box<Rest>>),
    Snapshot(SchedulerSnapshot),
    Memory(Notice),
}

impl Arrival {
    pub fn time(&self) -> u64 {
        match self {
            Self::Sample(sample, _) => sample.time,
            Self::Snapshot(snapshot) => snapshot.time,
            Self::Memory(notice) => notice.time(),
        }
    }
}

pub(super) struct Inbox {
    ring: RingBuf<MapData>,
    /// By slot, since the records of different CPUs are mixed.
    unfinished: FxHashMap<u32, Box<Rest>>,
}

fn split<T: Pod>(record: &[u8]) -> Option<(T, &[u8])> {
    let (head, rest) = record.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(head), rest))
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

impl Inbox {
    pub fn new(ring: RingBuf<MapData>) -> Self {
        Self {
            ring,
            unfinished: FxHashMap::default(),
        }
    }

    /// The samples so far, in order of time. It stops soon after `now`, however fast they come.
    pub fn read(&mut self, now: u64, stacks: &mut Stacks) -> Vec<Arrival> {
        let mut arrivals: Vec<Arrival> = Vec::new();
        while arrivals.last().is_none_or(|last| last.time() <= now)
            && let Some(record) = self.ring.next()
        {
            arrivals.extend(accept(&record, &mut self.unfinished, stacks));
        }
        arrivals.sort_by_key(Arrival::time);
        arrivals
    }
}

fn accept(
    record: &[u8],
    unfinished: &mut FxHashMap<u32, Box<Rest>>,
    stacks: &mut Stacks,
) -> Option<Arrival> {
    match split::<u32>(record)?.0 {
        tag::SAMPLE => {
            let (sample, _) = split::<Sample>(record)?;
            return Some(Arrival::Sample(sample, unfinished.remove(&sample.slot)));
        }
        tag::USER_STACK | tag::KERNEL_STACK => {
            let (StackHeader { id, stop, .. }, words) = split(record)?;
            let words = words
                .chunks_exact(8)
                .map(bytemuck::pod_read_unaligned)
                .collect();
            stacks.insert(RawStack {
                id,
                stop: Stop::from_code(stop)?,
                words,
            });
        }
        tag::SNAPSHOT => return Some(Arrival::Snapshot(split(record)?.0)),
        resident::tag::FAULT => return Some(Arrival::Memory(Notice::Fault(split(record)?.0))),
        resident::tag::MOVE => return Some(Arrival::Memory(Notice::Move(split(record)?.0))),
        resident::tag::OOM_KILL => return Some(Arrival::Memory(Notice::Kill(split(record)?.0))),
        tag::TEXT => {
            let (TextHeader { key, .. }, bytes) = split(record)?;
            stacks.insert_text(key, bytes);
        }
        tag::HANDOVER => {
            let (handover, _) = split::<Handover>(record)?;
            unfinished.insert(
                handover.slot,
                Box::new(Rest {
                    handover,
                    copy: StackCopy::default(),
                }),
            );
        }
        tag::STACK_PAGE => {
            let page: &StackPage = bytemuck::try_from_bytes(record).ok()?;
            let bytes = page.bytes.get(..page.length as usize)?;
            unfinished
                .get_mut(&page.slot)?
                .copy
                .add(page.address, bytes);
        }
        _ => {}
    }
    None
}
