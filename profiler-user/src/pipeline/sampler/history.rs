//! Replays process events in step with the samples, and falls back on `/proc`.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::kernel::bpf::Selection;
use crate::kernel::perf::Cpus;
use crate::pipeline::generated::News;
use crate::process::{BpfChange, Event, Process, Tracker, procfs};
use crate::runtimes::Remap;

pub(super) struct History {
    tracker: Tracker,
    /// In order of time, and all later than the last sample.
    events: VecDeque<(u64, Event)>,
    /// By PID, the time of the last fork or `exec` among them.
    last_starts: FxHashMap<u32, u64>,
    replayed_until: u64,
    selection: Option<Selection>,
    /// Since the last [`Self::report`].
    remaps: Vec<Remap>,
    bpf: Vec<(u64, BpfChange)>,
    ended: Vec<(u64, u32)>,
    has_gaps: bool,
}

impl History {
    pub fn new(selection: Option<Selection>) -> Self {
        Self {
            tracker: Tracker::default(),
            events: VecDeque::new(),
            last_starts: FxHashMap::default(),
            replayed_until: 0,
            selection,
            remaps: Vec::new(),
            bpf: Vec::new(),
            ended: Vec::new(),
            has_gaps: false,
        }
    }

    /// Call this after reading samples, so that every event before them is here.
    pub fn collect(&mut self, cpus: &mut Cpus, now: u64) {
        let mut events = Vec::from(std::mem::take(&mut self.events));
        cpus.read_events(now, &mut events);
        events.sort_by_key(|(time, _)| *time);
        let starts = events.iter().filter_map(|(time, event)| match event {
            Event::Fork { pid, .. } | Event::Exec { pid } => Some((*pid, *time)),
            _ => None,
        });
        self.last_starts = starts.collect();
        self.events = events.into();
    }

    pub fn advance_to(&mut self, until: u64) {
        while let Some((time, event)) = self.events.pop_front_if(|(time, _)| *time <= until) {
            if let Event::Bpf(change) = event {
                self.bpf.push((time, change));
                continue;
            }
            match &event {
                Event::Map { pid, mapping } if self.tracker.get(*pid).is_some() => {
                    self.remaps.push(Remap::new(time, *pid, mapping));
                }
                Event::Exec { pid } | Event::Exit { pid } => self.ended.push((time, *pid)),
                Event::Lost => self.has_gaps = true,
                _ => {}
            }
            let wanted = |pid| {
                self.selection
                    .as_ref()
                    .is_none_or(|selection| selection.contains(pid))
            };
            self.tracker.observe(time, event, wanted);
        }
        self.tracker.expire(until);
        self.replayed_until = until;
    }

    /// Hands over the code that has been mapped since the last call, which is all up to `now`.
    /// Returns the time and PID of each exit and `exec`.
    pub fn report(&mut self, now: u64, news: &mut News) -> Vec<(u64, u32)> {
        news.remaps = std::mem::take(&mut self.remaps);
        news.bpf = std::mem::take(&mut self.bpf);
        news.has_gaps = std::mem::take(&mut self.has_gaps);
        news.until = now;
        std::mem::take(&mut self.ended)
    }

    pub fn forget_all(&mut self) {
        self.has_gaps = true;
        self.tracker = Tracker::default();
    }

    /// Whether its PID has passed to another program, or another process, since the last sample.
    pub fn is_replaced_later(&self, process: u32) -> bool {
        let last = self.last_starts.get(&process);
        last.is_some_and(|&time| time > self.replayed_until)
    }

    /// Like [`Self::process`], but it reads nothing.
    pub fn known(&self, pid: u32) -> Option<&Process> {
        self.tracker.get(pid)
    }

    /// `code` is an address that the process is known to run.
    pub fn process(&mut self, pid: u32, code: Option<u64>) -> Option<&Process> {
        let knows = |process: &Process| {
            code.is_none_or(|code| process.space.find(code).is_some_and(|m| m.file().is_some()))
        };
        // Code that `mremap` has moved is one thing that no event reports.
        if !self.tracker.get(pid).is_some_and(knows)
            && let Ok(process) = procfs::read(pid)
            && let Some(status) = procfs::status(pid).filter(|status| status.running)
        {
            self.tracker.insert(process);
            // No event will tell of the end of its other threads.
            if status.has_ended {
                (self.tracker).observe(self.replayed_until, Event::Exit { pid }, |_| false);
            }
        }
        self.tracker.get(pid)
    }
}
