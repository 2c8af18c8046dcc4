//! Where a process runs: its systemd unit, its container and its pod.
//!
//! The kernel sends the names of a sample's cgroup v2, so a process that has ended still has them.
//! Cgroup v1 is read from `/proc`.

mod cgroup;
mod image;
mod kubernetes;
mod pods;

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use lru::LruCache;
use profiler_model::label;
use profiler_unwind::record::Sample;
use rustc_hash::FxBuildHasher;

use self::cgroup::Cgroup;
pub use self::kubernetes::Kubernetes;
pub use self::pods::fuzz as fuzz_pod;
use self::pods::{Pod, Pods};

pub(crate) const CGROUP_LABELS: [&str; 2] = [label::SYSTEMD_UNIT, label::CONTAINER_ID];
pub(crate) const POD_LABELS: [&str; 5] = [
    label::K8S_POD,
    label::K8S_NAMESPACE,
    label::K8S_WORKLOAD,
    label::K8S_WORKLOAD_KIND,
    label::K8S_CONTAINER,
];

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(2048).unwrap();

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Workload {
    /// None is empty.
    pub labels: Vec<(&'static str, String)>,
    /// The default name for the services of its processes.
    pub service: Option<String>,
    /// From its pod's labels, like `stage`.
    pub version: Option<String>,
    pub stage: Option<String>,
    /// Its container's image tag.
    pub image_version: Option<String>,
    /// It is in a pod that the watch has not reported.
    pub awaits_pod: bool,
}

struct Known {
    cgroup: Cgroup,
    pod: Option<Arc<Pod>>,
    /// Of the pods, when `workload` was made.
    generation: Option<u64>,
    workload: Arc<Workload>,
}

pub(crate) struct Workloads {
    has_v1: bool,
    /// The agent's own. Its unit says nothing of a program that was started beside it.
    own_membership: u64,
    pods: Option<Arc<Mutex<Pods>>>,
    /// By membership and, with cgroup v1, by process: one may have moved since its sample.
    known: LruCache<(u64, u64), Known, FxBuildHasher>,
    /// By membership, for processes that have ended.
    v1: LruCache<u64, Cgroup, FxBuildHasher>,
}

fn read_v1(process: impl std::fmt::Display) -> Option<String> {
    let bytes = std::fs::read(format!("/proc/{process}/cgroup")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

impl Workloads {
    pub fn new(kubernetes: Option<&Kubernetes>, own_membership: u64) -> Result<Self> {
        let pods = kubernetes.map(kubernetes::watch).transpose();
        Ok(Self {
            has_v1: read_v1("self")
                .is_some_and(|text| text.lines().any(|it| !it.starts_with("0:"))),
            own_membership,
            pods: pods.context("cannot watch this node's pods")?,
            known: LruCache::with_hasher(REMEMBERED, FxBuildHasher),
            v1: LruCache::with_hasher(REMEMBERED, FxBuildHasher),
        })
    }

    /// `names` gives the text that [`Sample::cgroup`] is the key of.
    pub fn of<'a>(
        &mut self,
        sample: &Sample,
        names: impl FnOnce() -> Option<&'a [u8]>,
    ) -> Arc<Workload> {
        let key = (
            sample.membership,
            if self.has_v1 { sample.image } else { 0 },
        );
        let known = self.known.try_get_or_insert_mut(key, || {
            let names = String::from_utf8_lossy(names().ok_or(())?);
            let mut cgroup = Cgroup::parse(names.rsplit('\0'));
            if self.has_v1 {
                let read = read_v1(sample.pid).map(|text| Cgroup::parse_v1(&text));
                // A process that is ending shows the root of each hierarchy.
                if let Some(read) = read.filter(|read| *read != Cgroup::default()) {
                    self.v1.put(sample.membership, read);
                }
                cgroup = cgroup.or(self.v1.get(&sample.membership).cloned().unwrap_or_default());
            }
            Ok(Known {
                cgroup,
                pod: None,
                generation: None,
                workload: Arc::default(),
            })
        });
        let known: &mut Known = match known {
            Ok(known) => known,
            Err(()) => return Arc::default(),
        };
        let pods = self
            .pods
            .as_ref()
            .map(|pods| pods.lock().unwrap_or_else(PoisonError::into_inner));
        let generation = Some(pods.as_ref().map_or(0, |pods| pods.generation));
        if std::mem::replace(&mut known.generation, generation) != generation {
            let Cgroup {
                pod_uid,
                container_id,
                ..
            } = &known.cgroup;
            let pod = pods
                .as_ref()
                .and_then(|pods| pods.find(pod_uid, container_id));
            known.pod = pod.or(known.pod.take());
            known.workload = known
                .describe(sample.membership == self.own_membership)
                .into();
        }
        known.workload.clone()
    }
}

impl Known {
    fn describe(&self, is_own: bool) -> Workload {
        let (cgroup, pod) = (&self.cgroup, self.pod.as_deref());
        let values = [&cgroup.unit, &cgroup.container_id];
        let mut labels = Vec::from_iter(CGROUP_LABELS.into_iter().zip(values.map(String::clone)));
        let container = pod.and_then(|pod| pod.containers.get(&cgroup.container_id));
        if let Some(pod) = pod {
            let values = [&pod.name, &pod.namespace, &pod.workload, &pod.workload_kind];
            let values = values.into_iter().chain(container.map(|it| &it.name));
            labels.extend(POD_LABELS.into_iter().zip(values.cloned()));
        }
        labels.retain(|(_, value)| !value.is_empty());
        let unit = cgroup.service().filter(|_| !is_own);
        Workload {
            labels,
            service: pod.map(|pod| &*pod.workload).or(unit).map(String::from),
            version: pod.and_then(|pod| pod.version.clone()),
            stage: pod.and_then(|pod| pod.stage.clone()),
            image_version: container.and_then(|it| it.version.clone()),
            awaits_pod: pod.is_none() && !cgroup.pod_uid.is_empty(),
        }
    }
}
