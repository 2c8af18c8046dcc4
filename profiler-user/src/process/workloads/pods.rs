//! The pods of this node, by the ids that cgroups are named after.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;

/// A pod's last samples come after it has been deleted.
const KEPT_AFTER_DELETION: Duration = Duration::from_secs(60);

/// The fields that we use of Kubernetes's `Pod`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Object {
    pub metadata: Metadata,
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
}

#[derive(Debug, PartialEq)]
pub(super) struct Pod {
    pub name: String,
    pub namespace: String,
    pub workload: String,
    pub workload_kind: String,
    /// Names by id.
    pub containers: HashMap<String, String>,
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
    pub fn insert(&mut self, Object { metadata, status }: Object) {
        let all = [
            status.container_statuses,
            status.init_container_statuses,
            status.ephemeral_container_statuses,
        ];
        let containers = all.into_iter().flatten();
        let (kind, workload) = metadata.workload();
        let pod = Pod {
            name: metadata.name.clone(),
            namespace: metadata.namespace.clone(),
            workload: workload.into(),
            workload_kind: kind.into(),
            containers: containers
                .filter_map(|it| Some((it.id.split_once("://")?.1.into(), it.name)))
                .collect(),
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

#[cfg(test)]
mod tests {
    use super::*;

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
