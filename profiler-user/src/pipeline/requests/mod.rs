//! `--request-labels`: gives samples the labels of their request.
//!
//! The kernel reads a request as it takes the sample, by a plan that the [`finder`] has made for
//! the process. So a process's first sample has none: it is what asks for the plan.

mod finder;
mod names;
mod paths;
mod service;
mod vocabulary;

use std::hash::BuildHasher;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender};
use std::time::Duration;

use lru::LruCache;
use profiler_model::{Link, label};
use profiler_unwind::record::Sample;
use profiler_unwind::request::Reader;
use profiler_unwind::request::entries::{self, kind};
use profiler_unwind::request::plan::Plan;
use rustc_hash::{FxBuildHasher, FxHashSet};

use self::finder::{Found, Job};
use self::service::{Glossary, Service};
use crate::kernel::bpf::Plans;
use crate::pipeline::generated::News;
use crate::pipeline::options::Options;
use crate::pipeline::raw::RawSample;
use crate::process::context::{self, Context};
use crate::process::environment::Declared;

const REMEMBERED_PROCESSES: NonZeroUsize = NonZeroUsize::new(Plan::CAPACITY as usize).unwrap();
const REMEMBERED_SERVICES: NonZeroUsize = NonZeroUsize::new(128).unwrap();
/// Nothing tells when a process publishes its context, so it is looked for while the process is
/// sampled. The pause grows fourfold from the first to the last, in nanoseconds.
const FIRST_PAUSE: u64 = 250_000_000;
const LAST_PAUSE: u64 = 64_000_000_000;
/// The least pause after new code, and after an attribute whose key is not known.
const PAUSE_FOR_CODE: u64 = 50_000_000;
const PAUSE_FOR_KEYS: u64 = 1_000_000_000;
/// How often the room of endpoints and values that are no longer seen is freed.
const RENEWAL: u64 = 600_000_000_000;

#[derive(Default)]
struct Watched {
    image: u64,
    examined_at: u64,
    pause: u64,
    has_new_code: bool,
    keys: Vec<String>,
    keys_hash: u64,
    resource: Option<Arc<Declared>>,
    /// What its environment declares, and the same with its resource.
    merged: Option<(Option<Arc<Declared>>, Arc<Declared>)>,
    trouble: Option<String>,
}

pub(crate) struct Requests {
    jobs: SyncSender<Job>,
    found: Receiver<Found>,
    /// By PID.
    processes: LruCache<u32, Watched, FxBuildHasher>,
    /// The PIDs that are to be examined.
    due: FxHashSet<u32>,
    services: LruCache<u64, Service, FxBuildHasher>,
    renewed_at: u64,
    /// Those of the processes that have been sampled in this round.
    troubles: FxHashSet<String>,
    names_services: bool,
    taken: Vec<String>,
}

impl Requests {
    /// `None` if they are not asked for.
    pub fn start(options: &Options, plans: Plans) -> std::io::Result<Option<Self>> {
        if !options.request_labels {
            return Ok(None);
        }
        let (jobs, found) = finder::start(plans)?;
        let names = options.labels.iter().map(|(name, _)| name);
        let mut requests = Self {
            jobs,
            found,
            processes: LruCache::unbounded_with_hasher(FxBuildHasher),
            due: FxHashSet::default(),
            services: LruCache::unbounded_with_hasher(FxBuildHasher),
            renewed_at: 0,
            troubles: FxHashSet::default(),
            names_services: options.service_from_env,
            taken: names.map(|name| label::normalize(name).into()).collect(),
        };
        requests.processes.resize(REMEMBERED_PROCESSES);
        requests.services.resize(REMEMBERED_SERVICES);
        Ok(Some(requests))
    }

    /// Takes in what the finder has found. Call it after samples have been read, and before they
    /// are labelled.
    pub fn catch_up(&mut self) {
        for found in self.found.try_iter() {
            let process = self.processes.peek_mut(&found.job.pid);
            if let Some(process) = process.filter(|it| it.image == found.job.image) {
                let Context { resource, keys, .. } = found.context.unwrap_or_default();
                (process.keys_hash, process.keys) = (FxBuildHasher.hash_one(&keys), keys);
                process.resource = declared(resource, self.names_services).map(Arc::new);
                (process.merged, process.trouble) = (None, found.trouble);
            }
        }
    }

    /// Adds the labels in `bytes`, which are [`entries`]. `script` is a runtime's name for the service.
    pub fn label(&mut self, raw: &mut RawSample, mut bytes: &[u8], script: Option<&str>) {
        // A kernel thread has no executable.
        if raw.executable.is_some() {
            let has_new_key = entries::decode(bytes).any(|entry| entry.0 == kind::NEW_KEY);
            self.notice(&raw.sample, has_new_key);
        }
        let mut link = Link::default();
        if let Some((kind::IDS, _, ids)) = entries::decode(bytes).next()
            && let Some((trace_id, span_id)) = ids.split_first_chunk()
        {
            (link.trace_id, link.span_id) = (*trace_id, span_id.try_into().unwrap_or_default());
            bytes = &bytes[entries::HEAD_BYTES + ids.len()..];
        }
        if !bytes.is_empty() {
            let process = self.processes.peek(&raw.sample.pid);
            let glossary = Glossary {
                keys: process.map_or(&[], |it| &it.keys),
                hash: process.map_or(0, |it| it.keys_hash),
                taken: &self.taken,
            };
            let service = FxBuildHasher.hash_one((&raw.executable, &raw.workload.service, script));
            let service = self.services.get_or_insert_mut(service, Service::new);
            let labels = service.labels(bytes, glossary);
            match raw.extra.labels {
                None => raw.extra.labels = Some(labels),
                Some(_) => raw.extra.add_labels(labels.iter().cloned()),
            }
        }
        if link != Link::default() {
            raw.extra.add_labels(link.labels());
        }
    }

    fn notice(&mut self, sample: &Sample, has_new_key: bool) {
        let process = (self.processes).get_or_insert_mut(sample.pid, Watched::default);
        if process.image != sample.image {
            *process = Watched {
                image: sample.image,
                has_new_code: true,
                ..Watched::default()
            };
        }
        let most = if has_new_key {
            PAUSE_FOR_KEYS
        } else {
            u64::MAX
        };
        if sample.time >= process.examined_at + process.pause.min(most) {
            self.due.insert(sample.pid);
        }
        self.troubles.extend(process.trouble.clone());
    }

    /// Adds a process's resource to what its environment declares.
    pub fn add_resource(&mut self, raw: &mut RawSample) {
        let process = self.processes.peek_mut(&raw.sample.pid);
        if let Some(process) = process.filter(|it| it.image == raw.sample.image)
            && let Some(resource) = &process.resource
        {
            (process.merged).take_if(|(environment, _)| *environment != raw.declared);
            let (_, merged) = process.merged.get_or_insert_with(|| {
                let environment = raw.declared.as_deref().cloned().unwrap_or_default();
                let merged = Declared::clone(resource).or(environment);
                (raw.declared.clone(), merged.into())
            });
            raw.declared = Some(merged.clone());
        }
    }

    /// How soon the next round has to come, if a process waits to be examined.
    pub fn patience(&self) -> Option<Duration> {
        (!self.due.is_empty()).then_some(Duration::from_nanos(PAUSE_FOR_CODE))
    }

    /// Call this at the end of a round.
    pub fn tend(&mut self, now: u64, news: &News, notes: &mut Vec<String>) {
        let mapped = news.remaps.iter().filter(|it| it.file.is_some());
        let mut changed = Vec::from_iter(mapped.map(|it| it.pid));
        if news.has_gaps {
            changed.extend(self.processes.iter().map(|(pid, _)| pid));
        }
        for pid in changed {
            if let Some(process) = self.processes.peek_mut(&pid) {
                (process.has_new_code, process.pause) = (true, 0);
                self.due.insert(pid);
            }
        }
        self.due.retain(|&pid| {
            let Some(process) = self.processes.peek_mut(&pid) else {
                return false;
            };
            let job = Job {
                pid,
                image: process.image,
                has_new_code: process.has_new_code,
            };
            if now < process.examined_at + PAUSE_FOR_CODE || self.jobs.try_send(job).is_err() {
                return true;
            }
            (process.examined_at, process.has_new_code) = (now, false);
            process.pause = (4 * process.pause).clamp(FIRST_PAUSE, LAST_PAUSE);
            false
        });
        if now >= self.renewed_at + RENEWAL {
            self.renewed_at = now;
            self.services.iter_mut().for_each(|(_, it)| it.renew());
        }
        notes.extend(self.troubles.drain());
    }
}

/// What a resource says of its service. Any process can claim any name.
fn declared(resource: Vec<(String, String)>, names_services: bool) -> Option<Declared> {
    let mut declared = Declared::default();
    for (key, value) in resource {
        match &*key {
            "service.name" if names_services => declared.name = Some(value),
            "service.name" => declared.others.push(("otel_service_name".into(), value)),
            "service.version" => declared.version = Some(value),
            "deployment.environment.name" => declared.stage = Some(value),
            "deployment.environment" => declared.stage = declared.stage.or(Some(value)),
            _ => declared.others.push((label::normalize(&key).into(), value)),
        }
    }
    (declared != Declared::default()).then_some(declared)
}

/// Takes any bytes for a process context, for a sample's entries, and for a plan followed by the
/// memory that it is about.
pub fn fuzz(bytes: &[u8]) {
    let keys = context::parse(bytes).unwrap_or_default().keys;
    let glossary = Glossary {
        keys: &keys,
        hash: 0,
        taken: &[],
    };
    let mut service = Service::new();
    service.labels(bytes, glossary);
    if let Some((plan, memory)) = bytes.split_at_checked(size_of::<Plan>()) {
        let mut reader: Reader = bytemuck::Zeroable::zeroed();
        reader.plan = bytemuck::pod_read_unaligned(plan);
        reader.calls.push(64, 128, 1);
        reader.start(256);
        service.labels(reader.finish(&memory), glossary);
    }
}
