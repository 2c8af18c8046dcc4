//! The calls of Grafana's Profiles Drilldown, through Pyroscope's own Go client where it has them.

use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::servers::{Collector, curl};
use pilotlight_tests::{cmd, run};
use profiler_model::{Measure, Window};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::store_client::{MILLISECOND, START_MS, add, empty, send};

pub const CPU: &str = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";
const SPAN: &str = "00000000000000a1";
const SERVICE: &str = "/querier.v1.QuerierService";

fn post_to(collector: &Collector, path: &str, body: &Value) -> (u16, String) {
    let options = [
        "-H",
        "content-type: application/json",
        "-d",
        &body.to_string(),
    ];
    curl(&format!("{}{path}", collector.ui), &options)
}

/// As a browser asks.
#[track_caller]
pub fn post(collector: &Collector, method: &str, request: &Value) -> Value {
    let (status, body) = post_to(collector, &format!("{SERVICE}/{method}"), request);
    assert_eq!(status, 200, "{method} {request}: {body}");
    serde_json::from_str(&body).unwrap()
}

/// As Go's client asks, in both encodings.
#[track_caller]
fn ask(collector: &Collector, method: &str, request: &Value) -> Value {
    let [protobuf, json] = ["proto", "json"].map(|encoding| {
        let call = cmd!(
            tool("querier"),
            collector.ui,
            encoding,
            method,
            request.to_string()
        );
        serde_json::from_str::<Value>(&run(call)).unwrap()
    });
    assert_eq!(protobuf, json);
    protobuf
}

/// A query for a minute of CPU time, with `more`.
fn query(selector: &str, more: Value) -> Value {
    let mut all = json!({ "profileTypeID": CPU, "labelSelector": selector, "start": START_MS, "end": START_MS + 60_000 });
    all.as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    all
}

/// A sample is a nanosecond. Service `a` has two hosts, and `b` starts ten seconds later.
fn filled() -> (Collector, TempDir) {
    let folder = scratch();
    let collector = crate::store_client::start(folder.path(), &[]);
    for (id, (service, host, seconds, path, span, value)) in (1..).zip([
        ("a", "x", 1, "main;f", SPAN, 30),
        ("a", "x", 1, "main;f;h", "", 5),
        ("a", "y", 2, "main;g", "00000000000000b2", 10),
        ("b", "x", 11, "main;g", "", 20),
    ]) {
        let (mut profile, start) = (empty(), (START_MS + seconds * 1000) * MILLISECOND);
        profile.measure = Measure::cpu_clock(1);
        profile.window = Window {
            start,
            end: start + MILLISECOND,
        };
        let process = [("service_name", service), ("host", host)];
        add(&mut profile, path, [&process, &[("span_id", span)]], value);
        profile.samples[0].timestamp = Some(start);
        send(&collector, &profiler_proto::encode(&profile, id << 64));
    }
    (collector, folder)
}

/// Each stack of a pprof message, as folded text.
fn folded(pprof: &Value) -> Vec<String> {
    let list = |value: &Value| value.as_array().unwrap().clone();
    let number = |value: &Value| value.as_str().unwrap().parse::<usize>().unwrap();
    let name = |id: &Value| {
        let function = &pprof["location"][number(id) - 1]["line"][0]["functionId"];
        let name = number(&pprof["function"][number(function) - 1]["name"]);
        pprof["stringTable"][name].as_str().unwrap()
    };
    let mut rows = Vec::from_iter(list(&pprof["sample"]).iter().map(|sample| {
        let path = Vec::from_iter(list(&sample["locationId"]).iter().rev().map(name));
        assert_eq!(list(&sample["value"]).len(), 1);
        format!("{} {}", path.join(";"), number(&sample["value"][0]))
    }));
    rows.sort();
    rows
}

#[test]
fn the_first_page_lists_the_services_and_their_types() {
    let (collector, _folder) = filled();
    let stats = ask(&collector, "GetProfileStats", &json!({}));
    assert_eq!(stats["dataIngested"], true);
    let times = ["oldestProfileTime", "newestProfileTime"].map(|it| stats[it].clone());
    assert_eq!(times, [1000, 11_000].map(|it| (START_MS + it).to_string()));

    let mut request = json!({ "labelNames": ["service_name", "__profile_type__"], "start": START_MS, "end": START_MS + 60_000 });
    let set = |service| json!({ "labels": [{ "name": "__profile_type__", "value": CPU }, { "name": "service_name", "value": service }] });
    assert_eq!(
        ask(&collector, "Series", &request)["labelsSet"],
        json!([set("a"), set("b")])
    );
    request["matchers"] = json!([r#"{"host.name"="y",__type__="cpu"}"#]);
    assert_eq!(
        ask(&collector, "Series", &request)["labelsSet"],
        json!([set("a")])
    );
    request["labelNames"] = json!([]);
    let all = &ask(&collector, "Series", &request)["labelsSet"][0]["labels"];
    assert_eq!(all.as_array().unwrap().len(), 8, "{all}");

    let settings = |method| {
        post_to(
            &collector,
            &format!("/settings.v1.SettingsService/{method}"),
            &json!({}),
        )
    };
    assert_eq!(settings("Get"), (200, "{}".into()));
    assert!(matches!(settings("Set"), (501, body) if body.contains("unimplemented")));
}

#[test]
fn a_merged_profile_comes_as_pprof_for_a_call_site() {
    let (collector, _folder) = filled();
    let pprof = |more| {
        ask(
            &collector,
            "SelectMergeProfile",
            &query(r#"{service_name="a"}"#, more),
        )
    };
    let all = pprof(json!({}));
    assert_eq!(folded(&all), ["main;f 30", "main;f;h 5", "main;g 10"]);
    let names = ["type", "unit"].map(|it| {
        all["sampleType"][0][it]
            .as_str()
            .unwrap()
            .parse::<usize>()
            .unwrap()
    });
    assert_eq!(
        names.map(|it| all["stringTable"][it].clone()),
        ["cpu", "nanoseconds"]
    );
    let site =
        json!({ "stackTraceSelector": { "call_site": [{ "name": "main" }, { "name": "f" }] } });
    assert_eq!(folded(&pprof(site)), ["main;f 30", "main;f;h 5"]);
    let pruned = pprof(json!({ "maxNodes": 2 }));
    assert_eq!(
        folded(&pruned),
        ["main;f 30", "main;f;other 5", "main;other 10"]
    );
    let leaves = json!({ "stackTraceSelector": { "goPgo": { "keepLocations": 1 } } });
    assert_eq!(folded(&pprof(leaves)), ["f 30", "g 10", "h 5"]);

    let stacks = |format| {
        ask(
            &collector,
            "SelectMergeStacktraces",
            &query("{}", json!({ "format": format })),
        )
    };
    let wrapped = stacks("PROFILE_FORMAT_PPROF");
    assert_eq!(
        folded(&wrapped["pprof"]["profile"]),
        ["main;f 30", "main;f;h 5", "main;g 30"]
    );
    let dot = stacks("PROFILE_FORMAT_DOT");
    assert_eq!(
        dot["dot"].as_str().unwrap().matches(" -> ").count(),
        3,
        "{dot}"
    );
}

#[test]
fn two_selections_are_compared_in_one_tree() {
    let (collector, _folder) = filled();
    let [left, right] = ["a", "b"].map(|it| format!(r#"{{service_name="{it}"}}"#));
    let request = json!({ "left": query(&left, json!({})), "right": query(&right, json!({})) });
    let levels: [&[u64]; 4] = [
        &[0, 45, 0, 0, 20, 0, 0],
        &[0, 45, 0, 0, 20, 0, 1],
        &[0, 35, 30, 0, 0, 0, 2, 0, 10, 10, 0, 20, 20, 3],
        &[0, 5, 5, 0, 0, 0, 4],
    ];
    let names = ["total", "main", "f", "g", "h"];
    let spelled =
        levels.map(|it| json!({ "values": Vec::from_iter(it.iter().map(u64::to_string)) }));
    let expected = json!({ "names": names, "levels": spelled, "total": "65", "maxSelf": "30", "leftTicks": "45", "rightTicks": "20" });
    assert_eq!(ask(&collector, "Diff", &request)["flamegraph"], expected);

    let render = |route: &str, params: &[String]| {
        let options = params.iter().flat_map(|it| ["--data-urlencode", it]);
        let options = Vec::from_iter(options.chain(["--get"]));
        let (status, body) = curl(&format!("{}/pyroscope/{route}", collector.ui), &options);
        assert_eq!(status, 200, "{body}");
        serde_json::from_str::<Value>(&body).unwrap()
    };
    let side = |[query, from, until]: [&str; 3], selector: &str| {
        let end = START_MS + 20_000;
        vec![
            format!("{query}={CPU}{selector}"),
            format!("{from}={START_MS}"),
            format!("{until}={end}"),
        ]
    };
    let both = [
        side(["leftQuery", "leftFrom", "leftUntil"], &left),
        side(["rightQuery", "rightFrom", "rightUntil"], &right),
        vec!["max-nodes=100".into()],
    ];
    let double = render("render-diff", &both.concat());
    assert_eq!(
        double["flamebearer"],
        json!({ "names": names, "levels": levels, "numTicks": 65, "maxSelf": 30 })
    );
    assert_eq!(double["metadata"]["format"], "double");
    let single = render("render", &side(["query", "from", "until"], "{}"));
    assert_eq!(single["flamebearer"]["numTicks"], 65);
    assert_eq!(
        single["timeline"],
        json!({ "startTime": START_MS / 1000, "samples": [45, 20], "durationDelta": 10 })
    );
}

#[test]
fn an_exemplar_leads_to_its_own_samples() {
    let (collector, _folder) = filled();
    let total = |more| {
        ask(&collector, "SelectMergeStacktraces", &query("{}", more))["flamegraph"]["total"].clone()
    };
    let first = |kind| {
        let request = query("{}", json!({ "step": 10, "exemplarType": kind }));
        ask(&collector, "SelectSeries", &request)["series"][0]["points"][0]["exemplars"][0].clone()
    };
    let (profile, span) = (
        first("EXEMPLAR_TYPE_INDIVIDUAL"),
        first("EXEMPLAR_TYPE_SPAN"),
    );
    assert_eq!(profile["value"], "35");
    assert_eq!(
        total(json!({ "profileIdSelector": [profile["profileId"]] })),
        "35"
    );
    assert_eq!([&span["spanId"], &span["value"]], [SPAN, "30"]);
    assert_eq!(total(json!({ "spanSelector": [SPAN] })), "30");

    let more = json!({ "step": 10, "queryType": "HEATMAP_QUERY_TYPE_SPAN", "exemplarType": "EXEMPLAR_TYPE_SPAN" });
    let slots = &ask(&collector, "SelectHeatmap", &query("{}", more))["series"][0]["slots"];
    let counts = Vec::from_iter((0..20).map(|it| u8::from(it == 0 || it == 19)));
    assert_eq!(
        (slots.as_array().unwrap().len(), &slots[0]["counts"]),
        (1, &json!(counts))
    );
    assert_eq!([&slots[0]["yMin"][0], &slots[0]["yMin"][19]], [10, 29]);
    assert_eq!(slots[0]["exemplars"][1]["spanId"], SPAN);
}

#[test]
fn a_field_that_is_not_honoured_is_refused() {
    let (collector, _folder) = filled();
    let site = json!({ "callSite": [{ "name": "main" }] });
    #[rustfmt::skip]
    let cases = [
        ("SelectSeries", json!({ "stackTraceSelector": site }), "no stack trace selector"),
        ("SelectSeries", json!({ "aggregation": "TIME_SERIES_AGGREGATION_TYPE_AVERAGE" }), "only a level"),
        ("SelectSeries", json!({ "laterFilter": 1 }), "unknown field"),
        ("SelectHeatmap", json!({ "exemplarType": 3 }), "both of spans"),
        ("SelectMergeStacktraces", json!({ "format": "PROFILE_FORMAT_TREE" }), "the format is"),
        ("SelectMergeStacktraces", json!({ "async": { "type": 1 } }), "at once"),
        ("SelectMergeStacktraces", json!({ "profileIdSelector": ["x"] }), "UUID"),
    ];
    for (method, more, cause) in cases {
        let answer = post_to(
            &collector,
            &format!("{SERVICE}/{method}"),
            &query("{}", more),
        );
        assert!(
            answer.0 == 400 && answer.1.contains(cause),
            "{cause}: {answer:?}"
        );
    }
    // An `x` and a 1 are field 15, as protobuf.
    let options = ["-H", "content-type: application/proto", "-d", "x\x01"];
    let answer = curl(&format!("{}{SERVICE}/Series", collector.ui), &options);
    assert!(
        answer.0 == 400 && answer.1.contains("field 15"),
        "{answer:?}"
    );
    post(
        &collector,
        "SelectSeries",
        &query("{}", json!({ "stackTraceSelector": {} })),
    );
}
