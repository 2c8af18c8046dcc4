//! Wall time: all of each thread's time, by state and by stack.
//!
//! The scheduler's own accounts say how long a thread ran, waited for a CPU, and did neither.
//! Samples only decide which stacks each of those sums goes to: the CPU clocks' samples for the
//! first, and scans of the thread, at random times, for the other two.

mod account;
mod scanner;

use profiler_unwind::record::{Sample, SchedulerSnapshot, state};
use rustc_hash::FxHashMap;

use self::account::Account;
pub(crate) use self::scanner::Scanner;
use crate::pipeline::raw::RawSample;

const SECOND: u64 = 1_000_000_000;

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
    /// The number of the last scan that saw it.
    seen: u64,
    /// What the last snapshot has set aside for the sample that follows it.
    due: u64,
    /// Its last sample off the CPU, with the time and count of the scans that found it unchanged.
    off_cpu: Option<RawSample>,
}

pub(crate) struct Wall {
    threads: FxHashMap<u32, Thread>,
    /// The mean time between two samples of a running thread.
    period: u64,
    /// False if some CPUs are spared, so that the scheduler counts time that is not ours to show.
    sees_all_cpus: bool,
    scan: u64,
    scans: u64,
    /// When this scan began, and the two before it.
    began: [u64; 3],
    /// The mean time between two scans.
    gap: u64,
    /// What turns the time of this scan into Unix time.
    to_unix: u64,
}

impl Wall {
    pub fn new(period: u64, sees_all_cpus: bool, now: u64) -> Self {
        Self {
            threads: FxHashMap::default(),
            period,
            sees_all_cpus,
            scan: 0,
            scans: 0,
            began: [now; 3],
            gap: period,
            to_unix: 0,
        }
    }

    /// Settles a thread's account. Samples that are finished go to `out`. Returns false if the
    /// snapshot stands for a sample whose stack is not known.
    pub fn snapshot(&mut self, snapshot: &SchedulerSnapshot, out: &mut Vec<RawSample>) -> bool {
        if std::mem::replace(&mut self.scan, snapshot.scan) != snapshot.scan {
            self.next_scan(snapshot.time, out);
        }
        let thread = self.threads.entry(snapshot.tid).or_default();
        thread.seen = self.scans;
        // A command is selected a moment after it is born, so one scan may have passed it by.
        let newborn = (snapshot.born > self.began[2]).then_some(self.gap);
        thread.due = thread.account.settle(snapshot, newborn);
        if snapshot.unchanged == 0 {
            out.extend(thread.off_cpu.take().filter(|off_cpu| off_cpu.count > 0));
            return true;
        }
        let Some(off_cpu) = &mut thread.off_cpu else {
            return false;
        };
        // A sample has one time, so a long wait becomes one sample for each second of the clock.
        let into_second = snapshot.time.wrapping_add(self.to_unix) % SECOND;
        let mut due = thread.due;
        if off_cpu.count > 0 && snapshot.time.saturating_sub(off_cpu.sample.time) > into_second {
            due = due.min(into_second.max(1));
            off_cpu.wall_time += thread.due - due;
            out.push(off_cpu.clone());
            (off_cpu.wall_time, off_cpu.count) = (0, 0);
        }
        off_cpu.sample.time = snapshot.time;
        off_cpu.wall_time += due;
        off_cpu.count += 1;
        true
    }

    fn next_scan(&mut self, time: u64, out: &mut Vec<RawSample>) {
        self.gap = (15 * self.gap + time.saturating_sub(self.began[0])) / 16;
        self.to_unix = crate::host::time::unix_offset();
        self.began = [time, self.began[0], self.began[1]];
        let gone = self
            .threads
            .extract_if(|_, thread| thread.seen < self.scans);
        out.extend(
            gone.filter_map(|(_, thread)| thread.off_cpu)
                .filter(|off_cpu| off_cpu.count > 0),
        );
        self.scans += 1;
    }

    /// The time that a sample stands for.
    pub fn weigh(&mut self, sample: &Sample, periods: u64) -> u64 {
        let thread = self.threads.entry(sample.tid).or_insert_with(|| Thread {
            seen: self.scans,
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

    /// Keeps a sample of an off-CPU thread, for the scans that will find the thread unchanged.
    pub fn remember(&mut self, raw: &RawSample) {
        if let Some(thread) = self.threads.get_mut(&raw.sample.tid) {
            thread.off_cpu = Some(RawSample {
                wall_time: 0,
                count: 0,
                ..raw.clone()
            });
        }
    }

    /// Gives up the time that off-CPU threads have gathered.
    pub fn flush(&mut self, out: &mut Vec<RawSample>) {
        let off_cpu = self
            .threads
            .values_mut()
            .filter_map(|thread| thread.off_cpu.as_mut());
        for off_cpu in off_cpu.filter(|off_cpu| off_cpu.count > 0) {
            out.push(off_cpu.clone());
            (off_cpu.wall_time, off_cpu.count) = (0, 0);
        }
    }
}
