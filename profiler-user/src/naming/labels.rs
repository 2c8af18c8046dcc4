//! The labels of a sample's process and thread.

use std::sync::Arc;

use profiler_model::{LabelsId, Tables, label};
use rustc_hash::FxHashMap;

use super::RawSample;
use crate::{host, wall};

type Name = [u8; 16];
/// A PID, then the names of the process, its executable and its service.
type ProcessKey = (u32, Name, Option<Arc<str>>, Option<Arc<str>>);

pub(super) struct Labels {
    host: String,
    extra: Vec<(String, String)>,
    processes: FxHashMap<ProcessKey, LabelsId>,
    threads: FxHashMap<(u32, Name, u32, u32), LabelsId>,
}

/// The kernel cuts names at 15 bytes, even inside a character.
fn text(name: &Name) -> String {
    String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

impl Labels {
    pub fn new(extra: Vec<(String, String)>) -> Self {
        Self {
            host: host::name(),
            extra,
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
        let key = (
            raw.sample.pid,
            raw.sample.process_name,
            raw.executable.clone(),
            raw.service.clone(),
        );
        *self
            .processes
            .entry(key)
            .or_insert_with_key(|(pid, name, executable, service)| {
                let (pid, name) = (pid.to_string(), text(name));
                // Kernel threads have no executable, and number themselves after a slash.
                let service = service
                    .as_deref()
                    .or(executable.as_deref())
                    .or(name.split('/').next())
                    .unwrap_or_default();
                let own = [
                    (label::HOST, self.host.as_str()),
                    (label::SERVICE_NAME, service),
                    (label::PROCESS_PID, &pid),
                    (label::PROCESS_NAME, &name),
                    (
                        label::PROCESS_EXECUTABLE_NAME,
                        executable.as_deref().unwrap_or_default(),
                    ),
                ];
                let extra = self
                    .extra
                    .iter()
                    .map(|(name, value)| (name.as_str(), value.as_str()));
                tables.add_labels(own.into_iter().chain(extra))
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
                    (label::THREAD_NAME, text(name)),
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
