//! Finds the selected processes that hold memory and have not been sampled, such as idle ones.

use std::fs;

use bytemuck::Zeroable;
use profiler_unwind::mix;
use profiler_unwind::record::Sample;
use rustc_hash::FxHashSet;

use super::join::{Joiner, Refusal};
use super::known::Known;
use super::label::Labeller;
use crate::host;
use crate::kernel::bpf::Selection;
use crate::pipeline::memory::Memory;
use crate::pipeline::memory::report::Owner;
use crate::process::procfs;
use crate::process::resident::{self, Sizes, Space};
use crate::process::target::Target;

pub(super) struct Census {
    target: Target,
    selection: Option<Selection>,
    /// The agent's own [`Sample::membership`].
    membership: u64,
    /// Kernel threads, and processes that the rules exclude.
    passed_over: FxHashSet<u32>,
    is_first: bool,
}

impl Known {
    /// Whether a process is known to run its parent's program still.
    pub fn is_fork(&self, pid: u32) -> bool {
        self.history.known(pid).is_some_and(|it| it.is_fork)
    }
}

impl Census {
    pub fn new(target: Target, selection: Option<Selection>, membership: u64) -> Self {
        Self {
            target,
            selection,
            membership,
            passed_over: FxHashSet::default(),
            is_first: true,
        }
    }

    pub fn take(
        &mut self,
        memory: &mut Memory,
        known: &mut Known,
        joiner: &mut Joiner,
        labeller: &mut Labeller,
    ) {
        let pids = match &self.selection {
            Some(selection) => procfs::pids()
                .filter(|&it| selection.contains(it))
                .collect(),
            None => self.target.select_existing(None),
        };
        let passed_over = std::mem::take(&mut self.passed_over);
        for pid in pids {
            if memory.knows(pid) {
                continue;
            }
            let space = (!passed_over.contains(&pid)).then(|| Space::of(pid));
            let found = (space.flatten()).and_then(|it| Some((it, self.sample_of(pid, known)?)));
            match found.map(|(space, sample)| (space, joiner.join(sample, None, known))) {
                Some((space, Ok((raw, _)))) => {
                    let mut samples = [raw];
                    labeller.label(&mut samples, host::time::monotonic(), known);
                    let (owner, sizes) = match (self.is_first, known.is_fork(pid)) {
                        (true, _) => (Owner::Before, space.sizes),
                        (_, true) => (Owner::Parent, space.sizes),
                        _ => (Owner::Before, Sizes::default()),
                    };
                    let [raw] = samples;
                    memory.introduce(raw, owner, sizes);
                }
                Some((_, Err(Refusal::Undecided))) => {}
                _ => drop(self.passed_over.insert(pid)),
            }
        }
        self.is_first = false;
    }

    /// A sample without stacks, as the kernel would send it.
    fn sample_of(&self, pid: u32, known: &mut Known) -> Option<Sample> {
        let cgroups = fs::read(format!("/proc/{pid}/cgroup")).unwrap_or_default();
        let mut lines = cgroups.split(|&byte| byte == b'\n');
        let path = lines.find_map(|line| line.strip_prefix(b"0::"));
        let names = path.unwrap_or_default().rsplit(|&byte| byte == b'/');
        let names = Vec::from_iter(names.flat_map(|name| name.iter().copied().chain([0])));
        let key = xxhash_rust::xxh3::xxh3_64(&cgroups);
        known.stacks.insert_text(key, &names);
        let is_beside = fs::read("/proc/self/cgroup").is_ok_and(|own| own == cgroups);
        let (name, time) = (resident::name(pid)?, host::time::monotonic());
        let image = mix(time, pid.into());
        Some(Sample {
            time,
            pid,
            tid: pid,
            image,
            identity: image,
            cgroup: key,
            membership: if is_beside { self.membership } else { key },
            process_name: name,
            thread_name: name,
            ..Sample::zeroed()
        })
    }
}
