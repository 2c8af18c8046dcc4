//! Each process's instances of the runtimes in its binaries, and what they have told the kernel.

use std::sync::Arc;

use lru::LruCache;
use profiler_unwind::frame::{self, BinaryId, Frame, ScriptWords};
use profiler_unwind::instance::{self, CodeRange, Owner};
use profiler_unwind::record::Sample;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::claims::Claims;
use super::history::History;
use crate::kernel::bpf::InstanceMaps;
use crate::pipeline::binaries::Binaries;
use crate::pipeline::generated::{News, by_pid};
use crate::runtimes::{Changes, Instance, Runtime, Update};

/// For all instances together. Past it, those of the process that was used longest ago are dropped.
const MAX_BYTES: usize = 32 << 20;

struct Entry {
    binary: BinaryId,
    instance: Box<dyn Instance>,
    is_new: bool,
    has_data: bool,
    /// Found when it first claims code.
    owner: Option<Owner>,
}

struct Attached {
    image: u64,
    /// The time of its first sample.
    since: u64,
    entries: Vec<Entry>,
    claims: Claims,
    /// Since the last renewal.
    is_used: bool,
}

impl Attached {
    fn bytes(&self) -> usize {
        self.entries.iter().map(|it| it.instance.heap_bytes()).sum()
    }
}

pub(super) struct Instances {
    /// Each with whether it walks generated code itself.
    runtimes: FxHashMap<BinaryId, (Arc<dyn Runtime>, bool)>,
    /// By PID.
    processes: LruCache<u32, Attached, FxBuildHasher>,
    /// The PIDs that have new instances, or ones with news.
    new: Vec<u32>,
    bytes: usize,
    kernel: InstanceMaps,
}

impl Instances {
    pub fn new(kernel: InstanceMaps) -> Self {
        Self {
            runtimes: FxHashMap::default(),
            processes: LruCache::unbounded_with_hasher(FxBuildHasher),
            new: Vec::new(),
            bytes: 0,
            kernel,
        }
    }

    pub fn add_runtime(&mut self, binary: BinaryId, runtime: &Arc<dyn Runtime>) {
        let known = self.runtimes.entry(binary);
        known.or_insert_with(|| (runtime.clone(), runtime.info().has_jit()));
    }

    pub fn remove_runtime(&mut self, binary: BinaryId) {
        if self.runtimes.remove(&binary).is_some() {
            self.drop_where(|process| process.entries.iter().any(|it| it.binary == binary));
        }
    }

    pub fn runtime(&self, binary: BinaryId) -> Option<&Arc<dyn Runtime>> {
        self.runtimes.get(&binary).map(|(runtime, _)| runtime)
    }

    /// See [`Scripts::outermost`](crate::pipeline::raw::Scripts::outermost).
    pub fn outermost(&self, words: &[u64]) -> Option<(BinaryId, bool)> {
        let of = |frame| match frame {
            Frame::Native { binary, .. } | Frame::Script(ScriptWords { binary, .. }) => {
                Some((binary, self.runtimes.get(&binary)?.1))
            }
            Frame::Anonymous { .. } => None,
        };
        frame::decode(words).filter_map(of).last()
    }

    /// Asks the instance of a binary's runtime in the sample's process, which is attached if need be.
    pub fn with<T>(
        &mut self,
        sample: &Sample,
        binary: BinaryId,
        ask: impl FnOnce(&mut dyn Instance) -> Option<T>,
    ) -> Option<T> {
        let runtime = self.runtime(binary)?.clone();
        match self.processes.peek(&sample.pid) {
            Some(known) if known.image == sample.image => {}
            // The sample has waited, and the PID has gone to another program meanwhile.
            Some(known) if known.since > sample.time => return None,
            _ => self.drop_process(sample.pid),
        }
        let process = self.processes.get_or_insert_mut(sample.pid, || Attached {
            image: sample.image,
            since: sample.time,
            entries: Vec::new(),
            claims: Claims::default(),
            is_used: true,
        });
        process.is_used = true;
        self.bytes -= process.bytes();
        let known = process.entries.iter().position(|it| it.binary == binary);
        let index = known.unwrap_or_else(|| {
            self.new.push(sample.pid);
            process.entries.push(Entry {
                binary,
                instance: runtime.attach(sample.pid),
                is_new: true,
                has_data: false,
                owner: None,
            });
            process.entries.len() - 1
        });
        let answer = ask(&mut *process.entries[index].instance);
        if process.entries[index].instance.has_news() && self.new.last() != Some(&sample.pid) {
            self.new.push(sample.pid);
        }
        self.bytes += process.bytes();
        while self.is_crowded()
            && let Some((&oldest, _)) = self.processes.peek_lru()
        {
            self.drop_process(oldest);
        }
        answer
    }

    fn is_crowded(&self) -> bool {
        let count = self.processes.len();
        count > instance::CAPACITY as usize || (count > 1 && self.bytes > MAX_BYTES)
    }

    /// Call this at the end of a round. `ended` has the time of each exit and `exec`, and its PID.
    pub fn refresh(
        &mut self,
        news: &News,
        ended: &[(u64, u32)],
        history: &mut History,
        binaries: &Binaries,
    ) {
        for &(time, pid) in ended {
            if self.processes.peek(&pid).is_some_and(|it| it.since < time) {
                self.drop_process(pid);
            }
        }
        let remaps = by_pid((news.remaps.iter()).filter(|it| self.processes.contains(&it.pid)));
        let mut due = std::mem::take(&mut self.new);
        due.extend(remaps.keys());
        if news.has_gaps {
            due.extend(self.processes.iter().map(|(pid, _)| pid));
        }
        due.sort_unstable();
        due.dedup();
        for pid in due {
            let (Some(attached), Some(process)) =
                (self.processes.peek_mut(&pid), history.process(pid, None))
            else {
                continue;
            };
            let remaps = remaps.get(&pid).map_or(&[][..], Vec::as_slice);
            let before = attached.claims.clone();
            self.bytes -= attached.bytes();
            if news.has_gaps {
                attached.claims = Claims::default();
            }
            remaps
                .iter()
                .for_each(|code| attached.claims.remove(&code.addresses));
            for entry in &mut attached.entries {
                let is_whole = std::mem::take(&mut entry.is_new) || news.has_gaps;
                let changes = Changes {
                    whole: is_whole.then_some((process, news.until)),
                    remaps,
                    samples: &[],
                };
                for update in entry.instance.refresh(&changes) {
                    match update {
                        Update::Data(data) => {
                            entry.has_data = true;
                            (self.kernel).set_data(attached.image, entry.binary, Some(data));
                        }
                        Update::Claim { addresses, mark } => {
                            let base = || binaries.base(process, entry.binary);
                            entry.owner =
                                (entry.owner).or_else(|| Some(Owner::new(entry.binary, base()?)));
                            if let Some(owner) = entry.owner {
                                attached.claims.add(CodeRange::new(addresses, owner, mark));
                            }
                        }
                    }
                }
            }
            self.bytes += attached.bytes();
            if attached.claims != before {
                self.kernel
                    .set_ranges(attached.image, attached.claims.ranges());
            }
        }
    }

    /// Forgets what has not been used since the last call.
    pub fn renew(&mut self) {
        self.drop_where(|process| !process.is_used);
        for (_, process) in &mut self.processes {
            process.is_used = false;
            (process.entries.iter_mut()).for_each(|entry| entry.instance.renew());
        }
        self.bytes = self.processes.iter().map(|(_, it)| it.bytes()).sum();
    }

    /// Drops the instances that hold memory.
    pub fn shed(&mut self) {
        self.drop_where(|process| process.bytes() > 0);
    }

    fn drop_where(&mut self, is_dropped: impl Fn(&Attached) -> bool) {
        let dropped = self.processes.iter().filter(|(_, it)| is_dropped(it));
        for pid in Vec::from_iter(dropped.map(|(pid, _)| *pid)) {
            self.drop_process(pid);
        }
    }

    fn drop_process(&mut self, pid: u32) {
        let Some(process) = self.processes.pop(&pid) else {
            return;
        };
        self.bytes -= process.bytes();
        for entry in process.entries.iter().filter(|entry| entry.has_data) {
            self.kernel.set_data(process.image, entry.binary, None);
        }
        if !process.claims.ranges().is_empty() {
            self.kernel.set_ranges(process.image, &[]);
        }
    }
}
