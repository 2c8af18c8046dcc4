//! The labels of a sample's process and thread.

use std::sync::Arc;

use profiler_model::{LabelsId, Tables, label};
use rustc_hash::FxHashMap;

use crate::binary::golang::BuildInfo;
use crate::pipeline::raw::RawSample;
use crate::pipeline::wall;
use crate::process::environment::Declared;
use crate::process::rules::{Facts, Release, Rules, task_name};
use crate::process::workloads::Workload;

type Name = [u8; 16];
/// A PID, then the names of the process, its executable and its service, its workload and its release.
type ProcessKey = (
    u32,
    Name,
    Option<Arc<str>>,
    Option<Arc<str>>,
    Arc<Workload>,
    Option<Arc<Declared>>,
    Option<Arc<BuildInfo>>,
);

/// A thread's ID, its names in the kernel and in its language, its CPU and its state.
type ThreadKey = (u32, Name, Option<Arc<str>>, u32, u32);

pub(super) struct Labels {
    rules: Rules,
    processes: FxHashMap<ProcessKey, LabelsId>,
    threads: FxHashMap<ThreadKey, LabelsId>,
}

impl Labels {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
        }
    }

    /// Ids belong to one profile.
    pub fn clear(&mut self) {
        self.processes = FxHashMap::default();
        self.threads = FxHashMap::default();
    }

    pub fn of_process(&mut self, raw: &RawSample, tables: &mut Tables) -> LabelsId {
        let (pid, name) = (raw.sample.pid, &raw.sample.process_name);
        let key = (
            pid,
            *name,
            raw.executable.clone(),
            raw.service.clone(),
            raw.workload.clone(),
            raw.declared.clone(),
            raw.build.clone(),
        );
        *self.processes.entry(key).or_insert_with(|| {
            let others = raw.declared.iter().flat_map(|it| it.others.iter().cloned());
            // Of two labels with one name, the later counts.
            tables.add_labels(others.chain(self.rules.labels(&Facts {
                pid,
                name,
                executable: raw.executable.as_deref(),
                script: raw.service.as_deref(),
                workload: &raw.workload,
                release: Release {
                    declared: raw.declared.as_deref(),
                    built_version: raw.build.as_ref().map(|it| &*it.version),
                    revision: raw.build.as_ref().and_then(|it| it.revision.as_deref()),
                },
            })))
        })
    }

    pub fn of_thread(
        &mut self,
        raw: &RawSample,
        with_state: bool,
        tables: &mut Tables,
    ) -> LabelsId {
        let key = (
            raw.sample.tid,
            raw.sample.thread_name,
            raw.thread_name.clone(),
            raw.sample.cpu,
            raw.sample.state,
        );
        *self
            .threads
            .entry(key)
            .or_insert_with_key(|(tid, name, given, cpu, state)| {
                let name = given
                    .as_deref()
                    .map_or_else(|| task_name(name), String::from);
                tables.add_labels([
                    (label::THREAD_ID, tid.to_string()),
                    (label::THREAD_NAME, name),
                    (label::CPU, cpu.to_string()),
                    (
                        label::STATE,
                        if with_state {
                            wall::state_name(*state)
                        } else {
                            ""
                        }
                        .into(),
                    ),
                ])
            })
    }
}
