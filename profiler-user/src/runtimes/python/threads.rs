//! A thread's name, as `threading` has it: `sys.modules["threading"]._active[ident]._name`.

use std::sync::Arc;

use profiler_unwind::arch::is_control_block;
use profiler_unwind::record::Sample;
use profiler_unwind::runtime::python::state_key;
use rustc_hash::FxHashMap;

use super::objects::Objects;
use super::versions::Build;
use crate::process::Remote;
use crate::runtimes::Recall;

/// A thread in a sub-interpreter is mostly known to an older one, which comes later in the list.
const MAX_INTERPRETERS: usize = 64;
/// `PyThreadState.interp`
const INTERPRETER_AT: u64 = 16;
/// The most modules that one try looks at.
const MAX_MODULES: usize = 2048;

#[derive(Default)]
struct Known {
    /// How many of `sys.modules` are known not to be `threading`.
    searched: usize,
    /// The address of `threading._active`, once it has been found.
    active: Option<u64>,
}

pub(super) struct Threads {
    build: Build,
    /// By address.
    interpreters: FxHashMap<u64, Known>,
}

impl Threads {
    pub fn new(build: Build) -> Self {
        Self {
            build,
            interpreters: FxHashMap::default(),
        }
    }

    pub fn name(&mut self, sample: &Sample, recall: Recall) -> Option<Arc<str>> {
        let objects = Objects {
            memory: &Remote(sample.pid),
            object: self.build.layout.object,
            heap: self.build.heap,
        };
        let state = recall(state_key(sample.image, sample.thread_pointer))?;
        let next = self.build.layout.threads.next_interpreter.into();
        let interpreters = std::iter::successors(objects.word(state, INTERPRETER_AT), |&at| {
            objects.word(at, next)
        });
        let mut interpreters = interpreters
            .take_while(|&at| at != 0)
            .take(MAX_INTERPRETERS);
        if self.interpreters.len() > MAX_INTERPRETERS {
            self.interpreters.clear();
        }
        interpreters.find_map(|interpreter| {
            let known = self.interpreters.entry(interpreter).or_default();
            let threads = objects.entries(known.active(interpreter, &objects)?);
            if threads.is_none() {
                *known = Known::default();
            }
            // The ident is `pthread_self()`, and an integer of that size is its own hash.
            let threads = threads?;
            let own = threads.iter().find(|entry| {
                is_control_block(entry.hash, sample.thread_pointer) && entry.value != 0
            })?;
            let name = objects.string(objects.attribute(own.value, "_name")?)?;
            says_more(&name, sample).then_some(name)
        })
    }
}

impl Known {
    fn active(&mut self, interpreter: u64, objects: &Objects<Remote>) -> Option<u64> {
        if self.active.is_none() {
            let modules = objects.entries(objects.word(interpreter, objects.heap.modules)?)?;
            // An import that ends moves its module to the end, and a later resize closes the holes.
            let start = self.searched.min(modules.len()) * 3 / 4;
            let fresh = modules.iter().skip(start).take(MAX_MODULES);
            let module = (self.searched != modules.len()).then(|| {
                fresh
                    .clone()
                    .find(|entry| entry.value != 0 && objects.is(entry.key, "threading"))
            });
            match module? {
                Some(module) => self.active = objects.global(module.value, "_active"),
                None => self.searched = start + fresh.len(),
            }
        }
        self.active
    }
}

/// `threading` makes up names for the threads that were given none. The kernel's name says more
/// than those if someone has set it, and for the main thread it is the program's.
fn says_more(name: &str, sample: &Sample) -> bool {
    let has_kernel_name = sample.thread_name != sample.process_name;
    !(name.is_empty()
        || name == "MainThread"
        || name.starts_with("Dummy-")
        || (has_kernel_name && name.starts_with("Thread-")))
}
