//! Decides what keeps the agent within its own limits. It measures and changes nothing itself.
//!
//! The rate only ever halves or doubles, so that each sample stands for a whole number of periods.

use crate::pipeline::options::Options;

const SECOND: u64 = 1_000_000_000;
/// The least time over which use of CPU is judged.
const WINDOW: u64 = 2 * SECOND;
/// The rate doubles after this many windows in a row in which twice the cost would have fitted.
const CALM_WINDOWS: u32 = 3;
/// Much of the cost of one window may be a binary that is read once.
const MOST_HALVINGS_AT_ONCE: u32 = 3;
/// Refilling the caches takes CPU, so they are emptied ever more rarely while that does not help.
const SHEDDING_PAUSES: [u64; 2] = [10 * SECOND, 300 * SECOND];

/// Times are in nanoseconds.
#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub time: u64,
    pub cpu: u64,
    pub memory: u64,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Orders {
    /// The new number of halvings, if it changes.
    pub halvings: Option<u32>,
    pub shed: bool,
}

pub(crate) struct Governor {
    max_cpu: Option<f64>,
    max_memory: Option<u64>,
    /// The rate stays at 1 Hz or more.
    most_halvings: u32,
    halvings: u32,
    calm_windows: u32,
    last: Option<Usage>,
    next_shedding: u64,
    shedding_pause: u64,
}

impl Governor {
    /// `None` without limits.
    pub fn new(options: &Options) -> Option<Self> {
        (options.max_cpu.is_some() || options.max_memory.is_some()).then(|| Self {
            max_cpu: options.max_cpu,
            max_memory: options.max_memory,
            most_halvings: options.frequency.ilog2(),
            halvings: 0,
            calm_windows: 0,
            last: None,
            next_shedding: 0,
            shedding_pause: SHEDDING_PAUSES[0],
        })
    }

    pub fn is_due(&self, now: u64) -> bool {
        self.last.is_none_or(|last| now >= last.time + WINDOW)
    }

    pub fn observe(&mut self, usage: Usage) -> Orders {
        let before = self.halvings;
        if let (Some(last), Some(limit)) = (self.last.replace(usage), self.max_cpu) {
            let share = usage.cpu.saturating_sub(last.cpu) as f64 / (usage.time - last.time) as f64;
            self.pace(share / limit);
        }
        Orders {
            halvings: Some(self.halvings).filter(|&now| now != before),
            shed: self.must_shed(usage),
        }
    }

    /// `load` is 1 at the limit.
    fn pace(&mut self, load: f64) {
        self.calm_windows = if load < 0.4 { self.calm_windows + 1 } else { 0 };
        if load > 1.0 {
            let more = (load.log2().ceil() as u32).clamp(1, MOST_HALVINGS_AT_ONCE);
            self.halvings = self.most_halvings.min(self.halvings + more);
        } else if self.calm_windows >= CALM_WINDOWS {
            (self.halvings, self.calm_windows) = (self.halvings.saturating_sub(1), 0);
        }
    }

    fn must_shed(&mut self, usage: Usage) -> bool {
        let is_over = self.max_memory.is_some_and(|limit| usage.memory > limit);
        if usage.time < self.next_shedding {
            return false;
        } else if is_over {
            self.next_shedding = usage.time + self.shedding_pause;
            self.shedding_pause = SHEDDING_PAUSES[1].min(2 * self.shedding_pause);
        } else {
            self.shedding_pause = SHEDDING_PAUSES[0];
        }
        is_over
    }
}

/// How many periods a sample stands for, which depends on when it was taken.
#[derive(Default)]
pub(crate) struct Weights {
    /// The halvings before the last change, and since.
    halvings: [u32; 2],
    changed: u64,
}

impl Weights {
    /// Samples from before the change before this one have all been read by now.
    pub fn change(&mut self, now: u64, halvings: u32) {
        (self.halvings, self.changed) = ([self.halvings[1], halvings], now);
    }

    pub fn at(&self, time: u64) -> u64 {
        1 << self.halvings[usize::from(time >= self.changed)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::target::Target;

    fn governor(max_cpu: Option<f64>, max_memory: Option<u64>) -> Governor {
        let mut options = Options::new(Target::All, 19);
        (options.max_cpu, options.max_memory) = (max_cpu, max_memory);
        Governor::new(&options).unwrap()
    }

    /// The halvings after each window, where the full rate would cost these shares of a CPU.
    fn halvings(costs: &[f64]) -> Vec<u32> {
        let (mut governor, mut cpu) = (governor(Some(0.01), None), 0);
        let windows = (0..).zip([&0.0].into_iter().chain(costs));
        let after = windows.map(|(window, cost)| {
            cpu += (cost * WINDOW as f64) as u64 >> governor.halvings;
            let time = window * WINDOW;
            governor.observe(Usage {
                time,
                cpu,
                memory: 0,
            });
            governor.halvings
        });
        after.skip(1).collect()
    }

    #[test]
    fn the_rate_settles_under_the_limit_and_comes_back() {
        assert_eq!(
            halvings(&[0.009, 0.03, 0.03, 0.03, 0.03, 0.03]),
            [0, 2, 2, 2, 2, 2]
        );
        assert_eq!(
            halvings(&[0.03, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]),
            [2, 2, 2, 1, 1, 1, 0]
        );
    }

    #[test]
    fn the_rate_stays_at_one_hertz_or_more() {
        assert_eq!(halvings(&[1.0, 1.0, 1.0]), [3, 4, 4]);
    }

    #[test]
    fn shedding_that_does_not_help_gets_rarer() {
        let mut governor = governor(None, Some(1));
        let sheds = |&second: &u64| {
            let time = second * SECOND;
            governor
                .observe(Usage {
                    time,
                    cpu: 0,
                    memory: 2,
                })
                .shed
        };
        assert_eq!(Vec::from_iter((0..100).filter(sheds)), [0, 10, 30, 70]);
    }
}
