//! Memory: follows the sampled page faults of each process, and checks which of their pages are
//! still there.
//!
//! A fault's stack goes through the pipeline as a sample, like any other. Here it is only a ticket,
//! which the naming thread trades for the stack when it gets a [`Report`].

mod account;
mod followed;
mod ledger;
mod notice;
mod recording;
pub(crate) mod report;
#[cfg(test)]
mod tests;

use std::time::Duration;

use profiler_unwind::resident::{ANONYMOUS, Fault, Move, OomKill, flag};
use rustc_hash::FxHashMap;

use self::account::{Account, Keep, in_bytes};
use self::followed::Followed;
pub(crate) use self::notice::Notice;
use self::recording::Recording;
use self::report::{Owner, Report, Snapshot};
use crate::host::time::{self, MILLISECOND, SECOND};
use crate::pipeline::go_heap::GoHeaps;
use crate::pipeline::options::Options;
use crate::pipeline::raw::RawSample;
use crate::process::resident::{Sizes, Space};

/// The most witnesses, of one process and of all. Each takes about 100 bytes, and its stack.
const MAX_OF_ONE: usize = 8192;
const MAX_OF_ALL: usize = 65_536;
/// After this many faults, the naming thread is told which stacks it may forget.
const MAX_UNREPORTED: usize = 32_768;
const MAX_KILLS: usize = 64;
/// How long samples may follow the end of their process.
const GRACE: u64 = 2 * SECOND;
/// How often a recording checks its processes, any of which may be about to end.
const RECORDING_ROUND: u64 = 50 * MILLISECOND;
/// Checks between two profiles take this part of the time at most, in a recording and in an
/// agent, once they have used up their credit.
const SHARES: [u64; 2] = [10, 500];
const CREDIT: u64 = 250 * MILLISECOND;

pub(crate) struct Memory {
    processes: FxHashMap<u32, Followed>,
    /// The last snapshots of processes that the OOM killer has ended, until they are reported.
    killed: Vec<Snapshot>,
    recording: Option<Recording>,
    go_heaps: GoHeaps,
    keep: Keep,
    /// When the time that checks have taken will have been made up for.
    rested: u64,
    last_round: u64,
    reported: u64,
    unreported: usize,
    /// When faults were last seen. After that, no check would be true.
    stopped: Option<u64>,
    lost: FxHashMap<&'static str, u64>,
}

impl Memory {
    pub fn new(options: &Options, go_heaps: GoHeaps) -> Self {
        Self {
            go_heaps,
            processes: FxHashMap::default(),
            killed: Vec::new(),
            recording: (!options.is_continuous).then(|| Recording::new(options)),
            keep: match (options.is_continuous, options.memory_peak) {
                (true, _) => Keep::Nothing,
                (_, true) => Keep::Peak,
                _ => Keep::Last,
            },
            rested: 0,
            last_round: 0,
            reported: time::monotonic(),
            unreported: 0,
            stopped: None,
            lost: FxHashMap::default(),
        }
    }

    /// The longest that the sampler may sleep.
    pub fn patience(&self) -> Duration {
        match self.recording {
            Some(_) => Duration::from_nanos(RECORDING_ROUND),
            None => Duration::MAX,
        }
    }

    pub fn lose(&mut self, reason: &'static str, count: u64) {
        *self.lost.entry(reason).or_default() += count;
    }

    /// Whether there is no need to [introduce](Self::introduce) it.
    pub fn knows(&self, pid: u32) -> bool {
        self.stopped.is_some() || self.processes.contains_key(&pid)
    }

    /// Starts on a process that the kernel has not sampled, with a sample that was made up for it.
    pub fn introduce(&mut self, sample: RawSample, owner: Owner, sizes: Sizes) {
        self.go_heaps.observe(&sample, true);
        let followed = self.open(sample.sample.pid, sample.sample.time, owner, sizes);
        followed.sample = Some(sample);
    }

    fn open(&mut self, pid: u32, since: u64, owner: Owner, sizes: Sizes) -> &mut Followed {
        let followed = Followed::new(Account::new(owner, sizes, self.keep), since);
        self.processes.entry(pid).insert_entry(followed).into_mut()
    }

    /// `is_fork` says whether a process still runs its parent's program.
    pub fn notice(&mut self, notice: &Notice, is_fork: impl FnOnce(u32) -> bool) {
        match notice {
            Notice::Fault(fault) => self.fault(fault, is_fork),
            Notice::Move(change) => self.moved(change),
            Notice::Kill(kill) => self.kill(kill),
        }
    }

    fn fault(&mut self, fault: &Fault, is_fork: impl FnOnce(u32) -> bool) {
        let is_same = |it: &Followed| {
            it.image
                .map_or(it.ended.is_none() || it.kill.is_some(), |it| {
                    it.0 == fault.image
                })
        };
        if !self.processes.get(&fault.pid).is_some_and(is_same) {
            let (owner, sizes) = match is_fork(fault.pid) {
                true => (Owner::Parent, in_bytes(fault.resident)),
                false => (Owner::Before, Sizes::default()),
            };
            self.open(fault.pid, fault.ticket, owner, sizes);
        }
        if let Some(followed) = self.processes.get_mut(&fault.pid) {
            followed.image.get_or_insert((fault.image, fault.ticket));
            followed.is_due |= fault.flags & flag::GROWN != 0;
            if fault.flags & flag::GROWN != 0 {
                self.go_heaps
                    .has_grown(fault.pid, fault.resident[ANONYMOUS]);
            }
            followed.account.add(fault);
            followed.account.ledger.shrink_to(MAX_OF_ONE);
            self.unreported += 1;
        }
    }

    fn moved(&mut self, change: &Move) {
        let followed = self.processes.get_mut(&change.pid);
        if let Some(followed) =
            followed.filter(|it| it.image.is_some_and(|it| it.0 == change.image))
        {
            followed.account.ledger.follow(change);
        }
    }

    fn kill(&mut self, kill: &OomKill) {
        self.go_heaps.is_killed(kill);
        if let Some(followed) = self.processes.get_mut(&kill.pid) {
            if kill.resident != [0; 4] {
                followed.account.notice(in_bytes(kill.resident), kill.time);
            }
            followed.kill.get_or_insert(*kill);
            // With luck it has not run since.
            followed.check(kill.pid, kill.time);
            followed.end(kill.time);
        }
    }

    /// Takes each process's labels from the latest of these samples.
    pub fn observe(&mut self, samples: &[RawSample], is_fork: impl Fn(u32) -> bool) {
        for raw in samples.iter().rev() {
            let pid = raw.sample.pid;
            if !self.knows(pid) && raw.user.is_some() {
                let (owner, sizes) = match is_fork(pid).then(|| Space::of(pid)).flatten() {
                    Some(space) => (Owner::Parent, space.sizes),
                    None => (Owner::Before, Sizes::default()),
                };
                self.open(pid, raw.sample.time, owner, sizes);
            }
            if let Some(followed) = self.processes.get_mut(&pid) {
                followed.observe(raw);
                if let Some(sample) = &followed.sample
                    && sample.sample.time == raw.sample.time
                {
                    self.go_heaps.observe(sample, false);
                }
            }
        }
    }

    /// `ended` has the time and PID of each exit and `exec` since the last call.
    pub fn tend(&mut self, now: u64, ended: &[(u64, u32)]) {
        if self.stopped.is_some() {
            return;
        }
        for &(time, pid) in ended {
            if let Some(followed) = self.processes.get_mut(&pid) {
                followed.exit_or_exec(pid, time, now);
            }
        }
        let is_round = self.recording.is_some() && now >= self.last_round + RECORDING_ROUND;
        let share = SHARES[usize::from(self.recording.is_none())];
        if self.rested < now + CREDIT * share {
            let start = time::thread_cpu();
            let is_due = |it: &Followed| it.is_due || is_round;
            let due = self.processes.iter_mut().filter(|(_, it)| is_due(it));
            if due.map(|(&pid, it)| it.check(pid, now)).count() > 0 {
                self.rested = self.rested.max(now) + (time::thread_cpu() - start) * share;
            }
            self.last_round = if is_round { now } else { self.last_round };
        }
        self.retire(|it| it.ended.is_some_and(|ended| ended + GRACE < now));
        self.keep_to_limit();
    }

    fn retire(&mut self, is_over: impl Fn(&Followed) -> bool) {
        for (_, followed) in self.processes.extract_if(|_, it| is_over(it)) {
            if followed.kill.is_some() && self.killed.len() < MAX_KILLS {
                self.killed.extend(followed.snapshot());
            } else if let Some((recording, sample)) = self.recording.as_mut().zip(followed.sample) {
                recording.add_ended(sample, followed.account);
            }
        }
    }

    fn keep_to_limit(&mut self) {
        let count = |it: &Followed| it.account.ledger.len();
        let mut most = MAX_OF_ONE;
        while most > 1 && self.processes.values().map(count).sum::<usize>() > MAX_OF_ALL {
            most /= 2;
            (self.processes.values_mut()).for_each(|it| it.account.ledger.shrink_to(most));
        }
    }

    /// A report without snapshots, if one is due.
    pub fn release(&mut self, now: u64) -> Option<Report> {
        (self.unreported > MAX_UNREPORTED).then(|| self.live(now))
    }

    fn live(&mut self, now: u64) -> Report {
        self.unreported = 0;
        let accounts = self.processes.values().map(|it| &it.account);
        let entries = accounts.clone().flat_map(|it| it.ledger.entries());
        let ended = self.recording.iter().flat_map(Recording::ended);
        let past = self.killed.iter().chain(ended).flat_map(|it| &it.holdings);
        let past =
            (accounts.flat_map(|it| &it.kept).chain(past)).filter_map(|it| it.owner.ticket());
        Report {
            live: entries.map(|it| it.ticket).chain(past).collect(),
            until: now,
            ..Report::default()
        }
    }

    fn check_all(&mut self, now: u64) {
        let count: usize = self
            .processes
            .values()
            .map(|it| it.account.ledger.len())
            .sum();
        for (&pid, followed) in &mut self.processes {
            followed.check(pid, now);
            if followed.account.ledger.len() < MAX_OF_ONE / 4 && count < MAX_OF_ALL / 4 {
                followed.account.ledger.relax();
            }
        }
    }

    /// Makes the last check.
    pub fn stop(&mut self, now: u64) {
        self.check_all(now);
        self.stopped = Some(now);
    }

    /// Checks every process. Unless `is_complete`, some samples still wait for their stacks, and the
    /// processes that have been killed are left for the next report.
    pub fn report(&mut self, now: u64, is_complete: bool) -> Report {
        let now = self.stopped.unwrap_or_else(|| {
            self.check_all(now);
            now
        });
        let reported = self.reported;
        let is_nameless = |it: &Followed| it.sample.is_none() && it.since < reported;
        self.retire(|it| is_complete && (it.ended.is_some() || is_nameless(it)));
        let living = self.processes.values().filter(|it| it.ended.is_none());
        let mut notes = Vec::new();
        let mut snapshots = match &mut self.recording {
            None => living.filter_map(Followed::snapshot).collect(),
            Some(recording) => {
                let living = living.filter_map(|it| Some((it.sample.clone()?, &it.account)));
                recording.snapshots(living, &mut notes)
            }
        };
        let is_overdue = |it: &mut Snapshot| it.kill.is_some_and(|kill| kill.time < reported);
        snapshots.extend((self.killed).extract_if(.., |it| is_complete || is_overdue(it)));
        Report {
            snapshots: Some(snapshots),
            go_heaps: Some(self.go_heaps.cut()),
            since: std::mem::replace(&mut self.reported, now),
            lost: self.lost.drain().collect(),
            notes,
            ..self.live(now)
        }
    }
}
