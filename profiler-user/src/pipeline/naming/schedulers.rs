//! Has a profile of wall time say which tasks it does not show, since a parked one has no thread.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use profiler_model::{Language, Profile};
use profiler_unwind::frame::Frame;

use super::names::Names;
use crate::pipeline::raw::RawSample;

const GOROUTINES: &str = "parked goroutines have no thread, so their waits are missing here: \
    --mode tasks shows them";
const ASYNCIO: &str = "suspended asyncio tasks have no thread, so their waits are missing here: \
    --mode tasks shows them";
const TOKIO: &str = "tokio's tasks are not read: what they await is in no profile, and the time \
    that they run is in --mode cpu and wall";
const PROMISES: &str = "JavaScript's promises are not read: what they await is in no profile, and \
    the time that they run is in --mode cpu and wall";
const VIRTUAL_THREADS: &str = "Java's parked virtual threads are not read: their waits are in no \
    profile, and the time that they run is in --mode cpu and wall";

/// How the names of threads and of functions start, and how those of files end.
const THREADS: &[(&str, &str)] = &[("tokio-r", TOKIO), ("VirtualThread-", VIRTUAL_THREADS)];
const FUNCTIONS: &[(&str, &str)] = &[
    ("tokio::runtime::", TOKIO),
    ("java.lang.VirtualThread", VIRTUAL_THREADS),
];
const FILES: &[(&str, &str)] = &[
    ("/asyncio/base_events.py", ASYNCIO),
    ("/asyncio/runners.py", ASYNCIO),
    ("/uvloop/__init__.py", ASYNCIO),
];

/// The agent runs tokio itself, and is in every profile of a whole host.
fn is_own(raw: &RawSample) -> bool {
    static PID: LazyLock<u32> = LazyLock::new(std::process::id);
    raw.sample.pid == *PID
}

#[derive(Default)]
pub(super) struct Schedulers(BTreeSet<&'static str>);

impl Schedulers {
    /// What can be told with no names of frames: only of tasks that no mode reads.
    pub fn see_thread(&mut self, raw: &RawSample, names: &Names) {
        if is_own(raw) {
            return;
        }
        let name = &raw.sample.thread_name;
        self.add(THREADS, |start| name.starts_with(start.as_bytes()));
        let outermost = raw.scripts.as_ref().and_then(|scripts| scripts.outermost);
        let runtime = outermost.and_then(|(binary, _)| names.runtime(binary));
        if runtime.is_some_and(|runtime| runtime.language() == Language::JavaScript) {
            self.0.insert(PROMISES);
        }
    }

    /// Call this once for each stack of a thread.
    pub fn see_stack(&mut self, raw: &RawSample, user: &[Frame], names: &Names) {
        if is_own(raw) {
            return;
        }
        for &frame in user {
            if let Frame::Native { binary, offset, .. } = frame
                && let Some((file, symbols)) = names.get(binary, offset)
            {
                self.0.extend(file.is_go.then_some(GOROUTINES));
                let has = |start: &str| symbols.iter().any(|it| it.name.starts_with(start));
                self.add(FUNCTIONS, has);
            }
        }
        let named = raw.scripts.iter().flat_map(|it| it.names.values());
        for frame in named.flatten().flat_map(|functions| functions.iter()) {
            self.add(FUNCTIONS, |start| frame.function.starts_with(start));
            self.add(FILES, |end| frame.file.ends_with(end));
        }
    }

    fn add(&mut self, rows: &[(&str, &'static str)], fits: impl Fn(&str) -> bool) {
        let found = rows.iter().filter(|row| fits(row.0));
        self.0.extend(found.map(|row| row.1));
    }

    pub fn apply(self, profile: &mut Profile) {
        self.0.iter().for_each(|note| profile.add_note(note));
    }
}
