//! The pods of this node, by the ids that cgroups are named after.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::image;

/// A pod's last samples come after it has been deleted.
const KEPT_AFTER_DELETION: Duration = Duration::from_secs(60);

/// The fields that we use of Kubernetes's `Pod`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Object {
    pub metadata: Metadata,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub resource_version: String,
    name: String,
    namespace: String,
    uid: String,
    labels: Marks,
    annotations: Marks,
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Marks {
    #[serde(rename = "pod-template-hash")]
    template_hash: String,
    /// The id by which the kubelet knows a static pod.
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirrored: Option<String>,
    #[serde(rename = "app.kubernetes.io/version")]
    app_version: String,
    #[serde(rename = "tags.datadoghq.com/version")]
    datadog_version: String,
    version: String,
    #[serde(rename = "tags.datadoghq.com/env")]
    datadog_stage: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    name: String,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    ephemeral_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    container_statuses: Vec<Container>,
    init_container_statuses: Vec<Container>,
    ephemeral_container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    /// `RUNTIME://ID`
    #[serde(rename = "containerID")]
    id: String,
    /// A status may give any of the tags that the image has on this node, so the spec's is used.
    image: String,
}

/// A container that has been started.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Started {
    pub name: String,
    pub version: Option<String>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Pod {
    pub name: String,
    pub namespace: String,
    pub workload: String,
    pub workload_kind: String,
    pub version: Option<String>,
    pub stage: Option<String>,
    /// By id.
    pub containers: HashMap<String, Started>,
}

impl Metadata {
    fn key(&self) -> &str {
        self.annotations.mirrored.as_ref().unwrap_or(&self.uid)
    }

    /// Its kind and name. An owner's owner follows from the way in which it names what it makes.
    fn workload(&self) -> (&str, &str) {
        let Some(owner) = self.owner_references.iter().find(|owner| owner.controller) else {
            return ("Pod", &self.name);
        };
        let is_minute = |text: &str| text.len() == 8 && text.bytes().all(|it| it.is_ascii_digit());
        match (&*owner.kind, owner.name.rsplit_once('-')) {
            ("ReplicaSet", Some((name, hash))) if hash == self.labels.template_hash => {
                ("Deployment", name)
            }
            ("Job", Some((name, minute))) if is_minute(minute) => ("CronJob", name),
            ("Node", _) => {
                let name = self
                    .name
                    .strip_suffix(&owner.name)
                    .and_then(|it| it.strip_suffix('-'));
                ("Pod", name.unwrap_or(&self.name))
            }
            (kind, _) => (kind, &owner.name),
        }
    }
}

#[derive(Default)]
pub(super) struct Pods {
    /// By uid, with the time of their deletion.
    pods: HashMap<String, (Arc<Pod>, Option<Instant>)>,
    /// Grows with every change.
    pub generation: u64,
}

impl Pods {
    pub fn insert(
        &mut self,
        Object {
            metadata,
            spec,
            status,
        }: Object,
    ) {
        let all = [
            status.container_statuses,
            status.init_container_statuses,
            status.ephemeral_container_statuses,
        ];
        let specs = [
            spec.containers,
            spec.init_containers,
            spec.ephemeral_containers,
        ];
        let images = specs.iter().flatten().map(|it| (&it.name, &it.image));
        let images: HashMap<_, _> = images.collect();
        let before = self.pods.get(metadata.key());
        let containers = all
            .into_iter()
            .flatten()
            .filter_map(|Container { name, id, .. }| {
                let (_, id) = id.split_once("://")?;
                // A new image is in the spec before the container that runs the old one has ended.
                let known = before.and_then(|(pod, _)| pod.containers.get(id).cloned());
                let version = images.get(&name).and_then(|it| image::version(it));
                Some((id.into(), known.unwrap_or(Started { name, version })))
            });
        let labels = &metadata.labels;
        let first = |values: &[&String]| {
            values
                .iter()
                .find(|it| !it.is_empty())
                .map(|&it| it.clone())
        };
        let (kind, workload) = metadata.workload();
        let pod = Pod {
            name: metadata.name.clone(),
            namespace: metadata.namespace.clone(),
            workload: workload.into(),
            workload_kind: kind.into(),
            version: first(&[
                &labels.app_version,
                &labels.datadog_version,
                &labels.version,
            ]),
            stage: first(&[&labels.datadog_stage]),
            containers: containers.collect(),
        };
        self.pods.insert(metadata.key().into(), (pod.into(), None));
        self.generation += 1;
        self.pods
            .retain(|_, (_, deleted)| deleted.is_none_or(|at| at.elapsed() < KEPT_AFTER_DELETION));
    }

    pub fn delete(&mut self, object: &Object) {
        if let Some((_, deleted)) = self.pods.get_mut(object.metadata.key()) {
            *deleted = Some(Instant::now());
        }
    }

    pub fn replace(&mut self, objects: Vec<Object>) {
        for (_, deleted) in self.pods.values_mut() {
            deleted.get_or_insert_with(Instant::now);
        }
        objects.into_iter().for_each(|object| self.insert(object));
    }

    pub fn find(&self, uid: &str, container_id: &str) -> Option<Arc<Pod>> {
        let by_container = || {
            self.pods
                .values()
                .find(|(pod, _)| pod.containers.contains_key(container_id))
        };
        self.pods
            .get(uid)
            .or_else(by_container)
            .map(|(pod, _)| pod.clone())
    }
}

/// Reads any bytes as an image's reference, and as a pod.
#[doc(hidden)]
pub fn fuzz(bytes: &[u8]) {
    image::version(&String::from_utf8_lossy(bytes));
    if let Ok(object) = serde_json::from_slice(bytes) {
        Pods::default().insert(object);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_keeps_the_tag_that_it_started_with() {
        let mut pods = Pods::default();
        for (image, id, expected) in [("a:1", "x", "1"), ("a:2", "x", "1"), ("a:2", "y", "2")] {
            let status =
                serde_json::json!({ "name": "app", "containerID": format!("cri-o://{id}") });
            let object = serde_json::json!({
                "spec": { "containers": [{ "name": "proxy", "image": "b:9" }, { "name": "app", "image": image }] },
                "status": { "containerStatuses": [status] },
            });
            pods.insert(Object::deserialize(object).unwrap());
            let pod = pods.find("", id).unwrap();
            assert_eq!(pod.containers[id].version.as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_workload_is_the_outermost_owner() {
        for (kind, owner, expected) in [
            ("ReplicaSet", "web-shop-5d9f", ("Deployment", "web-shop")),
            ("ReplicaSet", "by-hand", ("ReplicaSet", "by-hand")),
            ("Job", "backup-29970000", ("CronJob", "backup")),
            ("Job", "migrate-2", ("Job", "migrate-2")),
            ("StatefulSet", "db", ("StatefulSet", "db")),
            ("Node", "node-1", ("Pod", "etcd")),
        ] {
            let metadata = serde_json::json!({
                "name": "etcd-node-1",
                "labels": { "pod-template-hash": "5d9f" },
                "ownerReferences": [{ "kind": "Other" }, { "kind": kind, "name": owner, "controller": true }],
            });
            assert_eq!(
                Metadata::deserialize(metadata).unwrap().workload(),
                expected
            );
        }
    }
}
