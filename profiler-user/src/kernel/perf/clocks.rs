//! The sampling clocks of one CPU, which tick at random times.
//!
//! One fixed period keeps step with periodic work, and sees the same part of it every time. A perf
//! event has only fixed periods, and waking to change one after each tick would cost more than
//! the sample. So several clocks share the rate, each at a random period that is drawn again every
//! so often. Their rates always add up to the one asked for, so every sample weighs the same.
//!
//! Any other event has one counter, whose period the kernel adjusts to keep the rate.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use perf_event_open_sys::ioctls;
use profiler_unwind::kernel::CLOCKS;

use super::{Event, open_with};
use crate::host::time;

/// The mean number of samples between two draws.
const SAMPLES_IN_DRAW: f64 = 200.0;
/// The agent does not wake more often than this for the sake of a draw.
const SHORTEST_DRAW_SECONDS: f64 = 1.0;

pub(super) struct Clocks {
    events: Vec<OwnedFd>,
    frequency: f64,
    next_draw: u64,
}

fn seconds_in_draw(frequency: f64) -> f64 {
    (SAMPLES_IN_DRAW / frequency).max(SHORTEST_DRAW_SECONDS)
}

/// Periods in nanoseconds.
fn draw(frequency: f64) -> [u64; CLOCKS] {
    let shares: [f64; CLOCKS] = std::array::from_fn(|_| 1.0 + fastrand::f64());
    let total: f64 = shares.iter().sum();
    // A new period restarts its clock, which loses half a tick on average.
    let restart = 0.5 / seconds_in_draw(frequency);
    shares.map(|share| (1e9 / (frequency * share / total + restart)) as u64)
}

impl Clocks {
    pub fn start(
        cpu: u32,
        event: Event,
        frequency: f64,
        when_idle: bool,
        program: BorrowedFd,
    ) -> io::Result<Self> {
        let is_clock = event == Event::CPU_CLOCK;
        let start = |period_or_frequency| {
            let mut attributes = event.attributes();
            attributes.sample_period = period_or_frequency;
            attributes.set_freq((!is_clock).into());
            attributes.set_exclude_idle((is_clock && !when_idle).into());
            open_with(&mut attributes, cpu, program)
        };
        let mut clocks = Self {
            events: Vec::new(),
            frequency,
            next_draw: u64::MAX,
        };
        if is_clock {
            clocks.events = draw(clocks.frequency)
                .into_iter()
                .map(start)
                .collect::<io::Result<_>>()?;
            clocks.schedule(time::monotonic());
        } else {
            clocks.events.push(start(frequency as u64)?);
        }
        Ok(clocks)
    }

    fn schedule(&mut self, now: u64) {
        let seconds = seconds_in_draw(self.frequency) * (0.5 + fastrand::f64());
        self.next_draw = now + (seconds * 1e9) as u64;
    }

    pub fn vary(&mut self, now: u64) {
        if now < self.next_draw {
            return;
        }
        self.set_periods(draw(self.frequency));
        self.schedule(now);
    }

    pub fn set_frequency(&mut self, frequency: f64, now: u64) {
        self.frequency = frequency;
        if self.events.len() == CLOCKS {
            self.next_draw = now;
            self.vary(now);
        } else {
            // The kernel takes the number as the event was opened: as a frequency.
            self.set_periods([frequency as u64]);
        }
    }

    fn set_periods(&self, periods: impl IntoIterator<Item = u64>) {
        for (event, period) in self.events.iter().zip(periods) {
            // SAFETY: the request reads one `u64`. It fails only on a CPU that has gone.
            unsafe { ioctls::PERIOD(event.as_raw_fd(), (&raw const period) as u64) };
        }
    }
}
