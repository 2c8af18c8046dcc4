//! One thread's time that has passed and has not been given to a stack yet.

use profiler_unwind::record::{SchedulerSnapshot, state};

/// Every sample weighs something, so that none drops out of a profile.
const LEAST: i64 = 1_000;
/// The scheduler's count of a running thread's time is up to one tick old.
const LONGEST_TICK: i64 = 10_000_000;

/// All in nanoseconds. A debt is negative while samples have been paid ahead.
#[derive(Default)]
pub(super) struct Account {
    last: Option<SchedulerSnapshot>,
    running: i64,
    runnable: i64,
    asleep: i64,
    /// What samples on the CPU have been paid since the last snapshot, corrections apart.
    advanced: i64,
    /// Time that is neither running nor runnable, although the thread has not slept.
    unexplained: i64,
    /// What the first sample in each of the two states off the CPU gets on top.
    first_extra: [i64; 2],
}

impl Account {
    /// Books the time since the last snapshot, and returns what a sample of this one stands for.
    ///
    /// `newborn` is the mean time between scans, for a thread that began since the last one. The
    /// time after a thread's last sample is never seen. At random times, that is one such gap on
    /// average for each thread that is seen at all, so adding it keeps short lives unbiased.
    pub fn settle(&mut self, now: &SchedulerSnapshot, newborn: Option<u64>) -> u64 {
        let last = match (self.last.filter(|last| last.born == now.born), newborn) {
            (Some(last), _) => last,
            (None, Some(gap)) => {
                *self = Self {
                    advanced: self.advanced,
                    first_extra: [gap as i64; 2],
                    ..Self::default()
                };
                SchedulerSnapshot {
                    time: now.born,
                    ran: 0,
                    queued: 0,
                    sleeps: 0,
                    state: state::RUNNING,
                    ..*now
                }
            }
            (None, None) => {
                *self = Self::default();
                *now
            }
        };
        self.last = Some(*now);
        let since =
            |field: fn(&SchedulerSnapshot) -> u64| field(now).wrapping_sub(field(&last)) as i64;
        let (mut ran, queued) = (since(|at| at.ran), since(|at| at.queued));
        let mut slept = since(|at| at.time) - ran - queued;
        let stayed_awake =
            since(|at| at.sleeps) == 0 && matches!(last.state, state::RUNNING | state::RUNNABLE);
        self.unexplained = if stayed_awake {
            self.unexplained + slept
        } else {
            0
        };
        // What the hypervisor or interrupts took passed while the thread was on a CPU.
        let stolen = (self.unexplained - LONGEST_TICK).max(0);
        (self.unexplained, ran, slept) = (self.unexplained - stolen, ran + stolen, slept - stolen);

        self.running += ran - std::mem::take(&mut self.advanced);
        self.runnable += queued;
        self.asleep += slept;
        let (debt, extra) = match now.state {
            state::RUNNING => return 0,
            // A kernel without CONFIG_SCHED_INFO does not count this state by itself.
            state::RUNNABLE if now.queued > 0 => (&mut self.runnable, &mut self.first_extra[0]),
            _ => (&mut self.asleep, &mut self.first_extra[1]),
        };
        let paid = (*debt).max(LEAST);
        *debt -= paid;
        (paid + std::mem::take(extra)) as u64
    }

    /// What a sample on the CPU stands for: the period, moved gently towards the scheduler's sum.
    pub fn pay_running(&mut self, period: u64) -> u64 {
        let period = period as i64;
        let correction = (self.running / 4).max(-period * 3 / 4);
        self.running -= correction;
        self.advanced += period;
        (period + correction) as u64
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    const MS: u64 = 1_000_000;
    const GAP: u64 = 10 * MS;

    /// Simulates a thread by the millisecond, with a sample and a scan in every tenth on average.
    /// Returns the time paid to each state.
    fn paid(
        life: u64,
        random: &mut fastrand::Rng,
        state_at: impl Fn(u64) -> u32,
        steal: u64,
    ) -> [u64; 4] {
        let (mut account, mut now, mut paid) =
            (Account::default(), SchedulerSnapshot::zeroed(), [0; 4]);
        for ms in 0..life {
            let state = state_at(ms);
            now.sleeps += u64::from(now.state == state::RUNNING && state == state::SLEEPING);
            (now.state, now.time) = (state, now.time + MS);
            now.ran += u64::from(state == state::RUNNING) * (MS - steal);
            now.queued += u64::from(state == state::RUNNABLE) * MS;
            if random.u8(..10) == 0 {
                paid[state as usize] += account.settle(&now, Some(GAP - MS));
            }
            if state == state::RUNNING && random.u8(..10) == 0 {
                paid[0] += account.pay_running(GAP);
            }
        }
        paid
    }

    #[track_caller]
    fn assert_near(paid: u64, ms: u64, share: f64) {
        let error = paid as f64 / (ms * MS) as f64 - 1.0;
        assert!(error.abs() < share, "{} ms for {ms}", paid / MS);
    }

    #[test]
    fn each_state_gets_what_the_scheduler_counted() {
        let state_at = |ms| match ms % 10 {
            0..3 => state::RUNNING,
            3..9 => state::SLEEPING,
            _ => state::RUNNABLE,
        };
        for seed in 0..20 {
            let paid = paid(200_000, &mut fastrand::Rng::with_seed(seed), state_at, 0);
            assert_near(paid[state::RUNNING as usize], 60_000, 0.005);
            assert_near(paid[state::SLEEPING as usize], 120_000, 0.005);
            assert_near(paid[state::RUNNABLE as usize], 20_000, 0.005);
        }
    }

    #[test]
    fn lives_shorter_than_a_gap_add_up() {
        let mut random = fastrand::Rng::with_seed(1);
        let total = (0..50_000)
            .map(|_| paid(4, &mut random, |_| state::SLEEPING, 0)[state::SLEEPING as usize]);
        assert_near(total.sum(), 200_000, 0.03);
    }

    #[test]
    fn stolen_time_counts_as_running() {
        let paid = paid(
            100_000,
            &mut fastrand::Rng::with_seed(1),
            |_| state::RUNNING,
            MS / 5,
        );
        assert_near(paid[state::RUNNING as usize], 100_000, 0.005);
    }
}
