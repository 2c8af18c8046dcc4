//! Has each runtime's reader name its frames in a stack, while their process still runs.

use std::hash::BuildHasher;
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use profiler_unwind::frame::{self, BinaryId, Frame};
use profiler_unwind::record::Sample;
use profiler_unwind::stop::Stop;
use rustc_hash::FxHashMap;

use super::stacks::Stacks;
use super::thread_names::ThreadNames;
use crate::kernel::bpf::Hints;
use crate::pipeline::raw::{RawStack, Scripts};
use crate::runtimes::{Reader, Runtime, Sources};

const REMEMBERED_SERVICES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

type Active = (Arc<dyn Runtime>, Box<dyn Reader>);

pub(crate) struct Interpreter {
    runtimes: FxHashMap<BinaryId, Active>,
    /// By process image and name: a server's workers rename themselves after they start.
    services: LruCache<(u64, [u8; 16]), Option<Arc<str>>>,
    pub(super) threads: ThreadNames,
}

impl Interpreter {
    pub fn new() -> Self {
        let mut services = LruCache::unbounded();
        services.resize(REMEMBERED_SERVICES);
        Self {
            runtimes: FxHashMap::default(),
            services,
            threads: ThreadNames::new(),
        }
    }

    pub fn add(&mut self, binary: BinaryId, runtime: &Arc<dyn Runtime>) {
        self.runtimes
            .entry(binary)
            .or_insert_with(|| (runtime.clone(), runtime.reader()));
    }

    pub fn remove(&mut self, binary: BinaryId) {
        self.runtimes.remove(&binary);
    }

    /// Drops what the readers have kept, much of which may be of processes that have ended.
    pub fn renew(&mut self) {
        for (runtime, reader) in self.runtimes.values_mut() {
            *reader = runtime.reader();
        }
    }

    /// `None` for a stack that meets no runtime.
    pub fn read(
        &mut self,
        stack: &RawStack,
        sample: &Sample,
        stacks: &Stacks,
    ) -> Option<Arc<Scripts>> {
        let sources = Sources {
            sample,
            texts: stacks,
        };
        let mut scripts = Scripts {
            arranged: self.arrange(stack),
            ..Scripts::default()
        };
        for frame in stack.frames(scripts.arranged.as_deref()) {
            match frame {
                Frame::Script(words) => {
                    let reader = self
                        .runtimes
                        .get_mut(&words.binary)
                        .map(|(_, reader)| reader);
                    scripts
                        .frames
                        .push(reader.and_then(|reader| reader.read(words, &sources)));
                    scripts.runtime = Some(words.binary);
                }
                Frame::Native { binary, .. } if self.runtimes.contains_key(&binary) => {
                    scripts.runtime = Some(binary);
                }
                _ => {}
            }
        }
        let runtime = self.runtimes.get(&scripts.runtime?);
        scripts.has_jit = runtime.is_some_and(|(runtime, _)| runtime.info().has_jit());
        scripts.id = rustc_hash::FxBuildHasher.hash_one(&scripts.frames);
        Some(Arc::new(scripts))
    }

    /// Asks the runtime of the innermost script frame.
    fn arrange(&self, stack: &RawStack) -> Option<Vec<Frame>> {
        let binary = frame::decode(&stack.words).find_map(|frame| match frame {
            Frame::Script(words) => Some(words.binary),
            _ => None,
        })?;
        let frames: Vec<_> = frame::decode(&stack.words).collect();
        let (runtime, _) = self.runtimes.get(&binary)?;
        runtime.arrange(&frames, binary, stack.stop == Stop::Root)
    }

    /// Asks the stack's runtime for the thread's name, unless that was done a moment ago.
    pub fn read_thread_name(
        &mut self,
        sample: &Sample,
        scripts: Option<&Scripts>,
        now: u64,
        hints: &Hints,
    ) {
        let runtime = scripts.and_then(|scripts| self.runtimes.get_mut(&scripts.runtime?));
        if let Some((_, reader)) = runtime {
            self.threads.refresh(sample, now, || {
                reader.thread_name(sample, &|key| hints.get(key))
            });
        }
    }

    pub fn thread_name(&self, sample: &Sample) -> Option<Arc<str>> {
        self.threads.get(sample)
    }

    /// The name that a runtime has for the sample's service. Once found, it holds for all of the
    /// process's samples.
    pub fn service(&mut self, sample: &Sample, scripts: Option<&Scripts>) -> Option<Arc<str>> {
        let key = (sample.image, sample.process_name);
        if let Some(known) = self.services.get(&key) {
            return known.clone();
        }
        let (runtime, _) = self.runtimes.get(&scripts?.runtime?)?;
        let name = runtime.service_name(sample.pid).map(Arc::from);
        self.services.put(key, name.clone());
        name
    }
}
