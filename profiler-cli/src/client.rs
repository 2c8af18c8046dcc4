//! Asks a collector's HTTP address, for the commands that read from one.

use std::time::{Duration, SystemTime};

use anyhow::Context;
use profiler_collector::{api, unix_nanos};
use profiler_model::{Kind, Profile, Selector, Signal};
use profiler_proto::ExportRequest;
use prost::Message;
use serde_json::Value;

use crate::remote::Remote;
use crate::{answers, parse};

/// Only a guard against a hang: the collector has its own, shorter limit.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(900);
const MAX_ANSWER_BYTES: u64 = 1 << 30;

/// A collector, and which of its samples to look at.
#[derive(clap::Args)]
pub struct Client {
    #[command(flatten)]
    remote: Remote,

    /// The start of the range: RFC 3339, Unix milliseconds, `now` or `now-15m` [default: an hour before --to]
    #[arg(long, value_name = "T", value_parser = parse::time)]
    from: Option<SystemTime>,

    /// The end of the range [default: now]
    #[arg(long, value_name = "T", value_parser = parse::time)]
    to: Option<SystemTime>,

    /// CPU time, the wall time of threads or of tasks, or the memory that is held [default: cpu, or what a file holds]
    #[arg(long, value_name = "cpu|wall|tasks|memory")]
    mode: Option<Signal>,

    /// The event that was sampled [default: the clock]
    #[arg(long, value_name = "NAME")]
    pub event: Option<String>,

    /// The unit, where the event has several; `query --measures` lists them
    #[arg(long)]
    unit: Option<String>,

    /// The kind, where the event has several
    #[arg(long, value_name = "sum|level|cumulative")]
    kind: Option<Kind>,
}

/// A time as the API takes it. Empty asks for the default.
pub fn millis(time: Option<SystemTime>) -> String {
    time.map_or_else(String::new, |time| {
        (unix_nanos(time) / 1_000_000).to_string()
    })
}

impl From<Remote> for Client {
    fn from(remote: Remote) -> Self {
        Self {
            remote,
            from: None,
            to: None,
            mode: None,
            event: None,
            unit: None,
            kind: None,
        }
    }
}

impl Client {
    pub fn mode(&self) -> Signal {
        self.mode.unwrap_or_default()
    }

    /// The parameters that select these samples.
    pub fn select(&self, selector: &str) -> anyhow::Result<api::Query> {
        selector.parse::<Selector>()?;
        Ok(api::Query {
            selector: selector.into(),
            from: millis(self.from),
            to: millis(self.to),
            mode: self.mode.map(|mode| mode.to_string()).unwrap_or_default(),
            event: self.event.clone().unwrap_or_default(),
            unit: self.unit.clone().unwrap_or_default(),
            kind: self.kind.map(|kind| kind.to_string()).unwrap_or_default(),
            ..api::Query::default()
        })
    }

    /// The merged profile, with its runtime frames. It is empty if nothing matches.
    pub fn profile(&self, query: api::Query) -> anyhow::Result<Profile> {
        let query = api::Query {
            format: "otlp".into(),
            ..query
        };
        let (answer, notes) = self.get("profile", &query, "application/x-protobuf")?;
        let answer = ExportRequest::decode(answer.as_slice())
            .context("the collector's answer is damaged")?;
        // Headers hold only the starts of the notes, but OTLP has no empty profile to carry them.
        let profile = profiler_proto::decode_trusted(&answer)?.pop();
        let profile = profile.unwrap_or_else(|| Profile {
            notes,
            ..Profile::new(self.mode().measure())
        });
        (profile.notes.iter()).for_each(|note| tracing::warn!("{}", answers::plain(note)));
        Ok(profile)
    }

    /// The answer of a route under `/api/v1/`.
    pub fn json(&self, route: &str, query: &api::Query) -> anyhow::Result<Value> {
        let (answer, _) = self.get(route, query, "application/json")?;
        serde_json::from_slice(&answer).context("the collector's answer is damaged")
    }

    /// The body, and the notes in the headers.
    fn get(
        &self,
        route: &str,
        query: &api::Query,
        media_type: &str,
    ) -> anyhow::Result<(Vec<u8>, Vec<String>)> {
        let request = self
            .remote
            .request(ureq::Agent::get, route, ANSWER_TIMEOUT)?;
        let response = request.query_pairs(parameters(query)?).call();
        let mut response = response.map_err(|error| self.remote.unreachable(&error))?;
        let notes = response.headers().get_all("pilotlight-note").iter();
        let notes = Vec::from_iter(notes.filter_map(|note| Some(note.to_str().ok()?.to_owned())));
        if !response.status().is_success() || response.body().mime_type() != Some(media_type) {
            return Err(self.remote.refusal("the query", response));
        }
        let body = response.body_mut().with_config().limit(MAX_ANSWER_BYTES);
        let body = body.read_to_vec();
        Ok((body.context("the collector's answer was cut short")?, notes))
    }
}

/// Only the fields that are set, so that an older collector meets none that it does not know.
fn parameters(query: &api::Query) -> serde_json::Result<Vec<(String, String)>> {
    let defaults = serde_json::to_value(api::Query::default())?;
    let fields: serde_json::Map<_, _> = serde_json::from_value(serde_json::to_value(query)?)?;
    let set = fields
        .into_iter()
        .filter(|(name, value)| defaults[name] != *value);
    let text = |value| match value {
        Value::String(text) => text,
        other => other.to_string(),
    };
    Ok(set.map(|(name, value)| (name, text(value))).collect())
}
