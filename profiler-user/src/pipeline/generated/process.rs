//! One process's runtimes of generated code, and its frames that still wait for a name.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

use profiler_unwind::frame::Frame;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Generated, Names};
use crate::host::time::{SECOND, monotonic};
use crate::process::{Remote, procfs};
use crate::runtimes::{
    self, Changes, Functions, Generator, Instance, JitSample, Remap, Sources, Status,
};

/// How long a process is kept after its last sample. Samples can wait 20 s for a binary.
const KEEP_ENDED: u64 = 30 * SECOND;
const KEEP_IDLE: u64 = 600 * SECOND;
/// For the frames that wait for a name. Those beyond it get no second try.
const MAX_WAITING_BYTES: usize = 8 << 20;
/// Fewer frames without a name than this, or than one in so many, are not worth a note.
const NOTEWORTHY: u64 = 20;

/// Samples that lacked names for the same addresses.
struct Waiting {
    times: RangeInclusive<u64>,
    samples: u64,
    late: Arc<OnceLock<Names>>,
}

type WaitingList = FxHashMap<Vec<u64>, Waiting>;

pub(super) struct Process {
    generator: Generator,
    executable: Option<Arc<str>>,
    instances: Vec<Box<dyn Instance>>,
    /// Its mappings when it was opened, until the instances have been told.
    untold: Option<crate::process::Process>,
    last_sampled: u64,
    /// Those of the last round get a try in the next, and the rest at the cut.
    fresh: WaitingList,
    waiting: WaitingList,
    waiting_bytes: usize,
    /// Since the last cut.
    frames: u64,
    unnamed: u64,
}

impl Process {
    /// `seen` is a monotonic time at which the process ran.
    pub fn open(pid: u32, seen: u64) -> Self {
        let (generator, mapped) = Generator::open(pid, seen);
        Self {
            instances: runtimes::attach_to_generated(&generator),
            generator,
            executable: mapped.executable.clone(),
            untold: Some(mapped),
            last_sampled: seen,
            fresh: WaitingList::default(),
            waiting: WaitingList::default(),
            waiting_bytes: 0,
            frames: 0,
            unnamed: 0,
        }
    }

    pub fn saw(&mut self, sample: &JitSample) {
        self.last_sampled = self.last_sampled.max(sample.time);
    }

    /// Gets ready to name these samples.
    pub fn catch_up(
        &mut self,
        samples: &[&JitSample],
        remaps: &[&Remap],
        has_gaps: bool,
        known_until: u64,
    ) {
        let mut whole = self.untold.take().map(|mapped| (mapped, 0));
        if has_gaps
            && let Ok(mapped) = procfs::read(self.pid())
            && self.generator.is_alive()
        {
            whole = Some((mapped, monotonic()));
        }
        if whole.is_some() || !samples.is_empty() || !remaps.is_empty() {
            self.refresh(&Changes {
                whole: whole.as_ref().map(|(mapped, since)| (mapped, *since)),
                remaps,
                samples,
            });
        }
        for (addresses, fresh) in std::mem::take(&mut self.fresh) {
            let names = self.throughout(&addresses, &fresh.times, known_until);
            if names.0.len() == addresses.len() {
                self.waiting_bytes -= waiting_bytes(&addresses);
                self.settle(&fresh, names);
            } else {
                self.waiting.insert(addresses, fresh);
            }
        }
    }

    /// These runtimes have no step, and so nothing to tell the kernel.
    fn refresh(&mut self, changes: &Changes) {
        for instance in &mut self.instances {
            instance.refresh(changes);
        }
    }

    pub fn next_poll(&self) -> Option<u64> {
        self.instances.iter().filter_map(|it| it.next_poll()).min()
    }

    pub fn poll(&mut self) {
        self.instances.iter_mut().for_each(|it| it.poll());
    }

    fn lookup(&mut self, address: u64, time: u64, known_until: u64) -> Option<Functions> {
        let sources = Sources {
            time,
            known_until,
            memory: &Remote(self.pid()),
            texts: &(),
        };
        let mut instances = self.instances.iter_mut();
        (instances.find_map(|it| it.name(Frame::Anonymous { address }, &sources)))
            .filter(|functions| !functions.is_empty())
    }

    pub fn name(&mut self, sample: &JitSample, known_until: u64) -> Generated {
        let (mut names, mut unnamed) = (Names::default(), Vec::new());
        for &address in &sample.addresses {
            match self.lookup(address, sample.time, known_until) {
                Some(name) => names.0.push((address, name)),
                None => unnamed.push(address),
            }
        }
        self.frames += sample.addresses.len() as u64;
        self.unnamed += unnamed.len() as u64;
        Generated {
            id: FxBuildHasher.hash_one(&names),
            names,
            late: self.wait(unnamed, sample.time),
            unread: self.generator.unread(),
        }
    }

    fn wait(&mut self, addresses: Vec<u64>, time: u64) -> Option<Arc<OnceLock<Names>>> {
        if addresses.is_empty() {
            return None;
        }
        let known = self.waiting.get_mut(&addresses);
        if let Some(known) = known.or_else(|| self.fresh.get_mut(&addresses)) {
            known.times = time.min(*known.times.start())..=time.max(*known.times.end());
            known.samples += 1;
            return Some(known.late.clone());
        }
        if self.waiting_bytes > MAX_WAITING_BYTES {
            return None;
        }
        self.waiting_bytes += waiting_bytes(&addresses);
        let late = Arc::new(OnceLock::new());
        let waiting = Waiting {
            times: time..=time,
            samples: 1,
            late: late.clone(),
        };
        self.fresh.insert(addresses, waiting);
        Some(late)
    }

    /// The names that these addresses had at both ends of a span of time.
    fn throughout(&mut self, addresses: &[u64], times: &RangeInclusive<u64>, until: u64) -> Names {
        let name = |&address: &u64| {
            let name = self.lookup(address, *times.start(), until)?;
            let last = self.lookup(address, *times.end(), until)?;
            (name == last).then_some((address, name))
        };
        Names(addresses.iter().filter_map(name).collect())
    }

    fn settle(&mut self, waiting: &Waiting, names: Names) {
        self.unnamed -= waiting.samples * names.0.len() as u64;
        let _ = waiting.late.set(names);
    }

    /// Gives the frames that wait their last try. Returns a note if many still have no name.
    pub fn cut(&mut self) -> Option<String> {
        let waiting = std::mem::take(&mut self.waiting);
        let all = Vec::from_iter(std::mem::take(&mut self.fresh).into_iter().chain(waiting));
        if !all.is_empty() {
            self.refresh(&Changes::default());
        }
        for (addresses, waiting) in all {
            let names = self.throughout(&addresses, &waiting.times, u64::MAX);
            self.settle(&waiting, names);
        }
        self.waiting_bytes = 0;
        let frames = std::mem::take(&mut self.frames);
        let unnamed = std::mem::take(&mut self.unnamed);
        let note = (unnamed >= NOTEWORTHY.max(frames / NOTEWORTHY)).then(|| {
            let name = self.executable.as_deref().unwrap_or("a process");
            let (name, remedy) = (name.escape_debug(), self.remedy());
            format!("generated code in {name} has frames without names: {remedy}")
        });
        let remark = self.generator.remark().filter(|_| frames > 0);
        [remark.map(String::from), note]
            .into_iter()
            .flatten()
            .reduce(|a, b| format!("{a}; {b}"))
    }

    fn statuses(&self) -> impl Iterator<Item = Status> {
        self.instances.iter().map(|instance| instance.status())
    }

    fn trouble(&self) -> Option<String> {
        self.statuses().find_map(|status| status.trouble)
    }

    fn remedy(&self) -> String {
        let has_log = self.statuses().any(|it| it.is_log && it.source.is_some());
        (self.trouble()).unwrap_or_else(|| self.generator.remedy(has_log).into())
    }

    /// See [`examine`](super::examine).
    pub fn examine(pid: u32) -> (bool, String) {
        let time = monotonic();
        let mut process = Self::open(pid, time);
        let mappings = process.untold.iter().flat_map(|mapped| mapped.space.iter());
        let everywhere = JitSample {
            pid,
            image: 0,
            time,
            addresses: mappings.map(|mapping| mapping.addresses.start).collect(),
        };
        process.catch_up(&[&everywhere], &[], false, 0);
        let sources = Vec::from_iter(process.statuses().filter_map(|status| status.source));
        match (sources.is_empty(), process.trouble()) {
            (true, _) => (false, format!("none: {}", process.remedy())),
            (false, None) => (true, format!("from {}", sources.join(", "))),
            (false, Some(trouble)) => (false, format!("from {}; {trouble}", sources.join(", "))),
        }
    }

    pub fn pid(&self) -> u32 {
        self.generator.pid
    }

    pub fn last_sampled(&self) -> u64 {
        self.last_sampled
    }

    pub fn is_worth_keeping(&self, now: u64) -> bool {
        let idle = now.saturating_sub(self.last_sampled);
        idle < KEEP_ENDED || (idle < KEEP_IDLE && self.generator.is_alive())
    }

    pub fn bytes(&self) -> usize {
        self.instances
            .iter()
            .map(|it| it.heap_bytes())
            .sum::<usize>()
            + self.waiting_bytes
    }
}

fn waiting_bytes(addresses: &[u64]) -> usize {
    const OVERHEAD: usize = 160;
    OVERHEAD + size_of_val(addresses)
}
