//! One Go process, and its last reading.

use std::sync::Arc;

use profiler_unwind::resident::OomKill;

use super::frames::Frames;
use super::program::{Program, Run};
use super::reading::{Covered, Reading};
use crate::binary::golang::{Heap, HeapError, MAX_BUCKETS};
use crate::binary::source::InMemory;
use crate::pipeline::raw::RawSample;
use crate::process::Remote;

pub(super) enum State {
    Unread,
    Read(Arc<Reading>),
    SwitchedOff,
    Failed(HeapError),
}

/// What the other processes leave to one.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub weight: usize,
    pub buckets: usize,
}

pub(super) struct Followed {
    pub sample: RawSample,
    pub run: Run,
    pub program: Arc<Program>,
    /// `None` until the first reading of a process that ran before profiling began.
    pub covered: Option<Covered>,
    pub state: State,
    /// The most that it has had. They bound its rows and `covered`.
    pub buckets: usize,
    /// Its size in pages when it was last read for being larger than ever.
    pub peak: u64,
    pub is_due: bool,
    pub has_ended: bool,
    pub kill: Option<OomKill>,
}

impl Followed {
    pub fn weight(&self) -> usize {
        match &self.state {
            State::Read(reading) => reading.weight,
            _ => 0,
        }
    }

    /// If the process has ended meanwhile, the reading before stands.
    pub fn read(&mut self, frames: &mut Frames, room: Room) {
        self.is_due = false;
        let state = self.state_now(frames, room);
        self.has_ended = Run::of(self.sample.sample.pid).as_ref() != Some(&self.run);
        let is_dying = self.kill.is_some() && state.is_err();
        if !self.has_ended && !is_dying {
            self.state = state.unwrap_or_else(State::Failed);
        }
    }

    fn state_now(&mut self, frames: &mut Frames, room: Room) -> Result<State, HeapError> {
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
        if buckets.len() > room.buckets {
            return Err(HeapError::TooLong);
        }
        self.buckets = self.buckets.max(buckets.len());
        let covered = self.covered.get_or_insert_with(|| {
            Covered::from_iter(buckets.iter().map(|it| (it.address, it.current.allocated)))
        });
        // Go never frees a bucket.
        if covered.len() > self.buckets {
            return Err(HeapError::Unreadable);
        }
        let mut namer = frames.of(program, pid);
        let reading = Reading::take(
            &heap,
            &buckets,
            covered,
            (program, bias),
            &mut namer,
            room.weight,
        )?;
        Ok(State::Read(Arc::new(reading)))
    }

    pub fn note(&self) -> Option<String> {
        let why = match self.state {
            State::Read(_) => return None,
            State::Unread if self.program.places.is_some() => return None,
            State::Unread => "this Pilotlight knows it in Go 1.18 to 1.27".into(),
            State::SwitchedOff => "it is switched off, as Go's linker does unless the program can \
                read it. Importing net/http/pprof switches it on"
                .into(),
            State::Failed(HeapError::TooLong) => {
                format!("{MAX_BUCKETS} records are read at most, of all processes")
            }
            State::Failed(HeapError::Unreadable) => "it is not readable".into(),
        };
        Some(format!(
            "Go's heap profile of {:?} is missing: {why}. Page faults stand in, but Go reuses \
             pages, so they may charge a leak to code whose objects were freed.",
            self.program.name()
        ))
    }
}
