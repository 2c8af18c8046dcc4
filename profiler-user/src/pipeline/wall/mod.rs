//! Wall time: all of each thread's time, by state and by stack.
//!
//! The scheduler's own accounts say how long a thread ran, waited for a CPU, and did neither.
//! Samples only decide which stacks each of those sums goes to: the CPU clocks' samples for the
//! first, and looks at the thread, at random times, for the other two.

mod account;
mod looker;

use profiler_unwind::record::{Glimpse, Sample, state};
use rustc_hash::FxHashMap;

use self::account::Account;
pub(crate) use self::looker::Looker;
use crate::pipeline::raw::RawSample;

/// The value of the `state` label.
pub(crate) fn state_name(code: u32) -> &'static str {
    match code {
        state::RUNNING => "running",
        state::RUNNABLE => "runnable",
        state::IO => "io",
        _ => "sleeping",
    }
}

#[derive(Default)]
struct Thread {
    account: Account,
    /// The number of the last look that saw it.
    seen: u64,
    /// What the last glimpse has set aside for the sample that follows it.
    due: u64,
    /// Its last sample off the CPU, with the time and count of the looks that found it unchanged.
    resting: Option<RawSample>,
}

pub(crate) struct Wall {
    threads: FxHashMap<u32, Thread>,
    /// The mean time between two samples of a running thread.
    period: u64,
    /// False if some CPUs are spared, so that the scheduler counts time that is not ours to show.
    sees_all_cpus: bool,
    look: u64,
    looks: u64,
    /// When this look began, and the two before it.
    began: [u64; 3],
    /// The mean time between two looks.
    gap: u64,
}

impl Wall {
    pub fn new(period: u64, sees_all_cpus: bool, now: u64) -> Self {
        Self {
            threads: FxHashMap::default(),
            period,
            sees_all_cpus,
            look: 0,
            looks: 0,
            began: [now; 3],
            gap: period,
        }
    }

    /// Settles a thread's account. Samples that are finished go to `out`. Returns false if the
    /// glimpse stands for a sample whose stack is not known.
    pub fn glimpse(&mut self, glimpse: &Glimpse, out: &mut Vec<RawSample>) -> bool {
        if std::mem::replace(&mut self.look, glimpse.look) != glimpse.look {
            self.next_look(glimpse.time, out);
        }
        let thread = self.threads.entry(glimpse.tid).or_default();
        thread.seen = self.looks;
        // A command is selected a moment after it is born, so one look may have passed it by.
        let newborn = (glimpse.born > self.began[2]).then_some(self.gap);
        thread.due = thread.account.settle(glimpse, newborn);
        if glimpse.unchanged == 0 {
            out.extend(thread.resting.take().filter(|resting| resting.count > 0));
            return true;
        }
        let Some(resting) = &mut thread.resting else {
            return false;
        };
        resting.sample.time = glimpse.time;
        resting.wall_time += thread.due;
        resting.count += 1;
        true
    }

    fn next_look(&mut self, time: u64, out: &mut Vec<RawSample>) {
        self.gap = (15 * self.gap + time.saturating_sub(self.began[0])) / 16;
        self.began = [time, self.began[0], self.began[1]];
        let gone = self
            .threads
            .extract_if(|_, thread| thread.seen < self.looks);
        out.extend(
            gone.filter_map(|(_, thread)| thread.resting)
                .filter(|resting| resting.count > 0),
        );
        self.looks += 1;
    }

    /// The time that a sample stands for.
    pub fn weigh(&mut self, sample: &Sample, periods: u64) -> u64 {
        let thread = self.threads.entry(sample.tid).or_insert_with(|| Thread {
            seen: self.looks,
            ..Thread::default()
        });
        match sample.state {
            state::RUNNING if self.sees_all_cpus => {
                thread.account.pay_running(periods * self.period)
            }
            state::RUNNING => periods * self.period,
            _ => thread.due,
        }
    }

    /// Keeps a sample of a resting thread, for the looks that will find the thread unchanged.
    pub fn remember(&mut self, raw: &RawSample) {
        if let Some(thread) = self.threads.get_mut(&raw.sample.tid) {
            thread.resting = Some(RawSample {
                wall_time: 0,
                count: 0,
                ..raw.clone()
            });
        }
    }

    /// Gives up the time that resting threads have gathered.
    pub fn flush(&mut self, out: &mut Vec<RawSample>) {
        let resting = self
            .threads
            .values_mut()
            .filter_map(|thread| thread.resting.as_mut());
        for resting in resting.filter(|resting| resting.count > 0) {
            out.push(resting.clone());
            (resting.wall_time, resting.count) = (0, 0);
        }
    }
}
