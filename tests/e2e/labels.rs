//! Labels from cgroups and from Kubernetes, and the rules that act on them.

use pilotlight_tests::cgroup::Cgroup;
use pilotlight_tests::kubernetes::ApiServer;
use pilotlight_tests::machine::{rate, scratch};
use pilotlight_tests::servers::{ANY_PORT, Collector, agent, metric};
use pilotlight_tests::workload::basic;
use pilotlight_tests::{Process, cmd, needs_root, pilotlight, wait_until};
use serde_json::{Value, json};

/// Runs `basic(name)` to its end, at a path below `cgroup`.
fn run_in(cgroup: &Cgroup, below: &str, name: &str, milliseconds: &str) {
    let mut member = cgroup.admit(cmd!(basic(name).finish(), milliseconds), below);
    member.release();
    member.finish().succeeded();
}

#[track_caller]
fn assert_labelled(collector: &Collector, name: &str, selector: &str) {
    let function = format!("{name}_inner");
    let found = collector.query(selector);
    found.assert_path(&format!("main;outer;{function}"));
    assert_eq!(found.with(&function), collector.query("{}").with(&function));
}

#[test]
fn units_and_containers_are_known_after_they_are_gone() {
    needs_root!();
    let (data, cgroup, id) = (scratch(), Cgroup::create(), "c0de".repeat(16));
    let collector = Collector::start(data.path());
    let agent = agent(&collector.grpc, &["--cgroup", cgroup.path()]);
    for (name, below) in [
        ("first", "system.slice/api@1.service"),
        ("second", &format!("docker-{id}.scope/below")),
    ] {
        run_in(&cgroup, below, name, "150");
        std::fs::remove_dir(cgroup.0.join(below)).unwrap();
    }
    agent.stop();
    assert_labelled(
        &collector,
        "first",
        r#"{systemd_unit="api@1.service",service_name="api"}"#,
    );
    assert_labelled(
        &collector,
        "second",
        &format!(r#"{{container_id="{id}",service_name="second"}}"#),
    );
}

fn rules_act_in_the_kernel() {
    let (data, cgroup) = (scratch(), Cgroup::create());
    let collector = Collector::start(&data.path().join("data"));
    let config = data.path().join("agent.toml");
    let rules = r#"rule = [
        'include {systemd_unit=~"shop.*"}',
        'exclude {process_executable_name="second"}',
        'relabel {service_name="shop"} team=sales service_name=${service_name}-${process_name}',
    ]"#;
    std::fs::write(&config, rules).unwrap();
    let options = [
        "--cgroup",
        cgroup.path(),
        "--config",
        config.to_str().unwrap(),
        "--http",
        ANY_PORT,
    ];
    let mut agent = agent(
        &collector.grpc,
        &[&options[..], &["--mode", "cpu,wall"]].concat(),
    );
    let address = agent.wait_for_line("http: ");
    run_in(&cgroup, "shop.service", "second", "600");
    run_in(&cgroup, "other.service", "first", "600");
    run_in(&cgroup, "shop.service", "first", "200");

    // Of the samples of the two that are excluded, only those before each verdict left the kernel.
    let questions = metric(&address, "pilotlight_agent_rule_questions_total");
    assert!(
        (2.0..0.3 * f64::from(rate())).contains(&questions),
        "{questions}"
    );
    agent.stop();
    assert_labelled(
        &collector,
        "first",
        r#"{service_name="shop-first",team="sales",systemd_unit="shop.service"}"#,
    );
    assert_eq!(collector.query("{}").of("second").total(), 0);
    assert_eq!(collector.query(r#"{team=""}"#).total(), 0);
}

#[test]
fn rules_include_exclude_and_relabel() {
    needs_root!();
    rules_act_in_the_kernel();
}

#[test]
fn a_rule_that_cannot_work_is_refused() {
    for (rule, words) in [
        (
            r#"drop {host="a"}"#,
            &["--rule", "`exclude {SELECTOR}`"][..],
        ),
        (r#"exclude {host=a}"#, &["a value in quotes"]),
        (
            r#"exclude {systemd_unti="a"}"#,
            &["systemd_unti", "systemd_unit"],
        ),
    ] {
        let mut agent = cmd!(
            pilotlight(),
            "agent",
            "--collector",
            "127.0.0.1:1",
            "--rule",
            rule
        );
        agent.args(["--pid", &std::process::id().to_string()]);
        Process::start(agent).finish().assert_refused(words);
    }
}

/// Makes a pod of a Deployment as the controllers and the kubelet would. Returns its container's cgroup.
fn schedule(
    api: &ApiServer,
    namespace: &str,
    deployment: &str,
    container_id: &str,
    mut labels: Value,
) -> String {
    let (name, pods) = (
        format!("{deployment}-5d9f-x2x"),
        format!("/api/v1/namespaces/{namespace}/pods"),
    );
    let owner = json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{deployment}-5d9f"), "uid": "1", "controller": true });
    labels["pod-template-hash"] = "5d9f".into();
    let containers = json!([{ "name": "proxy", "image": "proxy:9" }, { "name": "app", "image": "images.example:5000/app:3.1" }]);
    let pod = json!({
        "metadata": { "name": name, "labels": labels, "ownerReferences": [owner] },
        "spec": { "nodeName": "node-1", "containers": containers },
    });
    let succeeded = |(status, answer): (u16, Value)| {
        assert!((200..300).contains(&status), "{answer:#}");
        answer
    };
    let pod = succeeded(api.request("POST", &pods, &pod.to_string()));
    let container = json!({ "name": "app", "containerID": format!("containerd://{container_id}"), "image": "app", "imageID": "", "ready": true, "restartCount": 0 });
    let status = json!({ "status": { "containerStatuses": [container] } });
    succeeded(api.request(
        "PATCH",
        &format!("{pods}/{name}/status"),
        &status.to_string(),
    ));
    let uid = pod["metadata"]["uid"].as_str().unwrap().replace('-', "_");
    format!("kubepods.slice/kubepods-pod{uid}.slice/cri-containerd-{container_id}.scope")
}

#[test]
fn pods_come_from_a_real_api_server_that_accepts_the_manifests() {
    needs_root!();
    let (data, cgroup, mut api) = (scratch(), Cgroup::create(), ApiServer::start());
    api.apply(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/kubernetes"));
    let token = data.path().join("token");
    std::fs::write(&token, api.token_for("pilotlight", "pilotlight-agent")).unwrap();
    let ids = ["1", "2", "3"].map(|digit| digit.repeat(64));
    let listed = schedule(&api, "default", "web-shop", &ids[0], json!({}));
    let excluded = schedule(&api, "kube-system", "vault", &ids[1], json!({}));

    let collector = Collector::start(&data.path().join("data"));
    let rule = r#"exclude {k8s_namespace_name="kube-system"}"#;
    let mut options = vec![
        "--cgroup",
        cgroup.path(),
        "--interval",
        "200ms",
        "--rule",
        rule,
    ];
    options.extend(["--kubernetes-node", "node-1", "--kubernetes-url", &api.url]);
    options.extend([
        "--kubernetes-token-file",
        token.to_str().unwrap(),
        "--kubernetes-ca",
        api.ca.to_str().unwrap(),
    ]);
    let agent = agent(&collector.grpc, &options);
    run_in(&cgroup, &listed, "first", "300");
    run_in(&cgroup, &excluded, "first", "300");

    // This one comes by the watch, after that has been cut.
    api.restart();
    agent.wait_for_message("watching the pods again");
    let labels = json!({ "app.kubernetes.io/version": "4.0", "version": "v4", "tags.datadoghq.com/env": "prod" });
    let watched = schedule(&api, "default", "billing", &ids[2], labels);
    let mut late = cgroup.admit(cmd!(basic("second").finish(), "600000"), &watched);
    late.release();
    let selector = r#"{service_name="billing",k8s_container_name="app",
        service_version="4.0",deployment_environment_name="prod"}"#;
    wait_until(|| (collector.query(selector).with("second_inner").total() > 50).then_some(()))
        .unwrap();
    drop(late);
    agent.stop();
    let labels = r#"service_name="web-shop",k8s_workload_name="web-shop",k8s_workload_kind="Deployment",
        k8s_pod_name="web-shop-5d9f-x2x",k8s_namespace_name="default",k8s_container_name="app",
        service_version="3.1",deployment_environment_name="""#;
    assert_labelled(
        &collector,
        "first",
        &format!(r#"{{{labels},container_id="{}"}}"#, ids[0]),
    );
}

mod guest {
    use pilotlight_tests::machine::is_guest;
    use pilotlight_tests::run;

    use super::*;

    #[test]
    #[ignore = "needs a guest"]
    fn rules_pass_the_verifier_and_act() {
        rules_act_in_the_kernel();
    }

    #[test]
    #[ignore = "needs a guest"]
    fn cgroup_v1_gives_the_container() {
        assert!(is_guest());
        let (data, mount, id) = (scratch(), scratch(), "c0de".repeat(16));
        run(cmd!(
            "mount",
            "-t",
            "cgroup",
            "-o",
            "none,name=systemd",
            "cgroup",
            mount.path()
        ));
        let (collector, cgroup) = (Collector::start(data.path()), Cgroup::under(mount.path()));
        let mut member = cgroup.admit(
            cmd!(basic("first").finish(), "600000"),
            &format!("docker/{id}/below"),
        );
        let agent = agent(
            &collector.grpc,
            &["--pid", &member.pid(), "--interval", "500ms"],
        );
        member.release();
        collector.wait_for("first_inner", 50);
        agent.stop();
        drop((member, cgroup));
        run(cmd!("umount", mount.path()));
        assert_labelled(&collector, "first", &format!(r#"{{container_id="{id}"}}"#));
    }
}
