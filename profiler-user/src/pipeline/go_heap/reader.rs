//! Follows the Go processes, and decides when each is read.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use rustc_hash::FxHashMap;
use rustix::time::{ClockId, clock_gettime};

use super::followed::{Followed, Room, State};
use super::frames::Frames;
use super::program::{Programs, Run};
use super::reading::Covered;
use super::{Notice, Report, Snapshot};
use crate::binary::golang::MAX_BUCKETS;
use crate::host::time::{self, MILLISECOND, SECOND};
use crate::pipeline::options::Options;
use crate::pipeline::raw::RawSample;
use crate::process::target::Target;

const MAX_PROCESSES: usize = 1024;
/// The frames in the readings of all processes, at eight bytes each.
const MAX_WEIGHT: usize = 1 << 20;
const REMEMBERED_IMAGES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const MAX_NOTES: usize = 16;
const RECORDING_ROUND: u64 = 20 * MILLISECOND;
/// Readings between two profiles take this part of the time at most, in a recording and in an
/// agent, once they have used up their credit.
const SHARES: [u64; 2] = [20, 1000];
const CREDIT: u64 = 100 * MILLISECOND;

pub(super) struct Reader {
    processes: FxHashMap<u32, Followed>,
    /// Those whose PIDs have passed on, until they are reported.
    replaced: Vec<Followed>,
    programs: Programs,
    /// The process images that have been looked at.
    seen: LruCache<u64, ()>,
    frames: Frames,
    is_recording: bool,
    is_of_command: bool,
    is_crowded: bool,
    /// In clock ticks since boot.
    began: u64,
    last_round: u64,
    /// When the time that readings have taken will have been made up for.
    rested: u64,
}

impl Reader {
    pub fn new(options: &Options) -> Self {
        let mut seen = LruCache::unbounded();
        seen.resize(REMEMBERED_IMAGES);
        let boot = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
        Self {
            processes: FxHashMap::default(),
            replaced: Vec::new(),
            programs: Programs::new(),
            seen,
            frames: Frames::default(),
            is_recording: !options.is_continuous,
            is_of_command: options.target == Target::Commands,
            is_crowded: false,
            began: boot.as_nanos() as u64 / (SECOND / rustix::param::clock_ticks_per_second()),
            last_round: 0,
            rested: 0,
        }
    }

    fn share(&self) -> u64 {
        SHARES[usize::from(!self.is_recording)]
    }

    /// How long it is until a reading is due.
    pub fn patience(&self, now: u64) -> Duration {
        let living = || self.processes.values().filter(|it| !it.has_ended);
        let wanted = match self.is_recording {
            _ if living().any(|it| it.is_due) => now,
            true if living().next().is_some() => self.last_round + RECORDING_ROUND,
            _ => return Duration::MAX,
        };
        let allowed = self.rested.saturating_sub(CREDIT * self.share());
        Duration::from_nanos(wanted.max(allowed).saturating_sub(now))
    }

    pub fn take_in(&mut self, notices: FxHashMap<u32, Notice>) {
        for (pid, notice) in notices {
            if let Some(sample) = notice.sample {
                self.observe(pid, sample);
            }
            let Some(followed) = self.processes.get_mut(&pid) else {
                continue;
            };
            followed.is_due |= notice.size.is_some();
            // A process can be a sixteenth larger than ever only so often, so this needs no budget.
            let peak = (notice.size).filter(|&size| size > followed.peak + followed.peak / 16);
            followed.peak = peak.unwrap_or(followed.peak);
            // With luck, one that was killed has not run since.
            let is_killed = notice.kill.is_some() && followed.kill.is_none();
            followed.kill = followed.kill.or(notice.kill);
            if is_killed || peak.is_some() {
                self.read(|it| it.sample.sample.pid == pid);
            }
        }
    }

    fn observe(&mut self, pid: u32, sample: RawSample) {
        let (image, known) = (sample.sample.image, self.processes.get_mut(&pid));
        let is_new = self.seen.get(&image).is_none();
        let run = is_new.then(|| Run::of(pid)).flatten();
        if run.is_some() {
            self.seen.put(image, ());
        }
        if let Some(known) = known
            && (known.sample.sample.image == image || run.as_ref() == Some(&known.run))
        {
            known.sample = sample;
            return;
        }
        let Some(run) = run else { return };
        if let Some(old) = self.processes.remove(&pid) {
            let has_ended = true;
            self.replaced.push(Followed { has_ended, ..old });
        }
        let Some(program) = (!run.is_fork).then(|| self.programs.of(pid)).flatten() else {
            return;
        };
        if self.processes.len() + self.replaced.len() >= MAX_PROCESSES {
            self.is_crowded = true;
            self.seen.pop(&image);
            return;
        }
        let followed = Followed {
            sample,
            covered: (run.started >= self.began).then(Covered::default),
            run,
            program,
            state: State::Unread,
            buckets: 0,
            peak: 0,
            is_due: true,
            has_ended: false,
            kill: None,
        };
        self.processes.insert(pid, followed);
    }

    pub fn read_those_due(&mut self) {
        let now = time::monotonic();
        if self.patience(now).is_zero() {
            let is_round = self.is_recording;
            self.read(|it| it.is_due || is_round);
            self.last_round = now;
            self.rested = self.rested.max(now) + (time::monotonic() - now) * self.share();
        }
    }

    fn read(&mut self, is_wanted: impl Fn(&Followed) -> bool) {
        let all = self.processes.values().chain(&self.replaced);
        let mut weight: usize = all.clone().map(Followed::weight).sum();
        let mut buckets: usize = all.map(|it| it.buckets).sum();
        for followed in self.processes.values_mut() {
            if !followed.has_ended && is_wanted(followed) {
                weight -= followed.weight();
                buckets -= followed.buckets;
                let room = Room {
                    weight: MAX_WEIGHT.saturating_sub(weight),
                    buckets: MAX_BUCKETS.saturating_sub(buckets),
                };
                followed.read(&mut self.frames, room);
                buckets += followed.buckets;
                weight += followed.weight();
            }
        }
    }

    pub fn report(&mut self) -> Report {
        self.frames.trim();
        self.read(|_| true);
        let is_over = |it: &Followed| it.has_ended || it.kill.is_some();
        let mut ended = std::mem::take(&mut self.replaced);
        ended.extend((self.processes.extract_if(|_, it| is_over(it))).map(|(_, it)| it));
        // As for resident memory.
        let shows_ended = self.is_recording && (self.is_of_command || self.processes.is_empty());
        let (mut snapshots, mut notes) = (Vec::new(), BTreeSet::new());
        for followed in self.processes.values_mut().chain(&mut ended) {
            notes.extend(followed.note());
            if let State::Read(reading) = &followed.state {
                reading.cover(followed.covered.get_or_insert_default());
                snapshots.push(Snapshot {
                    process: followed.sample.clone(),
                    reading: reading.clone(),
                    kill: followed.kill,
                    is_held: !followed.has_ended || followed.kill.is_some() || shows_ended,
                });
                // Its allocations must not be reported again if the next reading fails.
                followed.state = State::Read(Arc::new(reading.without_allocations()));
            }
        }
        let mut notes = Vec::from_iter(notes.into_iter().take(MAX_NOTES));
        if std::mem::take(&mut self.is_crowded) {
            notes.push(format!(
                "Go's heap profile is read from {MAX_PROCESSES} processes at most."
            ));
        }
        Report { snapshots, notes }
    }
}
