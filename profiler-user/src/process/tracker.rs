//! Follows processes through the kernel's events. It reads nothing itself.

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Event, Process};

/// How long a process is kept after its main thread has ended, in nanoseconds.
const GRACE: u64 = 2_000_000_000;

struct Entry {
    process: Process,
    exited_at: Option<u64>,
}

/// A process that is not here is not known, and has to be read from `/proc`.
#[derive(Default)]
pub(crate) struct Tracker {
    processes: FxHashMap<u32, Entry>,
    exits: VecDeque<(u64, u32)>,
}

impl Tracker {
    pub fn get(&self, pid: u32) -> Option<&Process> {
        self.processes.get(&pid).map(|entry| &entry.process)
    }

    pub fn insert(&mut self, process: Process) {
        self.processes.insert(
            process.pid,
            Entry {
                process,
                exited_at: None,
            },
        );
    }

    /// Events must come in the order of their times. `wanted` says which strangers to start on.
    pub fn observe(&mut self, time: u64, event: Event, wanted: impl FnOnce(u32) -> bool) {
        match event {
            Event::Fork { pid, parent } => match self.get(parent) {
                Some(copy) => {
                    let ancestors = [parent, copy.ancestors[0], copy.ancestors[1]];
                    self.insert(Process {
                        pid,
                        ancestors,
                        is_fork: true,
                        ..copy.clone()
                    });
                }
                None => drop(self.processes.remove(&pid)),
            },
            Event::Exec { pid } => {
                let ancestors = self.get(pid).map(|old| old.ancestors);
                if let Some(ancestors) = ancestors.or_else(|| wanted(pid).then_some([0; 3])) {
                    self.insert(Process {
                        pid,
                        ancestors,
                        ..Process::default()
                    });
                }
            }
            Event::Map { pid, mut mapping } => {
                if let Some(Entry { process, .. }) = self.processes.get_mut(&pid) {
                    // Huge pages that take the place of a file's code hold a copy of it.
                    if mapping.may_be_moved()
                        && let Some(old) = process.space.find(mapping.addresses.start)
                    {
                        mapping = old.part(mapping.addresses);
                    }
                    // `exec` maps the executable before its interpreter.
                    if process.entry.is_none() && mapping.file().is_some() {
                        process.set_executable(&mapping);
                    }
                    Rc::make_mut(&mut process.space).insert(mapping);
                }
            }
            Event::Exit { pid } => {
                if let Some(entry) = self.processes.get_mut(&pid) {
                    entry.exited_at = Some(time);
                    self.exits.push_back((time, pid));
                }
            }
            Event::Bpf(_) => {}
            Event::Lost => *self = Self::default(),
        }
    }

    /// Forgets processes that ended a while before `now`.
    pub fn expire(&mut self, now: u64) {
        while let Some((time, pid)) = self.exits.pop_front_if(|(time, _)| *time + GRACE < now) {
            if self
                .processes
                .get(&pid)
                .is_some_and(|entry| entry.exited_at == Some(time))
            {
                self.processes.remove(&pid);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::{Backing, Inode, Mapping};

    fn map(pid: u32, start: u64, path: &str) -> Event {
        let inode = Inode {
            device: 1,
            number: start,
            generation: 0,
        };
        let backing = Backing::new(path.as_ref(), inode, false, 0);
        Event::Map {
            pid,
            mapping: Mapping {
                addresses: start..start + 10,
                offset: 0,
                backing,
            },
        }
    }

    fn after(events: impl IntoIterator<Item = Event>) -> Tracker {
        let mut tracker = Tracker::default();
        (0..)
            .zip(events)
            .for_each(|(time, event)| tracker.observe(time, event, |pid| pid < 100));
        tracker
    }

    fn describe(tracker: &Tracker, pid: u32) -> Option<(&str, usize)> {
        let process = tracker.get(pid)?;
        Some((process.executable.as_deref()?, process.space.iter().count()))
    }

    fn shell() -> [Event; 4] {
        let fork = Event::Fork {
            pid: 200,
            parent: 1,
        };
        [
            Event::Exec { pid: 1 },
            map(1, 10, "/bin/sh"),
            map(1, 50, "/lib/ld.so"),
            fork,
        ]
    }

    #[test]
    fn a_child_inherits_mappings_and_then_has_its_own() {
        let tracker = after(shell().into_iter().chain([map(200, 90, "/lib/extra.so")]));
        assert_eq!(describe(&tracker, 1), Some(("sh", 2)));
        assert_eq!(describe(&tracker, 200), Some(("sh", 3)));
    }

    #[test]
    fn exec_starts_over() {
        let exec = [Event::Exec { pid: 200 }, map(200, 10, "/bin/ls (deleted)")];
        assert_eq!(
            describe(&after(shell().into_iter().chain(exec)), 200),
            Some(("ls", 1))
        );
    }

    #[test]
    fn a_reused_pid_keeps_nothing_and_outlives_the_old_exit() {
        let reuse = |parent| [Event::Exit { pid: 200 }, Event::Fork { pid: 200, parent }];
        assert!(
            after(shell().into_iter().chain(reuse(300)))
                .get(200)
                .is_none()
        );

        let mut tracker = after(
            shell()
                .into_iter()
                .chain(reuse(1))
                .chain([Event::Exit { pid: 1 }]),
        );
        tracker.expire(2 * GRACE);
        assert!(tracker.get(200).is_some() && tracker.get(1).is_none());
    }

    #[test]
    fn strangers_and_lost_events_leave_processes_unknown() {
        assert!(
            after([Event::Exec { pid: 300 }, map(300, 10, "/bin/ls")])
                .get(300)
                .is_none()
        );
        assert!(
            after(shell().into_iter().chain([Event::Lost]))
                .get(1)
                .is_none()
        );
    }
}
