//! A thread's name in Java. The kernel has 15 bytes of it, and from Java 8 none.

use std::sync::Arc;

use profiler_unwind::memory::Memory;
use rustc_hash::FxHashMap;

use super::objects::Objects;
use super::vm::Vm;

const MAX_THREADS: usize = 32 << 10;
/// The VM's own threads are in no list. One that is missing has it read this often, in nanoseconds,
/// or less often where it is long.
const PAUSE: u64 = 5_000_000;
const PAUSE_PER_THREAD: u64 = 200_000;

#[derive(Default)]
pub(super) struct Threads {
    /// Each `JavaThread`, by its `pthread_t`.
    known: FxHashMap<u64, u64>,
    due: u64,
}

impl Threads {
    pub fn name(
        &mut self,
        pthread: u64,
        time: u64,
        vm: &Vm<impl Memory>,
        objects: &Objects,
    ) -> Option<Arc<str>> {
        let current = |known: &FxHashMap<u64, u64>| {
            known
                .get(&pthread)
                .copied()
                .filter(|&thread| vm.pthread(thread) == Some(pthread))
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
        24 * self.known.capacity()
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
