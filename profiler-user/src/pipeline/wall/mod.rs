//! Wall time: all of each thread's time, by state and by stack.
//!
//! The scheduler's own accounts say how long a thread ran, waited for a CPU, and did neither.
//! Samples only decide which stacks each of those sums goes to: the CPU clocks' samples for the
//! first, and scans of the thread, at random times, for the other two.

mod account;
mod holders;
mod scanner;

use std::sync::Arc;

use profiler_unwind::record::{Sample, SchedulerSnapshot, state};
use profiler_unwind::stop::Stop;
use profiler_unwind::wait::lock::Lock;
use profiler_unwind::wait::{Holding, Wait};
use rustc_hash::FxHashMap;

use self::account::Account;
use self::holders::Holders;
pub(crate) use self::scanner::Scanner;
use crate::pipeline::cause::Cause;
use crate::pipeline::raw::{RawSample, Waiting};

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
    /// The time and the state in its last snapshot.
    time: u64,
    state: u32,
    /// What it has waited for since it last ran.
    cause: Option<Arc<Cause>>,
    /// The lock, if that is one, and its owner at the last scan.
    lock: Option<(Lock, u64)>,
}

impl Thread {
    /// Adds what is due to the sample that it has. `to_unix` turns its time into Unix time.
    fn gather(&mut self, to_unix: u64, out: &mut Vec<RawSample>) {
        let Some(off_cpu) = &mut self.off_cpu else {
            return;
        };
        // A sample has one time, so a long wait becomes one sample for each second of the clock.
        let into_second = self.time.wrapping_add(to_unix) % SECOND;
        let mut due = self.due;
        if off_cpu.count > 0 && self.time.saturating_sub(off_cpu.sample.time) > into_second {
            due = due.min(into_second.max(1));
            off_cpu.wall_time += self.due - due;
            give_up(off_cpu, out);
        }
        off_cpu.sample.time = self.time;
        off_cpu.wall_time += due;
        off_cpu.count += 1;
    }
}

/// Passes on what a sample has gathered, and keeps it for more.
fn give_up(off_cpu: &mut RawSample, out: &mut Vec<RawSample>) {
    if off_cpu.count > 0 {
        out.push(off_cpu.clone());
        (off_cpu.wall_time, off_cpu.count) = (0, 0);
    }
}

pub(crate) struct Wall {
    threads: FxHashMap<u32, Thread>,
    /// The threads that wait for a lock in this scan. Their time is booked at its end, when the
    /// holders are known.
    blocked: Vec<u32>,
    holders: Holders,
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
            blocked: Vec::new(),
            holders: Holders::default(),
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
        (thread.time, thread.state) = (snapshot.time, snapshot.state);
        if snapshot.unchanged == 0 {
            (thread.cause, thread.lock) = (None, None);
            out.extend(thread.off_cpu.take().filter(|off_cpu| off_cpu.count > 0));
            return true;
        }
        match &mut thread.lock {
            _ if thread.off_cpu.is_none() => return false,
            Some((_, owner)) => {
                *owner = 0;
                self.blocked.push(snapshot.tid);
            }
            None => thread.gather(self.to_unix, out),
        }
        true
    }

    /// Takes a record that follows a snapshot. `rest` is what comes after `wait` in it.
    pub fn wait(&mut self, wait: &Wait, rest: &[u8]) {
        if let Some(thread) = self.threads.get_mut(&wait.tid) {
            let cause = || Arc::new(Cause::new(wait, rest, thread.state == state::IO));
            thread.cause.get_or_insert_with(cause);
            thread.lock = (wait.lock != Lock::NONE).then_some((wait.lock, wait.owner));
        }
    }

    pub fn holding(&mut self, holding: Holding) {
        self.holders.note(holding);
    }

    fn book_blocked(&mut self, out: &mut Vec<RawSample>) {
        self.holders.see_off_cpu(|tid, time| {
            let thread = self.threads.get(&tid).filter(|it| it.time == time)?;
            thread.off_cpu.as_ref()
        });
        for tid in self.blocked.drain(..) {
            let Some(thread) = self.threads.get_mut(&tid) else {
                continue;
            };
            if let Some(off_cpu) = &mut thread.off_cpu {
                let image = off_cpu.sample.image;
                let holder = (thread.lock).and_then(|it| self.holders.of(&(image, it.0, it.1)));
                let before = off_cpu.holder().map(holders::key);
                if before != holder.map(|it| holders::key(it)) {
                    give_up(off_cpu, out);
                }
                if let Some(wait) = &mut off_cpu.wait {
                    wait.holder = holder.cloned();
                }
            }
            thread.gather(self.to_unix, out);
        }
    }

    fn next_scan(&mut self, time: u64, out: &mut Vec<RawSample>) {
        self.book_blocked(out);
        self.holders.next_scan(time);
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

    /// What the thread of a sample waits for. Nothing is sure of one that woke during its walk.
    pub fn waiting(&self, raw: &RawSample) -> Option<Waiting> {
        let has_woken = raw.user.as_ref().is_some_and(|it| it.stop == Stop::Woke);
        (raw.sample.state != state::RUNNING && !has_woken).then_some(())?;
        Some(Waiting {
            cause: self.threads.get(&raw.sample.tid)?.cause.clone()?,
            holder: None,
        })
    }

    /// Passes a sample on, at once or when the holder of its lock is known. One off the CPU is also
    /// kept, for the scans that will find its thread unchanged.
    pub fn pass(&mut self, raw: RawSample, out: &mut Vec<RawSample>) {
        if raw.sample.state == state::RUNNING {
            self.holders.see_running(&raw);
        } else if let Some(thread) = self.threads.get_mut(&raw.sample.tid) {
            thread.off_cpu = Some(RawSample {
                wall_time: 0,
                count: 0,
                ..raw.clone()
            });
            if thread.lock.is_some() {
                return self.blocked.push(raw.sample.tid);
            }
        }
        out.push(raw);
    }

    /// Gives up the time that off-CPU threads have gathered.
    pub fn flush(&mut self, out: &mut Vec<RawSample>) {
        self.book_blocked(out);
        let threads = self.threads.values_mut();
        (threads.filter_map(|thread| thread.off_cpu.as_mut())).for_each(|it| give_up(it, out));
    }
}
