//! Finds asyncio in an interpreter, once the program has imported it.

use profiler_unwind::memory::Memory;

use super::layout::{self, Layout, Lists, TaskFields};
use crate::runtimes::python::objects::Objects;
use crate::runtimes::python::versions::{Build, Version};
use crate::runtimes::tasks::Subject;

const MAX_INTERPRETERS: usize = 256;
const MAX_THREADS: usize = 4096;

#[derive(Clone, Copy)]
pub(super) struct Module {
    pub layout: Layout,
    pub task: TaskFields,
    pub interpreter: u64,
    /// The set in the `WeakSet` of tasks.
    pub set: u64,
    /// `_current_tasks`, which has each loop's running task unless there are lists.
    pub current: u64,
    pub lists: Option<Lists>,
}

/// `sys.modules` is searched again only when its size has changed.
#[derive(Default)]
pub(super) struct Search {
    modules_seen: u64,
}

impl Search {
    /// `None` until asyncio has been imported. An error says why its tasks cannot be read.
    pub fn run(
        &mut self,
        objects: &Objects<impl Memory>,
        (build, version): (&Build, Version),
        subject: &Subject,
    ) -> Option<Result<Module, String>> {
        // The main interpreter is the oldest, and so the last.
        let next = build.layout.threads.next_interpreter.into();
        let first = objects.word(subject.base, build.layout.interpreters);
        let interpreters = std::iter::successors(first, |&at| objects.word(at, next));
        let interpreter = (interpreters
            .take_while(|&at| at != 0)
            .take(MAX_INTERPRETERS))
        .last()?;
        let modules = objects.word(interpreter, objects.heap.modules)?;
        let count = objects.word(modules, 16 + objects.longer_header())?;
        (count != self.modules_seen).then_some(())?;
        let Some(module) = objects.find(&objects.entries(modules)?, "asyncio.tasks") else {
            self.modules_seen = count;
            return None;
        };
        let Some(&(_, layout)) = layout::ROWS.iter().find(|row| row.0 == version.minor()) else {
            return Some(Err(format!("it is CPython {version}, and that takes 3.11")));
        };
        // The module sets this last. Until then its variables hold the versions in Python.
        let class = objects.global(module, "_CTask")?;
        let set = objects.attribute(objects.global(module, layout.set)?, "data")?;
        let current = objects.global(module, "_current_tasks")?;
        let [size, _, destructor] = [32, 40, 48].map(|at| objects.of_class(class, at));
        let fields = match layout.task {
            Some(task) => Some((task, None)),
            None => (subject.open)(destructor?)
                .and_then(|file| layout::described(&file, objects.longer_header()))
                .map(|(task, lists)| (task, Some(lists))),
        };
        let size = size?.wrapping_sub(objects.longer_header());
        let Some((task, lists)) = fields.filter(|(task, _)| task.size == size) else {
            let why = format!("this build of CPython {version} lays them out in an unknown way");
            return Some(Err(why));
        };
        Some(Ok(Module {
            layout,
            task,
            interpreter,
            set,
            current,
            lists,
        }))
    }
}

impl Module {
    /// The address of each thread's state.
    pub fn threads(&self, objects: &Objects<impl Memory>, build: &Build) -> Vec<u64> {
        const NEXT: u64 = 8;
        let first = objects.word(self.interpreter, build.layout.threads.head.into());
        let threads = std::iter::successors(first, |&at| objects.word(at, NEXT));
        (threads.take_while(|&at| at != 0).take(MAX_THREADS)).collect()
    }
}
