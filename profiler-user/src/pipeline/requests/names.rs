//! Which of a program's labels and attributes are taken, and under which names.

use profiler_model::label::{self, Class};

pub(super) const METHOD: &str = "http_request_method";
pub(super) const ROUTE: &str = "http_route";
pub(super) const PATH: &str = "url_path";

/// Parts of the keys of attributes that hold headers, query strings, statements or credentials.
const PRIVATE: &[&str] = &[
    "header",
    "metadata",
    "cookie",
    "authorization",
    "password",
    "secret",
    "token",
    "credential",
    "api_key",
    "url_full",
    "url_original",
    "url_query",
    "url_fragment",
    "http_url",
    "http_target",
    "db_statement",
    "db_query_text",
    "db_query_parameter",
];
/// It differs for each request, and a link has no place for it.
const ROOT_SPAN: &str = "local_root_span_id";
/// The starts of other names that Pilotlight gives or may give.
const RESERVED: [&str; 5] = ["__", "memory_", "oom_", "service_", "wait_"];

/// Whether the kernel is to copy the attribute with this key.
pub(super) fn may_leave(key: &str) -> bool {
    let name = label::normalize(key).to_ascii_lowercase();
    !name.is_empty() && !name.ends_with(ROOT_SPAN) && !PRIVATE.iter().any(|it| name.contains(it))
}

/// A program cannot pass its samples off as another service's or another thread's. `taken` are the
/// names of the operator's labels.
pub(super) fn of_program(given: &str, taken: &[String]) -> String {
    let name = label::normalize(given);
    let is_ours = match Class::known(&name) {
        Some(Class::Request) => false,
        Some(_) => ![label::ENDPOINT, ROUTE, "span_name"].contains(&&*name),
        None => RESERVED.iter().any(|start| name.starts_with(start)),
    };
    // No selector could name one that starts with a digit.
    if is_ours || taken.iter().any(|it| *it == name) || name.starts_with(char::is_numeric) {
        format!("program_{name}")
    } else {
        name.into_owned()
    }
}

/// OpenTelemetry's value for an HTTP method.
pub(super) fn method(text: &[u8]) -> &'static str {
    const KNOWN: [&str; 9] = [
        "GET", "POST", "HEAD", "PUT", "DELETE", "PATCH", "OPTIONS", "CONNECT", "TRACE",
    ];
    (KNOWN.into_iter().find(|it| it.as_bytes() == text)).unwrap_or("_OTHER")
}
