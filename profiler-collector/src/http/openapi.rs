//! The OpenAPI description of the query routes. Its types and its text are those of `query.proto`.

use std::sync::LazyLock;

use axum::http::header;
use axum::routing::{MethodRouter, get};
use profiler_proto::AgentReport;
use serde_json::{Map, Value, json};

use crate::agents::Agents;
use crate::schema::{self, Field, MESSAGES, METHODS};

/// The fields that select samples.
const SELECT: &str = "selector from to mode event unit kind";
/// Those that say which frames are shown.
const VIEW: &str = "runtime_frames no_native no_kernel only_mine mine not_mine focus";
/// Those that say which function is meant.
const FUNCTION: &str = "function origin start_line";

/// A method, its route, and the fields of `Query` that it reads.
#[rustfmt::skip]
const ROUTES: &[(&str, &str, &[&str])] = &[
    ("Measures", "/measures", &["from to"]),
    ("LabelNames", "/labels", &[SELECT]),
    ("LabelValues", "/labels/{by}/values", &["by", SELECT, "limit"]),
    ("Series", "/series", &[SELECT, "by step function regex limit"]),
    ("Profile", "/profile", &[SELECT, VIEW, "format lines all_labels"]),
    ("Top", "/top", &[SELECT, VIEW, "lines sort limit"]),
    ("Calls", "/calls", &[FUNCTION, SELECT, VIEW, "limit"]),
    ("Diff", "/diff", &[SELECT, "base_selector base_from base_to", VIEW, "lines sort min_change per limit"]),
    ("Search", "/search", &["function", SELECT, "regex by limit"]),
    ("Regressions", "/regressions", &[SELECT, VIEW, "min_change limit"]),
    ("Source", "/source", &[FUNCTION, SELECT, VIEW, "instructions limit"]),
    ("Threads", "/threads", &[SELECT, "step limit"]),
    ("Endpoints", "/endpoints", &["selector from to limit"]),
    ("Growth", "/growth", &[SELECT, VIEW, "limit"]),
    ("OomKills", "/oom_kills", &["selector from to limit"]),
];

pub(super) fn route() -> MethodRouter {
    static TEXT: LazyLock<String> = LazyLock::new(|| description().to_string());
    get(async || ([(header::CONTENT_TYPE, "application/json")], TEXT.as_str()))
}

fn description() -> Value {
    let mut paths = Map::new();
    for &(name, path, fields) in ROUTES {
        let method = METHODS.iter().find(|it| it.name == name);
        let method = method.expect("a test holds the routes to the methods");
        let fields = fields.iter().flat_map(|it| it.split(' '));
        // The function that comes first is the route's subject; a later one only narrows it.
        let parameters = fields.enumerate().map(|(position, name)| {
            let is_subject = position == 0 && name == "function";
            parameter(schema::query_field(name), path, is_subject)
        });
        let content = match name {
            "Profile" => json!({ "*/*": {} }),
            _ => json_content(schema::reference(method.answer)),
        };
        let operation = operation(name, method.comment, parameters.collect(), content);
        paths.insert(path.into(), operation);
    }
    paths.insert("/agents".into(), agents());
    paths.insert("/status".into(), status());
    let answers = MESSAGES.iter();
    let answers = answers.filter(|it| !["Query", "ProfileAnswer"].contains(&it.name));
    let schemas = answers.map(|message| {
        let fields = message.fields.iter();
        let properties = Map::from_iter(fields.map(|it| (it.name.into(), it.schema())));
        let schema = json!({ "type": "object", "properties": properties });
        let schema = schema::described(schema, message.comment);
        (message.name.into(), schema)
    });
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Pilotlight's query API",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Amounts (total, self, values) are in the unit of the answer's `measure`.",
        },
        // Relative to this description, which holds behind a proxy too.
        "servers": [{ "url": "." }],
        "security": [{}, { "readToken": [] }],
        "paths": paths,
        "components": {
            "schemas": Map::from_iter(schemas),
            "securitySchemes": { "readToken": { "type": "http", "scheme": "bearer" } },
        },
    })
}

fn parameter(field: &Field, path: &str, is_required: bool) -> Value {
    let is_in_path = path.contains(&format!("{{{}}}", field.name));
    json!({
        "name": field.name,
        "in": if is_in_path { "path" } else { "query" },
        "required": is_in_path || is_required,
        "description": field.comment,
        "schema": field.value_schema(),
    })
}

fn json_content(schema: Value) -> Value {
    json!({ "application/json": { "schema": schema } })
}

fn operation(id: &str, summary: &str, parameters: Vec<Value>, content: Value) -> Value {
    let error = |description: &str| {
        let text = json!({ "text/plain": { "schema": { "type": "string" } } });
        json!({ "description": description, "content": text })
    };
    json!({ "get": {
        "operationId": id,
        "summary": summary,
        "parameters": parameters,
        "responses": {
            "200": { "description": summary, "content": content },
            "400": error("A parameter is bad or unknown."),
            "401": error("The read token is missing or wrong."),
            "403": error("The client's certificate, Host or Origin is not let in."),
            "422": error("The query is past a limit."),
            "503": error("The store cannot answer now, or the collector is busy. Try again."),
        },
    }})
}

/// The schema that an answer is an example of.
fn like(example: &Value) -> Value {
    match example {
        Value::Object(fields) => {
            let fields = fields.iter().map(|(name, it)| (name.clone(), like(it)));
            json!({ "type": "object", "properties": Map::from_iter(fields) })
        }
        Value::Array(items) => {
            json!({ "type": "array", "items": items.first().map_or(json!({}), like) })
        }
        Value::Number(number) if number.is_f64() => json!({ "type": "number" }),
        Value::Number(_) => json!({ "type": "integer" }),
        Value::String(_) => json!({ "type": "string" }),
        Value::Bool(_) => json!({ "type": "boolean" }),
        Value::Null => json!({}),
    }
}

/// It has no message in `query.proto`.
fn agents() -> Value {
    let agents = Agents::new(usize::MAX);
    agents.note(AgentReport::default().to_header().as_bytes());
    let answer = like(&json!(agents.list("", 1, &[])));
    let host = json!({
        "name": "host",
        "in": "query",
        "description": "A part of the host's name.",
        "schema": { "type": "string" },
    });
    let limit = parameter(schema::query_field("limit"), "", false);
    let summary = "The agents that report to this collector, or to another with the same store.";
    operation("Agents", summary, vec![host, limit], json_content(answer))
}

fn status() -> Value {
    let answer = json!({ "type": "object", "properties": {
        "version": { "type": "string" },
        "grpc": { "type": ["string", "null"] },
    }});
    let summary = "The collector's version, and the address that takes profiles.";
    operation("Status", summary, Vec::new(), json_content(answer))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_method_has_a_route_and_every_field_a_use_and_a_comment() {
        assert_eq!(
            BTreeSet::from_iter(ROUTES.iter().map(|route| route.0)),
            BTreeSet::from_iter(METHODS.iter().map(|method| method.name))
        );
        let used = ROUTES.iter().flat_map(|route| route.2);
        assert_eq!(
            BTreeSet::from_iter(used.flat_map(|it| it.split(' '))),
            BTreeSet::from_iter(schema::query_fields().iter().map(|field| field.name))
        );
        for field in schema::query_fields() {
            assert_ne!(field.comment, "", "{}", field.name);
        }
    }

    #[test]
    fn an_agent_is_described() {
        let answer = &agents()["get"]["responses"]["200"]["content"]["application/json"];
        let agent = &answer["schema"]["properties"]["agents"]["items"]["properties"];
        assert_eq!(agent["host"]["type"], "string");
        assert_eq!(agent["cores"]["type"], "number");
    }
}
