//! Names for generated code, from Wasmtime's images, jitdumps and perf maps, and for BPF programs.
//!
//! Generated code comes and goes, and samples arrive up to a second late, so every question has a
//! time: a name is given only if it held then. Everything here may block, and runs on a thread of
//! its own.

mod advice;
pub(crate) mod bpf;
mod index;
mod jitdump;
mod log;
mod perf_map;
mod process;
mod target;
#[cfg(test)]
mod tests;
mod wasmtime;

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use profiler_model::Language;
use profiler_unwind::frame::{self, Frame};
use profiler_unwind::record::Sample;
use rustc_hash::{FxBuildHasher, FxHashMap};

use self::process::Process;
use crate::binary::symbols::demangle;
use crate::host;
use crate::process::BpfChange;
use crate::process::Mapping;
use crate::runtimes::Unread;

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLISECOND;
/// For all processes together. Past it, the one that was sampled longest ago is forgotten.
const MAX_BYTES: usize = 64 << 20;
const MAX_PROCESSES: usize = 512;
/// Its `/tmp`, its perf map and its jitdump.
const DESCRIPTORS_EACH: usize = 3;
const MAX_NOTES: usize = 16;

/// What a frame in generated code runs.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Name {
    pub function: String,
    /// Empty if unknown.
    pub file: String,
    /// Zero if unknown.
    pub line: u32,
    pub language: Language,
}

impl Name {
    fn new(written: &[u8], language: Language) -> Self {
        Self {
            function: demangle(&String::from_utf8_lossy(written)).into_owned(),
            file: String::new(),
            line: 0,
            language,
        }
    }

    fn bytes(&self) -> usize {
        const OVERHEAD: usize = 96;
        size_of::<Self>() + OVERHEAD + self.function.len() + self.file.len()
    }
}

/// Names, in the order of their addresses.
#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Names(Vec<(u64, Arc<Name>)>);

impl Names {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, address: u64) -> Option<&Name> {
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

/// A sample whose stack has generated code.
pub(crate) struct Sighting {
    pid: u32,
    image: u64,
    time: u64,
    /// Sorted, and each once.
    addresses: Vec<u64>,
}

/// The address of a frame in generated code. A gap looks like one, and has none.
pub(crate) fn generated_address(frame: Frame) -> Option<u64> {
    match frame {
        Frame::Anonymous { address } if frame != Frame::GAP => Some(address),
        _ => None,
    }
}

impl Sighting {
    pub fn of(sample: &Sample, words: &[u64]) -> Option<Self> {
        let mut addresses: Vec<_> = frame::decode(words).filter_map(generated_address).collect();
        addresses.sort_unstable();
        addresses.dedup();
        (!addresses.is_empty()).then_some(Self {
            pid: sample.pid,
            image: sample.image,
            time: sample.time,
            addresses,
        })
    }
}

/// A range of a process's memory became executable.
pub(crate) struct Remap {
    pid: u32,
    time: u64,
    addresses: Range<u64>,
    is_jitdump: bool,
}

impl Remap {
    pub fn new(time: u64, pid: u32, mapping: &Mapping) -> Self {
        Self {
            pid,
            time,
            addresses: mapping.addresses.clone(),
            is_jitdump: (mapping.file()).is_some_and(|file| jitdump::is_named_so(&file.path)),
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
    pub early: Vec<Sighting>,
}

impl News {
    pub fn is_empty(&self) -> bool {
        self.remaps.is_empty() && self.bpf.is_empty() && self.early.is_empty() && !self.has_gaps
    }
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
    pub fn new() -> Self {
        Self {
            processes: FxHashMap::default(),
            max_processes: descriptors(host::descriptors::available()) / DESCRIPTORS_EACH,
            known_until: 0,
            notes: Vec::new(),
        }
    }

    /// Names each sighting's frames.
    pub fn name(&mut self, news: News, sightings: &[&Sighting]) -> Vec<Option<Arc<Generated>>> {
        self.known_until = self.known_until.max(news.until);
        for sighting in news.early.iter().chain(sightings.iter().copied()) {
            self.meet(sighting);
        }
        let mut remaps: FxHashMap<u32, Vec<&Remap>> = FxHashMap::default();
        for remap in news.remaps.iter().filter(|_| !self.processes.is_empty()) {
            remaps.entry(remap.pid).or_default().push(remap);
        }
        for process in self.processes.values_mut() {
            let remaps = remaps.get(&process.pid()).map_or(&[][..], Vec::as_slice);
            process.catch_up(remaps, news.has_gaps, self.known_until);
        }
        for sighting in &news.early {
            if let Some(process) = self.processes.get_mut(&sighting.image) {
                process.preserve(sighting);
            }
        }
        let name = |sighting: &&Sighting| {
            let process = self.processes.get_mut(&sighting.image)?;
            Some(Arc::new(process.name(sighting, self.known_until)))
        };
        let names = sightings.iter().map(name).collect();
        while self.processes.values().map(Process::bytes).sum::<usize>() > MAX_BYTES {
            self.forget_the_idlest();
        }
        names
    }

    fn meet(&mut self, sighting: &Sighting) {
        if self.processes.len() >= self.max_processes
            && !self.processes.contains_key(&sighting.image)
        {
            self.forget_the_idlest();
        }
        (self.processes.entry(sighting.image))
            .or_insert_with(|| Process::open(sighting.pid, sighting.time))
            .saw(sighting);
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

    /// Reads what has been added to perf maps. Their lines have no times, so this is what dates them.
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
    Process::open(pid, host::time::monotonic()).examine()
}

/// Runs every reader over the same bytes.
#[doc(hidden)]
pub fn fuzz(bytes: &[u8]) {
    log::fuzz(bytes);
    wasmtime::fuzz(bytes);
}
