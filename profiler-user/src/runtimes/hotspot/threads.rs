//! A thread's name in Java. The kernel has 15 bytes of it, and from Java 8 none.

use std::collections::BTreeMap;
use std::sync::Arc;

use profiler_unwind::arch::is_control_block;
use profiler_unwind::memory::Memory;

use super::objects::Objects;
use super::vm::Vm;

const MAX_THREADS: usize = 32 << 10;
/// The VM's own threads are in no list. One that is missing has it read this often, in nanoseconds,
/// or less often where it is long.
const PAUSE: u64 = 5_000_000;
const PAUSE_PER_THREAD: u64 = 200_000;

/// How the names of the VM's own threads start, and for Java 8 those of their functions.
#[rustfmt::skip]
const JOBS: &[(&str, &[&str])] = &[
    ("JIT compiler [JVM]", &["C1 Compiler", "C2 Compiler", "JVMCI", "Sweeper thread", "CompileBroker::"]),
    ("garbage collector [JVM]", &[
        "GC Thread", "G1 ", "CMS ", "Shenandoah", "XWorker", "XDriver", "ZWorker", "ZDriver", "ZDirector",
        "ConcurrentG1RefineThread::", "ConcurrentMark", "GCTaskThread::", "GangWorker::",
    ]),
    ("safepoint operations [JVM]", &["VM Thread", "VMThread::"]),
];

pub(super) fn job(name: &str) -> Option<&'static str> {
    let found = JOBS
        .iter()
        .find(|job| job.1.iter().any(|start| name.starts_with(start)));
    found.map(|job| job.0)
}

#[derive(Default)]
pub(super) struct Threads {
    /// Each `JavaThread`, by its `pthread_t`.
    known: BTreeMap<u64, u64>,
    due: u64,
}

impl Threads {
    pub fn name(
        &mut self,
        thread_pointer: u64,
        time: u64,
        vm: &Vm<impl Memory>,
        objects: &Objects,
    ) -> Option<Arc<str>> {
        let current = |known: &BTreeMap<u64, u64>| {
            let (&pthread, &thread) = known.range(..=thread_pointer).next_back()?;
            let is_own = is_control_block(pthread, thread_pointer);
            (is_own && vm.pthread(thread) == Some(pthread)).then_some(thread)
        };
        if current(&self.known).is_none() && time >= self.due {
            let all = vm.threads().into_iter().flatten();
            self.known = all
                .filter_map(|thread| Some((vm.pthread(thread)?, thread)))
                .collect();
            self.due = time + PAUSE.max(PAUSE_PER_THREAD * self.known.len() as u64);
        }
        let thread = current(&self.known)?;
        let read = || objects.thread_name(vm.thread_object(thread)?, vm.memory);
        // The collector may move an object while it is read.
        let name = read().filter(|name| !name.is_empty())?;
        (read()? == name).then(|| name.into())
    }

    pub fn bytes(&self) -> usize {
        32 * self.known.len()
    }
}

impl<M: Memory> Vm<'_, M> {
    fn threads(&self) -> Option<Vec<u64>> {
        let Some(list) = self.global("ThreadsSMRSupport::_java_thread_list") else {
            let next = |&thread: &u64| self.read(thread, "JavaThread::_next");
            let all = std::iter::successors(self.global("Threads::_thread_list"), next);
            return Some(
                all.take_while(|&thread| thread != 0)
                    .take(MAX_THREADS)
                    .collect(),
            );
        };
        let length = u64::from(self.read::<u32>(list, "ThreadsList::_length")?);
        let bytes = self.bytes(
            self.read(list, "ThreadsList::_threads")?,
            8 * length,
            8 * MAX_THREADS as u64,
        )?;
        Some(Vec::from_iter(
            bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes),
        ))
    }

    fn pthread(&self, thread: u64) -> Option<u64> {
        self.read(
            self.read(thread, "Thread::_osthread")?,
            "OSThread::_pthread_id",
        )
    }

    /// Newer releases keep it behind a handle.
    fn thread_object(&self, thread: u64) -> Option<u64> {
        let member = self.read(thread, "JavaThread::_threadObj")?;
        match self.has("OopHandle::_obj") {
            true => self.memory.read(member),
            false => Some(member),
        }
    }
}
