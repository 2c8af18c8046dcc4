//! Names for generated code, from the runtimes that know it, and for BPF programs.
//!
//! Generated code comes and goes, and samples arrive up to a second late, so every question has a
//! time: a name is given only if it held then. Everything here may block, and runs on a thread of
//! its own.

pub(crate) mod bpf;
mod process;

use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap};

use self::process::Process;
use crate::host;
use crate::process::BpfChange;
use crate::runtimes::{Functions, JitSample, Remap, Unread};

/// For all processes together. Past it, the one that was sampled longest ago is forgotten.
const MAX_BYTES: usize = 64 << 20;
const MAX_PROCESSES: usize = 512;
/// Its `/tmp`, its perf map and its jitdump.
const DESCRIPTORS_EACH: usize = 3;
const MAX_NOTES: usize = 16;

/// Names, in the order of their addresses.
#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Names(Vec<(u64, Functions)>);

impl Names {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, address: u64) -> Option<&Functions> {
        let found = self.0.binary_search_by_key(&address, |(at, _)| *at);
        Some(&self.0[found.ok()?].1)
    }
}

/// The names of one sample's frames in generated code.
#[derive(Debug)]
pub(crate) struct Generated {
    /// A hash of `names`.
    pub id: u64,
    pub names: Names,
    /// If some frames have no name: those that they have got by the next [`Jit::cut`].
    pub late: Option<Arc<OnceLock<Names>>>,
    /// If the code is that of a runtime which has no reader.
    pub unread: Option<Unread>,
}

impl Generated {
    /// Adds the names of kernel frames, whose addresses lie above all others.
    pub fn with_kernel(user: Option<&Self>, kernel: Names) -> Self {
        let mut names = user.map(|user| user.names.clone()).unwrap_or_default();
        names.0.extend(kernel.0);
        Self {
            id: FxBuildHasher.hash_one(&names),
            names,
            late: user.and_then(|user| user.late.clone()),
            unread: user.and_then(|user| user.unread),
        }
    }
}

/// What the sampling thread has learnt in one round, besides finished samples.
#[derive(Default)]
pub(crate) struct News {
    /// In order of time. With those of earlier rounds, they are all that there were before `until`.
    pub remaps: Vec<Remap>,
    pub until: u64,
    /// With their times, in that order.
    pub bpf: Vec<(u64, BpfChange)>,
    /// The kernel dropped events, so remaps are missing.
    pub has_gaps: bool,
    /// Samples that wait for a binary. Their code may be gone by the time that they are finished.
    pub early: Vec<JitSample>,
}

impl News {
    pub fn is_empty(&self) -> bool {
        self.remaps.is_empty() && self.bpf.is_empty() && self.early.is_empty() && !self.has_gaps
    }
}

pub(crate) fn by_pid<'a>(
    remaps: impl Iterator<Item = &'a Remap>,
) -> FxHashMap<u32, Vec<&'a Remap>> {
    let mut groups: FxHashMap<u32, Vec<_>> = FxHashMap::default();
    remaps.for_each(|remap| groups.entry(remap.pid).or_default().push(remap));
    groups
}

/// How many of the `available` descriptors are set aside for perf maps and jitdumps.
pub(crate) fn descriptors(available: usize) -> usize {
    (available / 8).clamp(DESCRIPTORS_EACH, DESCRIPTORS_EACH * MAX_PROCESSES)
}

/// The processes that have been seen to run generated code.
pub(crate) struct Jit {
    /// By image.
    processes: FxHashMap<u64, Process>,
    max_processes: usize,
    known_until: u64,
    notes: Vec<String>,
}

impl Jit {
    pub fn new(available_descriptors: usize) -> Self {
        Self {
            processes: FxHashMap::default(),
            max_processes: descriptors(available_descriptors) / DESCRIPTORS_EACH,
            known_until: 0,
            notes: Vec::new(),
        }
    }

    /// Names each sample's frames.
    pub fn name(&mut self, news: News, samples: &[&JitSample]) -> Vec<Option<Arc<Generated>>> {
        self.known_until = self.known_until.max(news.until);
        let mut sampled: FxHashMap<u64, Vec<&JitSample>> = FxHashMap::default();
        for sample in news.early.iter().chain(samples.iter().copied()) {
            self.meet(sample);
            sampled.entry(sample.image).or_default().push(sample);
        }
        let remaps = by_pid(news.remaps.iter().filter(|_| !self.processes.is_empty()));
        for (image, process) in &mut self.processes {
            let remaps = remaps.get(&process.pid()).map_or(&[][..], Vec::as_slice);
            let samples = sampled.get(image).map_or(&[][..], Vec::as_slice);
            process.catch_up(samples, remaps, news.has_gaps, self.known_until);
        }
        let name = |sample: &&JitSample| {
            let process = self.processes.get_mut(&sample.image)?;
            Some(Arc::new(process.name(sample, self.known_until)))
        };
        let names = samples.iter().map(name).collect();
        while self.processes.values().map(Process::bytes).sum::<usize>() > MAX_BYTES {
            self.forget_the_idlest();
        }
        names
    }

    fn meet(&mut self, sample: &JitSample) {
        if self.processes.len() >= self.max_processes && !self.processes.contains_key(&sample.image)
        {
            self.forget_the_idlest();
        }
        (self.processes.entry(sample.image))
            .or_insert_with(|| Process::open(sample.pid, sample.time))
            .saw(sample);
    }

    fn forget_the_idlest(&mut self) {
        let all = self.processes.iter();
        let idlest = all.min_by_key(|(_, process)| process.last_sampled());
        if let Some(image) = idlest.map(|(image, _)| *image)
            && let Some(mut process) = self.processes.remove(&image)
        {
            add_note(&mut self.notes, process.cut());
        }
    }

    /// How soon [`Self::poll`] should be called, if at all.
    pub fn patience(&self) -> Option<Duration> {
        let now = host::time::monotonic();
        let due = self.processes.values().filter_map(Process::next_poll).min();
        due.map(|due| Duration::from_nanos(due.saturating_sub(now)))
    }

    pub fn poll(&mut self) {
        self.processes.values_mut().for_each(Process::poll);
    }

    /// Gives frames without a name their last try, and returns advice on those that still have none.
    pub fn cut(&mut self) -> Vec<String> {
        let now = host::time::monotonic();
        self.processes.retain(|_, process| {
            add_note(&mut self.notes, process.cut());
            process.is_worth_keeping(now)
        });
        std::mem::take(&mut self.notes)
    }
}

fn add_note(notes: &mut Vec<String>, note: Option<String>) {
    if let Some(note) = note.filter(|note| notes.len() < MAX_NOTES && !notes.contains(note)) {
        notes.push(note);
    }
}

/// For the doctor: whether a process's generated code has names, and from where or how to get them.
pub(crate) fn examine(pid: u32) -> (bool, String) {
    Process::examine(pid)
}
