//! Any generator of code that writes `/tmp/perf-PID.map`.
//!
//! Its lines have no times, so the file is polled while it changes: that is what dates them.

mod format;

use std::rc::Rc;

use profiler_unwind::frame::Frame;

pub(super) use self::format::Lines;
use super::logs::{Log, Target};
use super::{Changes, Functions, Generator, Instance, Sources, Status, Update, generated_address};
use crate::host::time::{MILLISECOND, SECOND, monotonic};

/// How often it is polled while it and its process have both been active lately.
const POLL: u64 = 20 * MILLISECOND;
const LATELY: u64 = 3 * SECOND;

struct Attached {
    target: Option<Rc<Target>>,
    log: Log,
    last_sampled: u64,
    last_read: u64,
}

pub(super) fn attach(generator: &Generator) -> Box<dyn Instance> {
    Box::new(Attached {
        target: generator.target.clone(),
        log: Log::new(Box::new(Lines), generator.writer),
        last_sampled: 0,
        last_read: 0,
    })
}

impl Attached {
    fn read(&mut self) {
        self.log.refresh();
        self.last_read = monotonic();
    }
}

impl Instance for Attached {
    fn name(&mut self, frame: Frame, sources: &Sources) -> Option<Functions> {
        self.log.name(generated_address(frame)?, sources.time)
    }

    fn refresh(&mut self, changes: &Changes) -> Vec<Update> {
        let times = changes.samples.iter().map(|sample| sample.time);
        self.last_sampled = times.fold(self.last_sampled, u64::max);
        self.log.mark_sampled(changes);
        if let Some(target) = &self.target {
            self.log.follow(target.perf_map());
        }
        self.read();
        Vec::new()
    }

    fn next_poll(&self) -> Option<u64> {
        let active = self.log.changed_at().min(self.last_sampled);
        (self.log.is_open() && self.last_read < active + LATELY).then_some(self.last_read + POLL)
    }

    fn poll(&mut self) {
        // Several processes' maps are read in one waking.
        if self
            .next_poll()
            .is_some_and(|due| due <= monotonic() + POLL / 2)
        {
            self.read();
        }
    }

    fn heap_bytes(&self) -> usize {
        self.log.bytes()
    }

    fn status(&self) -> Status {
        self.log.status()
    }
}
