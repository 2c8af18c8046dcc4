//! asyncio's tasks, each as its chain of awaiting coroutines below that of the task that awaits it.
//!
//! The process runs on meanwhile. So a task is traced twice, with its frames named in between, and
//! is dropped unless both traces are the same. Nothing counts a task's steps, and one that goes
//! round a quick loop could tear both alike. So where tasks are seen to move there is a third.

mod awaiters;
mod heap;
mod layout;
mod module;
mod places;
mod registry;
mod starts;
mod trace;
mod waits;

use std::sync::Arc;
use std::time::{Duration, Instant};

use profiler_unwind::memory::Memory;
use profiler_unwind::stop::Stop;

use self::heap::{Classes, Heap, Kind};
use self::module::{Module, Search};
use self::places::Places;
use self::registry::{Drawn, Listed};
use self::starts::Roots;
use self::trace::{Link, State, Trace, Tracer};
use super::objects::Objects;
use super::versions::{Build, Version};
use crate::process::Remote;
use crate::runtimes::tasks::{Census, Chain, Parked, Place, Subject, TaskReader};

/// Between two searches for asyncio.
const SEARCH_PAUSE: Duration = Duration::from_millis(100);
/// What is known of types and code is dropped this often, since others may take their addresses.
const RENEWAL: Duration = Duration::from_secs(10);
const IN_PYTHON: &str = "some asyncio tasks are not read: they are of the class written in Python, \
    which nest_asyncio puts in the place of the usual one";
const TOO_MANY: &str = "some asyncio tasks are not read: there are over a million";

pub(super) struct Reader {
    build: Build,
    version: Version,
    search: Search,
    module: Option<Result<Module, String>>,
    /// Of the next search, or else of the next renewal.
    due: Instant,
    classes: Classes,
    places: Places,
    listed: Listed,
    roots: Roots,
    /// Some task moved during the last reading.
    is_restless: bool,
}

impl TaskReader for Reader {
    fn read(&mut self, subject: &Subject, census: &mut Census) {
        self.read_from(&Remote(subject.pid), subject, census);
    }
}

impl Reader {
    pub fn new(build: Build, version: Version) -> Self {
        Self {
            build,
            version,
            search: Search::default(),
            module: None,
            due: Instant::now(),
            classes: Classes::default(),
            places: Places::default(),
            listed: Listed::default(),
            roots: Roots::default(),
            is_restless: false,
        }
    }

    fn read_from(&mut self, memory: &impl Memory, subject: &Subject, census: &mut Census) {
        let objects = Objects {
            memory,
            object: self.build.layout.object,
            heap: self.build.heap,
        };
        let now = Instant::now();
        if now >= self.due && self.module.is_none() {
            self.module = (self.search).run(&objects, (&self.build, self.version), subject);
            self.due = now + SEARCH_PAUSE;
        } else if now >= self.due {
            (self.classes, self.places) = Default::default();
            self.due = now + RENEWAL;
        }
        let module = match &self.module {
            Some(Ok(module)) => *module,
            Some(Err(why)) => {
                census.trouble = Some(format!("asyncio tasks are not read: {why}"));
                return;
            }
            None => return,
        };
        let heap = Heap {
            objects,
            classes: &self.classes,
            task: module.task,
        };
        let drawn = draw(
            &heap,
            &module,
            &self.build,
            &mut self.listed,
            subject,
            census,
        );
        let tracer = Tracer {
            heap: &heap,
            coroutines: module.layout.coroutines,
            frame: self.build.layout.frame,
        };
        let mut has_news = false;
        for (task, weight) in drawn {
            let Some(trace) = tracer.trace(task) else {
                census.moved += u64::from(weight > 0.0 && heap.task(task).is_some());
                continue;
            };
            let links = trace.own.iter().chain(&trace.above);
            let places = links.map(|link| self.places.name(link, &heap, &self.build));
            let places = places.collect::<Option<Vec<_>>>();
            let is_counted = weight > 0.0 && trace.state != State::Running;
            let repeats = if self.is_restless || census.moved > 0 {
                2
            } else {
                1
            };
            let request = subject.request(memory, |reader| {
                reader.calls.clear();
                for (link, place) in trace
                    .own
                    .iter()
                    .chain(&trace.above)
                    .zip(places.iter().flatten())
                {
                    if let &Link::Frame { address, code, .. } = link {
                        reader.calls.push(address, code, place.id);
                    }
                }
                reader.start(0);
            });
            let is_still = (0..repeats).all(|_| tracer.trace(task).as_ref() == Some(&trace));
            let Some(places) = places.filter(|_| is_still) else {
                census.moved += u64::from(is_counted);
                continue;
            };
            let (own, above) = places.split_at(trace.own.len());
            // Its creator may not have come to await a new task yet.
            if let Some(root) = own.last().filter(|_| trace.state != State::New) {
                has_news |= self.roots.learn(&root.functions[0], chain(above, &trace));
            }
            if is_counted {
                let chain = chain(&places, &trace);
                let wait = match &trace.state {
                    State::Waiting(future) => Some(waits::wait(chain.functions().next(), future)),
                    _ => None,
                };
                census.parked.push(Parked {
                    chain,
                    wait,
                    request,
                    weight,
                });
            }
        }
        self.is_restless = census.moved > 0;
        if has_news {
            census.starts = Some(Arc::new(self.roots.clone()));
        }
    }
}

/// The running tasks come first, with no weight: they are read only to learn where they start.
fn draw(
    heap: &Heap<impl Memory>,
    module: &Module,
    build: &Build,
    listed: &mut Listed,
    subject: &Subject,
    census: &mut Census,
) -> Drawn {
    let objects = &heap.objects;
    let mut drawn = registry::from_set(heap, module.set, subject.limit).unwrap_or_default();
    drawn.retain(|&(task, _)| {
        let class = heap.class(task);
        if class.as_ref().is_some_and(|class| &*class.name == "Task") {
            census.trouble = Some(IN_PYTHON.into());
        }
        class.is_some_and(|class| class.kind == Kind::Task)
    });
    let running: Vec<u64> = if let Some(lists) = module.lists {
        let threads = module.threads(objects, build);
        let heads = threads.iter().map(|it| it.wrapping_add(lists.thread_head));
        for head in heads.chain([module.interpreter.wrapping_add(lists.interpreter_head)]) {
            if !listed.catch_up(heap, lists, head) {
                census.trouble = Some(TOO_MANY.into());
                break;
            }
        }
        drawn.extend(listed.draw(heap, lists, subject.limit));
        let running = |thread: &u64| objects.word(*thread, lists.thread_running);
        threads.iter().filter_map(running).collect()
    } else {
        let entries = objects.entries(module.current).unwrap_or_default();
        entries.iter().map(|entry| entry.value).collect()
    };
    let running = running.into_iter().filter(|&task| task != 0);
    let running = running.take(subject.limit).map(|task| (task, 0.0));
    running.chain(drawn).collect()
}

fn chain(places: &[Place], trace: &Trace) -> Chain {
    let mut chain = Chain::default();
    let is_whole = places.iter().all(|place| chain.push(place).is_ok());
    if !is_whole || trace.is_cut {
        chain.end(Stop::Truncated);
    }
    chain
}

/// Reads any bytes as the memory of a process whose asyncio has been found.
pub(in crate::runtimes) fn fuzz(bytes: &[u8]) {
    let subject = Subject::example();
    let lists = layout::Lists {
        node: 152,
        interpreter_head: 0,
        thread_head: 16,
        thread_running: 32,
    };
    let (build, version) = Build::example();
    let mut census = Census::default();
    for &(_, layout) in layout::ROWS {
        let mut reader = Reader::new(build, version);
        reader.read_from(&bytes, &subject, &mut census);
        let task = layout.task.or(layout::ROWS[0].1.task);
        reader.module = task.map(|task| {
            Ok(Module {
                layout,
                task,
                interpreter: 8,
                set: 0,
                current: 8,
                lists: layout.task.is_none().then_some(lists),
            })
        });
        reader.read_from(&bytes, &subject, &mut census);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const NAMES: [&str; 8] = [
        "_asyncio.Task",
        "_asyncio.Future",
        "coroutine",
        "generator",
        "coroutine_wrapper",
        "builtin_function_or_method",
        "function",
        "code",
    ];
    const WORDS: u64 = 512;

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Its words lead to each other and to the names of types, so that it is full of circles.
        #[test]
        fn a_tangled_heap_is_read_to_an_end(seed: u64) {
            let mut random = fastrand::Rng::with_seed(seed);
            let words = (0..WORDS).map(|_| match random.u8(..8) {
                0 | 1 => 0,
                2 => 8 * WORDS + 32 * random.u64(..8),
                3 => random.u64(..) | 0xff << 24,
                _ => 8 * random.u64(..WORDS / 8),
            });
            let mut bytes = Vec::from_iter(words.flat_map(u64::to_le_bytes));
            for name in NAMES {
                bytes.extend(format!("{name:\0<32}").bytes());
            }
            bytes.extend([0; 128]);
            fuzz(&bytes);
        }
    }
}
