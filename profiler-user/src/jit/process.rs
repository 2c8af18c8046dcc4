//! One process's sources of names, and its frames that still wait for one.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::advice::Writer;
use super::log::{Format, Log};
use super::target::{Found, Target};
use super::wasmtime::Modules;
use super::{Generated, MILLISECOND, Name, Names, Remap, SECOND, Sighting, jitdump};
use crate::host;
use crate::processes::{self, procfs};

/// How often a perf map is looked at while it and its process have both been active lately.
const POLL: u64 = 20 * MILLISECOND;
const LATELY: u64 = 3 * SECOND;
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
    pid: u32,
    /// `None` if it had ended before it was first looked at.
    target: Option<Target>,
    executable: Option<Arc<str>>,
    writer: Writer,
    modules: Modules,
    jitdump: Log,
    perf_map: Log,
    last_sampled: u64,
    last_polled: u64,
    /// It has samples that its files have not been read for.
    is_due: bool,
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
        let mapped = procfs::read(pid);
        let target = Target::open(pid, seen);
        let mapped = mapped.ok().filter(|_| target.is_some()).unwrap_or_default();
        let mut files = mapped.space.iter().filter_map(|mapping| mapping.file());
        let writer = files.find_map(|file| Writer::of_file(&file.path));
        let writer = writer.unwrap_or(Writer::Unknown);
        let mut process = Self {
            pid,
            target,
            executable: mapped.executable.clone(),
            writer,
            modules: Modules::new(pid, &mapped.space, 0),
            jitdump: Log::new(Format::Jitdump(Default::default()), writer),
            perf_map: Log::new(Format::PerfMap, writer),
            last_sampled: seen,
            last_polled: 0,
            is_due: true,
            fresh: WaitingList::default(),
            waiting: WaitingList::default(),
            waiting_bytes: 0,
            frames: 0,
            unnamed: 0,
        };
        process.find_jitdump(&mapped);
        process
    }

    fn find_jitdump(&mut self, mapped: &processes::Process) -> Option<()> {
        let target = self.target.as_ref()?;
        // A forked child still maps its parent's, and a process may have two writers.
        let (mapping, file) = (mapped.space.iter())
            .filter_map(|mapping| Some((mapping, mapping.file()?)))
            .find(|(_, file)| jitdump::is_named_for(&file.path, target.own_pid()))?;
        let (start, end) = (mapping.addresses.start, mapping.addresses.end);
        let task = procfs::living_thread(self.pid);
        let direct = format!("/proc/{task}/map_files/{start:x}-{end:x}");
        follow(&mut self.jitdump, target.jitdump(file, direct.as_ref()));
        Some(())
    }

    pub fn saw(&mut self, sighting: &Sighting) {
        self.last_sampled = self.last_sampled.max(sighting.time);
        self.is_due = true;
        for &address in &sighting.addresses {
            self.jitdump.mark_sampled(address);
            self.perf_map.mark_sampled(address);
        }
    }

    /// Gets ready to name the samples that it has [seen](Self::saw).
    pub fn catch_up(&mut self, remaps: &[&Remap], has_gaps: bool, known_until: u64) {
        for remap in remaps {
            self.modules.remap(remap.time, remap.addresses.clone());
        }
        if (has_gaps || remaps.iter().any(|remap| remap.is_jitdump))
            && let Ok(mapped) = procfs::read(self.pid)
            && self.target.as_ref().is_some_and(Target::is_alive)
        {
            self.find_jitdump(&mapped);
            if has_gaps {
                self.modules = Modules::new(self.pid, &mapped.space, host::time::monotonic());
            }
        }
        if std::mem::take(&mut self.is_due) {
            self.refresh();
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

    fn refresh(&mut self) {
        if let Some(target) = &self.target {
            follow(&mut self.perf_map, target.perf_map());
        }
        self.perf_map.refresh();
        self.jitdump.refresh();
        self.last_polled = host::time::monotonic();
    }

    pub fn next_poll(&self) -> Option<u64> {
        let active = self.perf_map.changed_at().min(self.last_sampled);
        (self.perf_map.is_open() && self.last_polled < active + LATELY)
            .then_some(self.last_polled + POLL)
    }

    pub fn poll(&mut self) {
        let now = host::time::monotonic();
        if self.next_poll().is_some_and(|due| due <= now + POLL / 2) {
            self.perf_map.refresh();
            self.last_polled = now;
        }
    }

    /// Reads what a sample will need, while that is still in the process's memory.
    pub fn preserve(&mut self, sighting: &Sighting) {
        for &address in &sighting.addresses {
            self.modules.name(address, sighting.time, 0);
        }
    }

    fn lookup(&mut self, address: u64, time: u64, known_until: u64) -> Option<Arc<Name>> {
        (self.modules.name(address, time, known_until)).unwrap_or_else(|| {
            (self.jitdump.name(address, time)).or_else(|| self.perf_map.name(address, time))
        })
    }

    pub fn name(&mut self, sighting: &Sighting, known_until: u64) -> Generated {
        let (mut names, mut unnamed) = (Names::default(), Vec::new());
        for &address in &sighting.addresses {
            match self.lookup(address, sighting.time, known_until) {
                Some(name) => names.0.push((address, name)),
                None => unnamed.push(address),
            }
        }
        self.frames += sighting.addresses.len() as u64;
        self.unnamed += unnamed.len() as u64;
        Generated {
            id: FxBuildHasher.hash_one(&names),
            names,
            late: self.wait(unnamed, sighting.time),
            unread: self.writer.unread(),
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
            self.refresh();
        }
        for (addresses, waiting) in all {
            let names = self.throughout(&addresses, &waiting.times, u64::MAX);
            self.settle(&waiting, names);
        }
        self.waiting_bytes = 0;
        let frames = std::mem::take(&mut self.frames);
        let unnamed = std::mem::take(&mut self.unnamed);
        (unnamed >= NOTEWORTHY.max(frames / NOTEWORTHY)).then(|| {
            let name = self.executable.as_deref().unwrap_or("a process");
            let (name, remedy) = (name.escape_debug(), self.remedy());
            format!("generated code in {name} has frames without names: {remedy}")
        })
    }

    fn logs(&self) -> [(&Log, &'static str); 2] {
        [(&self.jitdump, "jitdump"), (&self.perf_map, "perf map")]
    }

    fn trouble(&self) -> Option<String> {
        self.logs().into_iter().find_map(|(log, what)| {
            let behind = log.is_behind().then_some("grows faster than it is read");
            Some(format!("its {what} {}", log.trouble.as_deref().or(behind)?))
        })
    }

    fn remedy(&self) -> String {
        let has_log = self.logs().iter().any(|(log, _)| log.is_open());
        self.trouble().unwrap_or_else(|| match self.writer {
            _ if self.target.is_none() => "it ended before it could be read".into(),
            writer if has_log && !matches!(writer, Writer::Jvm | Writer::Dotnet) => {
                "its perf map or jitdump does not list them, or not yet".into()
            }
            writer => writer.advice().into(),
        })
    }

    /// See [`examine`](super::examine).
    pub fn examine(mut self) -> (bool, String) {
        self.refresh();
        let modules = self.modules.count();
        let mut sources = Vec::from_iter(
            (modules > 0).then(|| format!("Wasmtime's modules in memory ({modules})")),
        );
        for (log, what) in self.logs().into_iter().filter(|(log, _)| log.is_open()) {
            sources.push(format!("its {what} ({} entries)", log.entries()));
        }
        match (sources.is_empty(), self.trouble()) {
            (true, _) => (false, format!("none: {}", self.remedy())),
            (false, None) => (true, format!("from {}", sources.join(", "))),
            (false, Some(trouble)) => (false, format!("from {}; {trouble}", sources.join(", "))),
        }
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn last_sampled(&self) -> u64 {
        self.last_sampled
    }

    pub fn is_worth_keeping(&self, now: u64) -> bool {
        let idle = now.saturating_sub(self.last_sampled);
        idle < KEEP_ENDED
            || (idle < KEEP_IDLE && self.target.as_ref().is_some_and(Target::is_alive))
    }

    pub fn bytes(&self) -> usize {
        self.modules.bytes() + self.jitdump.bytes() + self.perf_map.bytes() + self.waiting_bytes
    }
}

fn waiting_bytes(addresses: &[u64]) -> usize {
    const OVERHEAD: usize = 160;
    OVERHEAD + size_of_val(addresses)
}

fn follow(log: &mut Log, found: Found) {
    match found {
        Ok(file) => file.into_iter().for_each(|file| log.follow(file)),
        Err(why) => log.trouble = Some(format!("is ignored, since {why}")),
    }
}
