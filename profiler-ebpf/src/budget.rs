//! Bounds the time that samples take from one CPU, and counts the ticks that they cost.
//!
//! A sample runs with interrupts off. If that lasts until the next tick, the kernel skips ticks
//! without a word, and after a few rounds it holds back every timer of the CPU. So walks may take
//! half of the time. Past that they are cut short, and say so.

use profiler_unwind::kernel::CLOCKS;
use profiler_unwind::record::Sample;
use profiler_unwind::walk::MAX_STEPS;
use profiler_unwind::{mix, opaque};

use crate::maps::config;

/// How far walks may run ahead of their half, in nanoseconds.
const CREDIT: u64 = 10_000_000;
const SHORT_STEPS: u32 = 256;
const MAX_OVERRUNS: u64 = 4;
/// The most that is charged for a sample and for each of its steps. Any more than this is time that
/// a hypervisor took.
const SAMPLE_NANOS: u64 = 20_000;
const STEP_NANOS: u64 = 1000;
/// One more than a CPU has clocks, since periods change.
const TICKS: usize = CLOCKS + 1;

/// A clock's last tick. Its period tells it from the others.
#[repr(C)]
struct Tick {
    period: u64,
    time: u64,
    /// A hash that stays the same while one thread stays on the CPU.
    run: u64,
    /// [`Budget::spent`] at that time.
    spent: u64,
    /// [`Budget::debt`] too: the kernel holds timers back for as long as they have just taken.
    debt: u64,
}

#[repr(C)]
pub struct Budget {
    /// The steps of this sample's walk.
    pub steps: u64,
    debt: u64,
    /// How many whole walks in a row have outlasted the mean time between samples.
    overruns: u64,
    /// The ticks that have piled up behind such a run get short walks, until this time.
    short_until: u64,
    time: u64,
    spent: u64,
    ticks: [Tick; TICKS],
    next_tick: u64,
}

impl Budget {
    /// Starts on a sample. Returns how many ticks of its clock went by without one.
    #[inline(always)]
    pub fn open(&mut self, sample: &Sample, tid: u32, switches: u64) -> u64 {
        // SAFETY: it comes from a reference.
        let missed =
            unsafe { open_budget(self, sample.time, sample.period, mix(tid.into(), switches)) };
        missed as u32 as u64
    }

    #[inline(always)]
    fn missed(&mut self, time: u64, period: u64, run: u64) -> u64 {
        let known = self.ticks.iter().position(|tick| tick.period == period);
        let index = known.unwrap_or_else(|| {
            self.next_tick += 1;
            self.next_tick as usize
        });
        let tick = &mut self.ticks[opaque(index) % TICKS];
        let own = self.spent - tick.spent + tick.debt.min(CREDIT);
        let skipped = ((time.wrapping_sub(tick.time) + period / 2) / period).saturating_sub(1);
        let missed = if known.is_none() || own < period / 4 {
            // Such a gap is a hypervisor's, in which the thread did not run.
            0
        } else if tick.run == run {
            skipped
        } else {
            // Walks, and as long again for the timers that are held back. The rest of the gap may
            // have been another task's.
            skipped.min((2 * own).div_ceil(period))
        };
        *tick = Tick {
            period,
            time,
            run,
            spent: self.spent,
            debt: self.debt,
        };
        missed
    }

    /// How many steps the walk may take.
    #[inline(always)]
    pub fn allowance(&self) -> u32 {
        if self.debt > CREDIT || self.time < self.short_until {
            SHORT_STEPS
        } else {
            MAX_STEPS
        }
    }

    #[inline(always)]
    pub fn charge(&mut self, nanos: u64, period: u64) {
        let nanos = nanos.min(SAMPLE_NANOS + self.steps * STEP_NANOS);
        let was_whole = self.allowance() == MAX_STEPS;
        self.debt += nanos;
        self.spent += nanos;
        if was_whole && config!(is_clock) != 0 {
            self.overruns = if nanos * CLOCKS as u64 > period {
                self.overruns + 1
            } else {
                0
            };
            if self.overruns > MAX_OVERRUNS {
                self.short_until = self.time + 2 * nanos;
            }
        }
    }
}

/// A global function, so that its paths do not multiply those of the sample.
///
/// # Safety
/// `budget` is null, or the caller's to lend.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn open_budget(budget: *mut Budget, time: u64, period: u64, run: u64) -> i32 {
    // SAFETY: see above.
    let Some(budget) = (unsafe { budget.as_mut() }) else {
        return 0;
    };
    budget.debt = budget
        .debt
        .saturating_sub(time.wrapping_sub(budget.time) / 2);
    (budget.time, budget.steps) = (time, 0);
    if config!(is_clock) == 0 || period == 0 {
        return 0;
    }
    budget.missed(time, period, run) as i32
}
