//! The Helm chart, against a real API server.

use std::fs;

use pilotlight_tests::kubernetes::ApiServer;
use pilotlight_tests::machine::scratch;
use pilotlight_tests::{Process, run};
use serde_json::Value;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");

#[test]
fn the_chart_gives_the_manifests_and_keeps_its_tokens() {
    let (api, folder) = (ApiServer::start(), scratch());
    let helm = |words: &str| {
        let mut helm = api.helm();
        helm.args(words.split(' '))
            .arg(format!("{DEPLOY}/helm/pilotlight"));
        Process::start(helm).finish()
    };
    helm("lint --strict").succeeded();

    api.apply(format!("{DEPLOY}/kubernetes"));
    let same = helm("template -n pilotlight --set tokenSecret=pilotlight-tokens pilotlight");
    let (file, mut diff) = (folder.path().join("chart.yaml"), api.kubectl());
    fs::write(&file, same.succeeded().stdout).unwrap();
    diff.args(["diff", "-f"]).arg(file);
    run(diff);

    let get = |path: &str| -> Value {
        let (status, object) = api.request("GET", path, "");
        assert_eq!(status, 200, "{object:#}");
        object
    };
    let tokens = || get("/api/v1/namespaces/default/secrets/fleet-tokens")["data"].take();
    let shared = "--set collector.storeSecret=clickhouse";
    helm(&format!("install {shared} fleet")).succeeded();
    let first = tokens();
    assert!(first["read"].is_string() && first["read"] != first["write"]);
    let more = "--set collector.replicas=3,agent.args={--mode=wall},image.pullSecrets={registry}";
    helm(&format!("upgrade {shared} {more} fleet")).succeeded();
    assert_eq!(tokens(), first);
    let [agents, collectors] = ["daemonsets/fleet-agent", "statefulsets/fleet-collector"]
        .map(|name| get(&format!("/apis/apps/v1/namespaces/default/{name}"))["spec"].take());
    assert_eq!(collectors["replicas"], 3);
    let arguments = agents["template"]["spec"]["containers"][0]["args"].to_string();
    for wanted in [
        "--collector=http://fleet-collector.default:4317",
        "--mode=wall",
    ] {
        assert!(arguments.contains(wanted), "{arguments}");
    }

    for (values, cause) in [
        ("collector.replicas=2", "need ClickHouse"),
        ("collector.enabled=false,tokenSecret=x", "agent.collector"),
        ("collector.enabled=false,agent.collector=x", "tokenSecret"),
    ] {
        let refused = helm(&format!("template --set {values} fleet"));
        assert!(
            !refused.status.success() && refused.stderr.contains(cause),
            "{refused:#?}"
        );
    }
}
