//! Builds the container image with no registry, and has a kubelet in a guest run the agent from it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use pilotlight_tests::machine::{conda, tool};
use pilotlight_tests::workload::program;
use serde_json::{Deserializer, Value, json};

use crate::apt::{self, Package};
use crate::progress::watch;
use crate::shell::{Run, command};
use crate::vm;

const TOOLS: &[Package] = &[
    ("buildah", "buildah"),
    ("containerd", "containerd"),
    ("runc", "runc"),
];

pub fn run(debian: &Path, deb: &Path) -> Result<()> {
    apt::require(TOOLS)?;
    (["kubernetes", "kubelet"].into_iter()).try_for_each(crate::conda::install)?;
    let (work, files) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let mut build = command("sh");
    build.args(["-ec", include_str!("image.sh")]);
    build.args([work.path(), debian, deb, files.path()]);
    watch("the image", &mut build)?;
    fs::write(files.path().join("pod.json"), static_pod()?.to_string())?;
    fs::copy(program("basic.c"), files.path().join("basic"))?;

    let mut programs =
        Vec::from(["containerd", "containerd-shim-runc-v2", "ctr", "runc"].map(tool));
    programs.push(conda("kubelet", "kubelet"));
    programs.push(work.path().join("deb/usr/bin/pilotlight"));
    vm::run_script(include_str!("node.sh"), &programs, files.path())
}

/// The manifest's pod, for a node with no API server and no network but its own.
fn static_pod() -> Result<Value> {
    let mut kubectl = command(conda("kubernetes", "kubectl"));
    kubectl.args("label --local -f deploy/kubernetes/agent.yaml -o json a=b".split(' '));
    let text = kubectl.read()?;
    let mut objects = Deserializer::from_str(&text).into_iter::<Value>().flatten();
    let agents = objects.find(|it| it["kind"] == "DaemonSet");
    let mut spec =
        agents.context("the manifest has no DaemonSet")?["spec"]["template"]["spec"].take();
    spec["serviceAccountName"] = Value::Null;
    spec["hostNetwork"] = true.into();
    spec["hostAliases"] =
        json!([{"ip": "127.0.0.1", "hostnames": ["pilotlight-collector.pilotlight"]}]);
    for volume in spec["volumes"].as_array_mut().into_iter().flatten() {
        if !volume["secret"].take().is_null() {
            volume["hostPath"] = json!({"path": "/tokens"});
        }
    }
    let arguments = spec["containers"][0]["args"].as_array_mut();
    (arguments.context("the agent has no arguments")?)
        .retain(|it| *it != "--kubernetes-node=$(NODE)");
    Ok(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "agent"}, "spec": spec}))
}
