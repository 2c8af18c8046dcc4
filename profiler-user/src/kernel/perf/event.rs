//! The events that can trigger samples.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail};
use perf_event_open_sys::bindings::{self as perf, perf_event_attr};

/// What triggers a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    name: &'static str,
    kind: u32,
    config: u32,
}

const fn software(name: &'static str, config: u32) -> Event {
    Event {
        name,
        kind: perf::PERF_TYPE_SOFTWARE,
        config,
    }
}

const fn hardware(name: &'static str, config: u32) -> Event {
    Event {
        name,
        kind: perf::PERF_TYPE_HARDWARE,
        config,
    }
}

impl Event {
    pub const CPU_CLOCK: Self = software("cpu-clock", perf::PERF_COUNT_SW_CPU_CLOCK);
    pub(crate) const CYCLES: Self = hardware("cycles", perf::PERF_COUNT_HW_CPU_CYCLES);
    pub(super) const PAGE_FAULTS: Self = software("page-faults", perf::PERF_COUNT_SW_PAGE_FAULTS);
    pub const ALL: &[Self] = &[
        Self::CPU_CLOCK,
        Self::CYCLES,
        hardware("instructions", perf::PERF_COUNT_HW_INSTRUCTIONS),
        hardware("cache-misses", perf::PERF_COUNT_HW_CACHE_MISSES),
        hardware("branch-misses", perf::PERF_COUNT_HW_BRANCH_MISSES),
        Self::PAGE_FAULTS,
        software("context-switches", perf::PERF_COUNT_SW_CONTEXT_SWITCHES),
    ];

    pub fn name(self) -> &'static str {
        self.name
    }

    pub(super) fn attributes(self) -> perf_event_attr {
        perf_event_attr {
            type_: self.kind,
            config: self.config.into(),
            ..Default::default()
        }
    }

    /// Whether this machine has a counter that can interrupt on the event.
    pub(crate) fn is_available(self) -> bool {
        let mut attributes = self.attributes();
        attributes.sample_period = 1 << 30;
        attributes.set_disabled(1);
        let opened = super::open(&mut attributes, rustix::thread::sched_getcpu() as u32);
        // Any other error is reported, with its own advice, when sampling starts.
        let code = opened.err().and_then(|error| error.raw_os_error());
        !matches!(code, Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV))
    }

    /// The event to sample in this one's place, and what to tell the user if that is another.
    pub(crate) fn or_fallback(self) -> Result<(Self, Option<&'static str>)> {
        if self.kind == perf::PERF_TYPE_SOFTWARE || self.is_available() {
            return Ok((self, None));
        }
        if self != Self::CYCLES {
            bail!(
                "this machine has no hardware counter for {self}, as is usual in a VM without a PMU: \
                 give the VM one, or use --event cpu-clock"
            );
        }
        let note =
            "This machine has no counter for cycles (no PMU), so cpu-clock was sampled instead.";
        Ok((Self::CPU_CLOCK, Some(note)))
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl FromStr for Event {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.iter().copied().find(|event| event.name == name);
        found.ok_or_else(|| format!("there is no event called {name:?}"))
    }
}
