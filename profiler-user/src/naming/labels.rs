//! The labels of a sample's process and thread.

use std::sync::Arc;

use profiler_model::{LabelsId, Tables, label};
use rustc_hash::FxHashMap;

use super::RawSample;
use crate::places::Place;
use crate::rules::{Facts, Rules, task_name};
use crate::wall;

type Name = [u8; 16];
/// A PID, then the names of the process, its executable and its service, and its place.
type ProcessKey = (u32, Name, Option<Arc<str>>, Option<Arc<str>>, Arc<Place>);

pub(super) struct Labels {
    rules: Rules,
    processes: FxHashMap<ProcessKey, LabelsId>,
    threads: FxHashMap<(u32, Name, u32, u32), LabelsId>,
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
            raw.place.clone(),
        );
        *self.processes.entry(key).or_insert_with(|| {
            tables.add_labels(self.rules.labels(&Facts {
                pid,
                name,
                executable: raw.executable.as_deref(),
                script: raw.service.as_deref(),
                place: &raw.place,
            }))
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
            raw.sample.cpu,
            raw.sample.state,
        );
        *self
            .threads
            .entry(key)
            .or_insert_with_key(|(tid, name, cpu, state)| {
                tables.add_labels([
                    (label::THREAD_ID, tid.to_string()),
                    (label::THREAD_NAME, task_name(name)),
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
