//! The programs that walk stacks. They hold the steps of only those runtimes that have been met.
//!
//! The verifier's time grows with each step, and most hosts run few runtimes. So when a new one
//! turns up, the programs are linked again with its step, and take the old ones' places: behind a
//! tail call, or in the iterator. No sample is missed or taken twice meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Result, anyhow};
use aya_obj::generated::bpf_cmd;
use profiler_unwind::runtime::STEPS;

use super::linker::{Kind, Linker};
use super::{TaskIterator, syscall};
use crate::kernel::Settings;

/// The step that reads a request.
const REQUEST: &str = "request";

enum Place {
    /// The first entry of this map.
    TailCall(&'static str),
    Iterator(TaskIterator),
}

struct Walker {
    entry: &'static str,
    kind: Kind,
    place: Place,
}

pub(crate) struct Walkers {
    linker: Linker,
    walkers: Vec<Walker>,
    left_out: BTreeSet<&'static str>,
    /// With the reason.
    refused: BTreeMap<&'static str, String>,
}

impl Walkers {
    /// `iterator` is for wall mode, with the kernel's BTF id of `bpf_iter_task`.
    pub(super) fn load(
        linker: Linker,
        settings: &Settings,
        iterator: Option<(TaskIterator, u32)>,
    ) -> Result<Self> {
        let mut walkers = vec![Walker {
            entry: "sample_cpu",
            kind: Kind::PerfEvent,
            place: Place::TailCall("CPU_WALKER"),
        }];
        walkers.extend(iterator.map(|(iterator, id)| Walker {
            entry: "scan_task",
            kind: Kind::TaskIterator(id),
            place: Place::Iterator(iterator),
        }));
        walkers.extend(settings.fault_period.map(|_| Walker {
            entry: "sample_fault",
            kind: super::faults::KIND,
            place: Place::TailCall("FAULT_WALKER"),
        }));
        let mut left_out = BTreeSet::from_iter(STEPS.iter().copied());
        left_out.extend((!settings.request_labels).then_some(REQUEST));
        let mut loaded = Self {
            linker,
            walkers,
            left_out,
            refused: BTreeMap::new(),
        };
        loaded.add(&[], || ())?;
        Ok(loaded)
    }

    /// Once this has succeeded, every walk has the step, which is one of [`STEPS`]. It does `work`
    /// while the verifier does its own.
    pub fn require_beside<T>(
        &mut self,
        step: &'static str,
        work: impl FnOnce() -> T,
    ) -> Result<T, String> {
        if let Some(why) = self.refused.get(step) {
            return Err(why.clone());
        } else if !self.left_out.contains(step) {
            return Ok(work());
        }
        let outcome = self
            .add(&[step], work)
            .map_err(|error| format!("{error:#}"));
        outcome.inspect_err(|why| drop(self.refused.insert(step, why.clone())))
    }

    /// Loads the programs with these steps too.
    pub fn add<T>(&mut self, steps: &[&str], work: impl FnOnce() -> T) -> Result<T> {
        let mut left_out = self.left_out.clone();
        left_out.retain(|step| !steps.contains(step));
        let entries = Vec::from_iter(self.walkers.iter().map(|walker| walker.entry));
        let linked = &self.linker.link(&entries, |function| {
            let step = (function.strip_suffix("_on_cpu")).or(function.strip_suffix("_off_cpu"));
            step.is_some_and(|step| left_out.contains(step))
        })?;
        let (programs, result) = std::thread::scope(|scope| {
            let threads = self.walkers.iter().map(|&Walker { entry, kind, .. }| {
                std::thread::Builder::new().spawn_scoped(scope, move || linked.load(entry, kind))
            });
            let threads = threads.collect::<Result<Vec<_>, _>>()?.into_iter();
            let result = work();
            let programs = threads.map(|it| it.join().map_err(|_| anyhow!("loading panicked"))?);
            anyhow::Ok((programs.collect::<Result<Vec<_>>>()?, result))
        })?;
        for (walker, program) in self.walkers.iter().zip(programs) {
            self.install(&walker.place, program)?;
        }
        self.left_out = left_out;
        Ok(result)
    }

    fn install(&self, place: &Place, program: OwnedFd) -> Result<()> {
        let map = match place {
            Place::Iterator(iterator) => return Ok(iterator.set(program)?),
            Place::TailCall(map) => self.linker.map(map)?,
        };
        let (key, value, mut attributes) = (0u32, program.as_raw_fd(), syscall::attributes());
        attributes.__bindgen_anon_2.map_fd = map.as_raw_fd() as u32;
        attributes.__bindgen_anon_2.key = &raw const key as u64;
        attributes.__bindgen_anon_2.__bindgen_anon_1.value = &raw const value as u64;
        // SAFETY: an array of programs has keys and values of four bytes, which are only read.
        unsafe { syscall::run(bpf_cmd::BPF_MAP_UPDATE_ELEM, &mut attributes) }?;
        Ok(())
    }
}
