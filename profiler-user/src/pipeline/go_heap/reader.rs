//! Follows the Go processes, and decides when each is read.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use profiler_unwind::resident::OomKill;
use rustc_hash::FxHashMap;
use rustix::time::{ClockId, clock_gettime};

use super::frames::Frames;
use super::program::{Program, Programs, Run};
use super::reading::{Covered, Reading};
use super::{Notice, Report, Snapshot};
use crate::binary::golang::{Heap, HeapError, MAX_BUCKETS};
use crate::binary::source::InMemory;
use crate::host::time::{self, MILLISECOND, SECOND};
use crate::pipeline::options::Options;
use crate::pipeline::raw::RawSample;
use crate::process::Remote;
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

enum State {
    Unread,
    Read(Arc<Reading>),
    SwitchedOff,
    Failed(HeapError),
}

struct Followed {
    sample: RawSample,
    run: Run,
    program: Arc<Program>,
    /// `None` until the first reading of a process that ran before profiling began.
    covered: Option<Covered>,
    state: State,
    is_due: bool,
    has_ended: bool,
    kill: Option<OomKill>,
}

impl Followed {
    fn weight(&self) -> usize {
        match &self.state {
            State::Read(reading) => reading.weight,
            _ => 0,
        }
    }

    /// If the process has ended meanwhile, the reading before stands.
    fn read(&mut self, frames: &mut Frames, room: usize) {
        self.is_due = false;
        let state = self.state_now(frames, room);
        self.has_ended = Run::of(self.sample.sample.pid).as_ref() != Some(&self.run);
        let is_dying = self.kill.is_some() && state.is_err();
        if !self.has_ended && !is_dying {
            self.state = state.unwrap_or_else(State::Failed);
        }
    }

    fn state_now(&mut self, frames: &mut Frames, room: usize) -> Result<State, HeapError> {
        let (pid, program) = (self.sample.sample.pid, &self.program);
        let Some((places, bias)) = program.places.zip(self.run.bias(program)) else {
            return Ok(State::Unread);
        };
        let memory = Remote(pid);
        let heap = Heap::open(InMemory::at(&memory, 0), places, bias);
        let heap = heap.ok_or(HeapError::Unreadable)?;
        if heap.rate == 0 {
            return Ok(State::SwitchedOff);
        }
        let buckets = heap.buckets()?;
        let covered = self.covered.get_or_insert_with(|| {
            Covered::from_iter(buckets.iter().map(|it| (it.address, it.current.allocated)))
        });
        if covered.len() > MAX_BUCKETS {
            return Err(HeapError::TooLong);
        }
        let mut namer = frames.of(program, pid);
        let reading = Reading::take(&heap, &buckets, covered, (program, bias), &mut namer, room)?;
        Ok(State::Read(Arc::new(reading)))
    }

    fn note(&self) -> Option<String> {
        let why = match self.state {
            State::Read(_) => return None,
            State::Unread if self.program.places.is_some() => return None,
            State::Unread => "this Pilotlight knows it in Go 1.18 to 1.27".into(),
            State::SwitchedOff => "it is switched off, as Go's linker does unless the program can \
                read it. Importing net/http/pprof switches it on"
                .into(),
            State::Failed(HeapError::TooLong) => format!("it has over {MAX_BUCKETS} records"),
            State::Failed(HeapError::Unreadable) => "it is not readable".into(),
        };
        Some(format!(
            "Go's heap profile of {:?} is missing: {why}. Page faults stand in, but Go reuses \
             pages, so they may charge a leak to code whose objects were freed.",
            self.program.name()
        ))
    }
}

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
            followed.is_due |= notice.has_grown;
            if notice.kill.is_some() && followed.kill.is_none() {
                followed.kill = notice.kill;
                // With luck it has not run since.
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
        let mut weight: usize = all.map(Followed::weight).sum();
        for followed in self.processes.values_mut() {
            if !followed.has_ended && is_wanted(followed) {
                weight -= followed.weight();
                followed.read(&mut self.frames, MAX_WEIGHT.saturating_sub(weight));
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
