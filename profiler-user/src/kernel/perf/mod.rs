//! The perf events on each CPU: clocks that take samples, and a ring of process events.

mod clocks;
mod event;
mod events;
mod ring;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use anyhow::{Context, Result};
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};
use perf_event_open_sys::ioctls;

use self::clocks::Clocks;
pub use self::event::Event;
use self::ring::Ring;
use crate::host;
use crate::host::cpus::CpuChoice;
use crate::kernel::Settings;
use crate::kernel::events::Event as ProcessEvent;

fn open(attributes: &mut perf_event_attr, cpu: u32) -> io::Result<OwnedFd> {
    attributes.size = size_of::<perf_event_attr>() as u32;
    let flags = PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the attributes are initialised, and state their own size.
    let fd = unsafe { perf_event_open_sys::perf_event_open(attributes, -1, cpu as i32, -1, flags) };
    // SAFETY: a descriptor that the call returns is new and ours.
    checked(fd).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

/// An event that runs a program in place of writing each sample.
fn open_with(
    attributes: &mut perf_event_attr,
    cpu: u32,
    program: BorrowedFd,
) -> io::Result<OwnedFd> {
    let event = open(attributes, cpu)?;
    // SAFETY: both descriptors are open.
    checked(unsafe { ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32) })?;
    Ok(event)
}

fn checked(status: i32) -> io::Result<i32> {
    if status < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(status)
    }
}

struct Cpu {
    ring: Ring,
    clocks: Option<Clocks>,
    faults: Option<OwnedFd>,
}

/// The events of every CPU that is online.
pub(crate) struct Cpus {
    cpus: BTreeMap<u32, Cpu>,
    ring_bytes: usize,
    frequency: f64,
    event: Event,
    choice: CpuChoice,
    when_idle: bool,
    /// The program that the clocks run, while sampling is on.
    program: Option<OwnedFd>,
    /// The one that each page fault runs, where that takes an event.
    on_fault: Option<OwnedFd>,
}

impl Cpus {
    pub const DESCRIPTORS_EACH: usize = 2 + profiler_unwind::kernel::CLOCKS;

    /// Starts to collect process events.
    pub fn open(settings: &Settings) -> Result<Self> {
        let mut cpus = Self {
            cpus: BTreeMap::new(),
            ring_bytes: settings.event_buffer_bytes,
            frequency: settings.frequency.into(),
            event: settings.event,
            choice: settings.cpus.clone(),
            when_idle: settings.interrupts,
            program: None,
            on_fault: None,
        };
        cpus.open_missing()?;
        Ok(cpus)
    }

    fn open_missing(&mut self) -> Result<()> {
        for number in host::cpus::online()? {
            let cpu = match self.cpus.entry(number) {
                std::collections::btree_map::Entry::Occupied(known) => known.into_mut(),
                std::collections::btree_map::Entry::Vacant(new) => new.insert(Cpu {
                    ring: Ring::open(number, self.ring_bytes)?,
                    clocks: None,
                    faults: None,
                }),
            };
            if let (None, Some(program)) = (&cpu.faults, &self.on_fault) {
                let mut attributes = Event::PAGE_FAULTS.attributes();
                attributes.sample_period = 1;
                let event = open_with(&mut attributes, number, program.as_fd());
                cpu.faults = Some(
                    event.with_context(|| format!("cannot follow the faults of CPU {number}"))?,
                );
            }
            if let (None, Some(program)) = (&cpu.clocks, &self.program)
                && self.choice.includes(number)
            {
                let clocks = Clocks::start(
                    number,
                    self.event,
                    self.frequency,
                    self.when_idle,
                    program.as_fd(),
                );
                cpu.clocks = Some(clocks.with_context(|| format!("cannot sample CPU {number}"))?);
            }
        }
        Ok(())
    }

    pub fn start_sampling(&mut self, program: OwnedFd) -> Result<()> {
        self.program = Some(program);
        self.open_missing()
    }

    pub fn follow_faults(&mut self, program: Option<OwnedFd>) -> Result<()> {
        self.on_fault = program;
        self.open_missing()
    }

    /// No sample is taken after this returns.
    pub fn stop_sampling(&mut self) {
        (self.program, self.on_fault) = (None, None);
        (self.cpus.values_mut()).for_each(|cpu| (cpu.clocks, cpu.faults) = (None, None));
    }

    /// Draws new periods for the clocks that are due for it.
    pub fn vary_periods(&mut self, now: u64) {
        let clocks = self.cpus.values_mut().filter_map(|cpu| cpu.clocks.as_mut());
        clocks.for_each(|clocks| clocks.vary(now));
    }

    pub fn set_frequency(&mut self, frequency: f64, now: u64) {
        self.frequency = frequency;
        let clocks = self.cpus.values_mut().filter_map(|cpu| cpu.clocks.as_mut());
        clocks.for_each(|clocks| clocks.set_frequency(frequency, now));
    }

    /// Covers CPUs that have come online. A CPU's events end for good when it goes offline.
    /// Returns whether there was a change, in which case process events may have been missed.
    pub fn follow_hotplug(&mut self) -> bool {
        // Asking interrupts the CPU, so a spared one is left alone.
        self.cpus
            .retain(|&number, cpu| !self.choice.includes(number) || cpu.ring.is_live());
        let before = self.cpus.len();
        if let Err(error) = self.open_missing() {
            tracing::warn!("{error:#}");
        }
        self.cpus.len() != before
    }

    /// Readable when a ring is half full.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.cpus.values().map(|cpu| cpu.ring.as_fd())
    }

    /// Appends the events so far, with their times. `now` is the monotonic time.
    pub fn read_events(&mut self, now: u64, out: &mut Vec<(u64, ProcessEvent)>) {
        for cpu in self.cpus.values_mut() {
            let mut latest = 0;
            let overflowed = cpu.ring.drain(|record| {
                latest = events::time(record).unwrap_or(latest);
                out.extend(events::parse(record).map(|event| (latest, event)));
            });
            if overflowed {
                // What other CPUs reported meanwhile has gaps too, so mark both ends.
                out.extend([latest, now].map(|time| (time, ProcessEvent::Lost)));
            }
        }
    }
}
