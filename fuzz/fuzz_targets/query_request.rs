//! Any bytes as a query: the parameters of a URL, a gRPC message, or a call of Grafana's.

#![no_main]

mod budget;

use profiler_collector::fuzzing::Subject;

const ROUTES: [&str; 13] = [
    "measures",
    "labels",
    "labels/host/values",
    "series",
    "search",
    "profile",
    "top",
    "calls",
    "source",
    "diff",
    "regressions",
    "threads",
    "agents",
];
const METHODS: [&str; 12] = [
    "Measures",
    "LabelNames",
    "LabelValues",
    "Series",
    "Search",
    "Profile",
    "Top",
    "Calls",
    "Source",
    "Diff",
    "Regressions",
    "Threads",
];
const GRAFANA: [&str; 5] = [
    "ProfileTypes",
    "LabelNames",
    "LabelValues",
    "SelectSeries",
    "SelectMergeStacktraces",
];

thread_local! {
    static SUBJECT: (Subject, tempfile::TempDir) = {
        let folder = tempfile::tempdir().unwrap();
        let subject = Subject::open(folder.path(), false).unwrap();
        let headers = [("content-type", profiler_proto::PROTOBUF)];
        assert_eq!(subject.call("POST", "/api/v1/import", &headers, budget::REQUEST.into()).status, 204);
        (subject, folder)
    };
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choices, body)) = budget::expand(input) else {
        return;
    };
    let pick = |names: &[&'static str]| names[usize::from(choices >> 2) % names.len()];
    SUBJECT.with(|(subject, _)| match choices & 3 {
        0 => {
            let parameters = String::from_utf8_lossy(&body)
                .replace('~', "%7E")
                .replace("%7e", "%7E");
            let reply = subject.get(&format!("/api/v1/{}?{parameters}", pick(&ROUTES)));
            assert!(
                reply.status == 200 || !reply.body.contains(&b'\n'),
                "an error is one line"
            );
        }
        1 => {
            let uri = format!("/pilotlight.query.v1.QueryService/{}", pick(&METHODS));
            subject.call("POST", &uri, &[budget::GRPC], budget::framed(false, &body));
        }
        kind => {
            let kind = if kind == 2 {
                "application/json"
            } else {
                "application/proto"
            };
            let uri = format!("/querier.v1.QuerierService/{}", pick(&GRAFANA));
            subject.call("POST", &uri, &[("content-type", kind)], body);
        }
    });
});
