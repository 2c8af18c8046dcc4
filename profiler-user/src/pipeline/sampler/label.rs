//! Gives a sample what its runtime calls its service and its thread, its service's version,
//! and its request.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use profiler_unwind::frame::BinaryId;

use super::builds::Builds;
use super::known::Known;
use super::thread_names::ThreadNames;
use crate::pipeline::raw::{Batch, RawSample};
use crate::pipeline::requests::Requests;

const REMEMBERED_SERVICES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// The answers outlive their instance, for the samples of a process's last moments.
pub(super) struct Labeller {
    /// By process image and name: a server's workers rename themselves after they start.
    services: LruCache<(u64, [u8; 16]), Option<Arc<str>>>,
    pub threads: ThreadNames,
    pub builds: Builds,
    pub requests: Option<Requests>,
}

impl Labeller {
    pub fn new() -> Self {
        let mut services = LruCache::unbounded();
        services.resize(REMEMBERED_SERVICES);
        Self {
            services,
            threads: ThreadNames::new(),
            builds: Builds::new(),
            requests: None,
        }
    }

    /// Call this after the round's samples have been read.
    pub fn next_round(&mut self) {
        self.requests.iter_mut().for_each(Requests::catch_up);
    }

    /// `entries` are what the kernel, or a [`Reader`](profiler_unwind::request::Reader), has found.
    pub fn add_request(&mut self, raw: &mut RawSample, entries: &[u8]) {
        if let Some(requests) = &mut self.requests {
            let script = (self.services).peek(&(raw.sample.image, raw.sample.process_name));
            requests.label(raw, entries, script.and_then(Option::as_deref));
        }
    }

    /// Call this at the end of a round, once the batch has its news.
    pub fn tend(&mut self, now: u64, batch: &mut Batch) {
        if let Some(requests) = &mut self.requests {
            requests.tend(now, &batch.jit, &mut batch.notes);
        }
    }

    /// All are asked about first, so that a name found late in a round holds for all of its samples.
    pub fn label(&mut self, samples: &mut [RawSample], now: u64, known: &mut Known) {
        let key = |raw: &RawSample| (raw.sample.image, raw.sample.process_name);
        for raw in &*samples {
            self.builds.learn(raw);
            let Some(binary) = runtime_of(raw, known) else {
                continue;
            };
            let (sample, instances) = (&raw.sample, &mut known.instances);
            self.services.get_or_insert(key(raw), || {
                instances.with(sample, binary, |it| it.service_name().map(Arc::from))
            });
            let recall = |key| known.hints.get(key);
            self.threads.refresh(sample, now, || {
                instances.with(sample, binary, |it| it.thread_name(sample, &recall))
            });
        }
        for raw in samples {
            raw.service = self.services.get(&key(raw)).cloned().flatten();
            raw.declared = known.environments.get(&raw.sample);
            raw.build = self.builds.get(raw);
            raw.thread_name = self.threads.get(&raw.sample);
            if let Some(requests) = &mut self.requests {
                requests.add_resource(raw);
            }
        }
    }
}

/// A walk that the agent has finished may have met a runtime's binary only then.
fn runtime_of(raw: &RawSample, known: &Known) -> Option<BinaryId> {
    let finished = raw
        .user
        .as_ref()
        .filter(|it| it.id != raw.sample.user_stack);
    let outermost = match finished {
        Some(user) => known.instances.outermost(&user.words),
        None => raw.scripts.as_ref()?.outermost,
    };
    outermost.map(|(binary, _)| binary)
}
