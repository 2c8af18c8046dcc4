//! Thins each process's samples of faults, so that they stay near a rate.
//!
//! A sample adds `FAULT_PERIOD` to its process's debt, which time pays off. The debt sets the
//! [level](profiler_unwind::resident), and each level halves the samples. So a short burst is seen
//! in detail, and steady churn settles where samples add as much as time takes away.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, LruHashMap};
use profiler_unwind::kernel::Field;
use profiler_unwind::resident::LEVEL_NANOS;

use crate::kernel::Struct;
use crate::maps::Shared;
use crate::task::Task;

/// The levels at which walks cost a program that does nothing but fault a few parts in a thousand.
const SMALL_LEVEL: u64 = 8;
pub const HUGE_LEVEL: u64 = 10;
/// In nanoseconds. Young processes share a debt too, or each of a build's would get a burst.
const YOUTH: u64 = 10_000_000_000;
/// A process first counts as grown at this size, and then after each eighth more.
const FIRST_MARK: u64 = 16 << 20;
/// How long the mark stays up after a process has shrunk.
const MARK_NANOS: u64 = 10_000_000_000;

/// In nanoseconds. The agent sets it.
#[unsafe(no_mangle)]
static FAULT_PERIOD: u64 = 0;

/// By process image. The values are [`Pace`]s.
#[map]
static PACES: LruHashMap<u64, [u64; 3]> = LruHashMap::with_max_entries(1, 0);
/// When the debt of young processes will be paid.
#[map]
static NEWCOMERS: Array<Shared<u64>> = Array::with_max_entries(1, 0);

#[repr(C)]
pub struct Pace {
    paid: Shared<u64>,
    /// Anonymous bytes, and when the process last grew past them.
    mark: Shared<u64>,
    marked: Shared<u64>,
}

#[inline(always)]
fn newcomers(task: Task, now: u64) -> Option<&'static Shared<u64>> {
    let born: u64 = task.leader()?.0.get(Field::TaskStartTime)?;
    (now.wrapping_sub(born) < YOUTH).then(|| NEWCOMERS.get(0))?
}

#[inline(always)]
fn add_debt(paid: &Shared<u64>, now: u64, top_level: u64) {
    // SAFETY: it is a static. The read is volatile because the loader rewrites it.
    let period = unsafe { (&raw const FAULT_PERIOD).read_volatile() };
    let debt = paid.get().saturating_sub(now);
    if debt < top_level * LEVEL_NANOS + LEVEL_NANOS / 2 {
        paid.set(now + debt + period);
    }
}

impl Pace {
    #[inline(always)]
    pub fn known(image: u64) -> Option<&'static Self> {
        // SAFETY: the layouts are the same. An evicted value stays readable, and is only numbers.
        PACES.get_ptr(image).map(|it| unsafe { &*it.cast() })
    }

    #[inline(always)]
    pub fn of(task: Task, image: u64, now: u64) -> Option<&'static Self> {
        Self::known(image).or_else(|| {
            let paid = newcomers(task, now).map_or(0, Shared::get);
            let _ = PACES.insert(image, [paid, FIRST_MARK, now], BPF_NOEXIST.into());
            Self::known(image)
        })
    }

    #[inline(always)]
    pub fn level(&self, now: u64) -> u32 {
        (self.paid.get().saturating_sub(now) / LEVEL_NANOS).min(HUGE_LEVEL) as u32
    }

    #[inline(always)]
    pub fn charge(&self, task: Task, now: u64, is_huge: bool) {
        add_debt(
            &self.paid,
            now,
            if is_huge { HUGE_LEVEL } else { SMALL_LEVEL },
        );
        if let Some(paid) = newcomers(task, now) {
            add_debt(paid, now, SMALL_LEVEL);
        }
    }

    #[inline(always)]
    pub fn has_grown(&self, bytes: u64, now: u64) -> bool {
        let (mark, next) = (self.mark.get(), (bytes + bytes / 8).max(FIRST_MARK));
        if bytes > mark || next < mark && now.wrapping_sub(self.marked.get()) > MARK_NANOS {
            self.mark.set(next);
            self.marked.set(now);
        }
        bytes > mark
    }
}
