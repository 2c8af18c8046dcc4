//! `POST /ingest`, where Pyroscope's SDKs for Go, Java and Node.js send one file a request.

use std::time::SystemTime;

use axum::Router;
use axum::extract::{Query, Request, State};
use axum::http::{StatusCode, header};
use axum::response::Result;
use axum::routing::post;
use profiler_model::format::Sent;
use profiler_model::{Kind, Measure, Profile, Room, Window, label};
use profiler_proto::MAX_RECEIVE_BYTES;
use serde::Deserialize;
use tonic::Code;
use xxhash_rust::xxh3::Xxh3;

use super::arrivals::{Arrivals, Sender};
use super::form::{self, JavaLabels, Parts, SampleTypes};
use crate::http::body::{Upload, http_status, media_type};
use crate::ingest::Ingest;
use crate::store::{Batch, MILLISECOND, StoreError};
use crate::time::{parse_time, unix_nanos};

const SECOND: u64 = 1000 * MILLISECOND;
const DEFAULT_RATE: u64 = 100;
/// Old SDKs date a file in microseconds, which reads as a time in 1970.
const YEAR: u64 = 365 * 24 * 3600 * SECOND;

/// What folded text holds is the end of the application's name. These ends are not their events.
const EVENTS: &[(&str, &str)] = &[
    ("cpu", Measure::CPU_CLOCK),
    ("itimer", Measure::CPU_CLOCK),
    ("wall", Measure::WALL_CLOCK),
    ("goroutines", "goroutine"),
    ("mutex_count", "mutex:contentions"),
    ("mutex_duration", "mutex:delay"),
    ("block_count", "block:contentions"),
    ("block_duration", "block:delay"),
    ("lock_count", "block:contentions"),
    ("lock_duration", "block:delay"),
    ("live", "memory:live"),
    ("exceptions", "exceptions"),
];

/// SDKs send `units` and `aggregationType` too, which only repeat what the type says.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params {
    name: String,
    from: String,
    until: String,
    format: String,
    sample_rate: String,
    spy_name: String,
}

type Labels<'a> = Vec<(&'a str, &'a str)>;

/// The parameters, checked.
struct Asked {
    params: Params,
    /// Its start is 0 if it is unknown.
    window: Window,
    /// In nanoseconds; 0 if unknown.
    period: u64,
}

pub(super) fn router(ingest: Ingest) -> Router {
    Router::new()
        .route("/ingest", post(take))
        .with_state(ingest)
}

async fn take(State(ingest): State<Ingest>, request: Request) -> Result<()> {
    // A page of another site may send a form without asking first. Its browser says so.
    let is_from_page = request.headers().contains_key(header::ORIGIN);
    let params = Query::<Params>::try_from_uri(request.uri());
    let upload = Upload::receive(request, &ingest.uploads, MAX_RECEIVE_BYTES).await;
    if is_from_page {
        return Err((StatusCode::FORBIDDEN, "a web page may not send profiles").into());
    }
    let asked = Asked::new(params?.0).map_err(|cause| (StatusCode::BAD_REQUEST, cause))?;
    let taken = ingest.take(upload.map(|it| (it, asked)), |(upload, asked), room| {
        convert(upload, asked, room)
    });
    taken.await.map_err(|status| {
        let code = match status.code() {
            Code::InvalidArgument => StatusCode::UNPROCESSABLE_ENTITY,
            code => http_status(code),
        };
        (code, status.message().to_owned()).into()
    })
}

/// A number's length tells its unit.
pub(super) fn time(text: &str) -> Result<u64, String> {
    let unit = match text.len() {
        13 => MILLISECOND,
        16 => 1000,
        19 => 1,
        _ => SECOND,
    };
    match text.parse::<u64>() {
        Ok(number) => number
            .checked_mul(unit)
            .ok_or(format!("the time {number} is too late")),
        Err(_) if text.is_empty() => Ok(0),
        Err(_) => parse_time(text, SystemTime::now()).map(unix_nanos),
    }
}

impl Asked {
    fn new(params: Params) -> Result<Self, String> {
        let (start, end) = (time(&params.from)?, time(&params.until)?);
        let rate = match &*params.sample_rate {
            "" => 0,
            text => text
                .parse()
                .map_err(|_| "sampleRate is a whole number of samples a second")?,
        };
        let asked = Self {
            params,
            window: Window {
                start,
                end: end.max(start.saturating_add(MILLISECOND)),
            },
            period: SECOND.checked_div(rate).unwrap_or(0),
        };
        asked.name()?;
        Ok(asked)
    }

    /// The parts of `APP{key=value,...}`.
    fn name(&self) -> Result<(&str, Labels<'_>), String> {
        let name = self.params.name.trim();
        let (app, labels) = name.split_once('{').unwrap_or((name, "}"));
        let pairs = labels.strip_suffix('}').and_then(|labels| {
            let pairs = labels.split(',').filter(|it| !it.trim().is_empty());
            let pairs = pairs.map(|it| it.split_once('=').map(|it| (it.0.trim(), it.1.trim())));
            pairs.collect::<Option<Vec<_>>>()
        });
        let found = Some(app.trim()).filter(|app| !app.is_empty()).zip(pairs);
        found.ok_or("name is required, and looks like app or app{key=value,key=value}".into())
    }
}

/// The service, and the measure of folded text, from a name such as `shop.alloc_space`.
fn split_app(app: &str, period: u64) -> (&str, Measure) {
    let typed = app.rsplit_once('.').and_then(|(service, end)| {
        let is_memory = end.starts_with("alloc_") || end.starts_with("inuse_");
        let event = EVENTS.iter().find(|it| it.0 == end).map(|it| it.1);
        Some((service, event.or(is_memory.then_some(end))?))
    });
    let (service, event) = typed.unwrap_or((app, Measure::CPU_CLOCK));
    let period = match (event.ends_with("-clock"), period) {
        (true, 0) => SECOND / DEFAULT_RATE,
        (true, _) => period,
        _ => 1,
    };
    let mut measure = Measure::counter(event, period);
    measure.unit = measure.usual_unit().into();
    (service, measure)
}

fn convert(upload: &Upload, asked: &Asked, room: &Room) -> Result<Batch, StoreError> {
    let (params, refused) = (&asked.params, |cause: &str| {
        StoreError::Refused(cause.into())
    });
    let body = upload.content(MAX_RECEIVE_BYTES, room)?;
    let is_form = media_type(&upload.headers) == "multipart/form-data";
    let mut parts = Parts::new();
    if is_form {
        let content_type = upload.headers[header::CONTENT_TYPE].to_str();
        parts = form::parts(content_type.unwrap_or_default(), &body, room)?;
    }
    if parts.contains_key("prev_profile") {
        return Err(refused(
            "this SDK leaves taking differences to the server; upgrade it",
        ));
    }
    let part = |name: &str| parts.get(name).map(Vec::as_slice);
    let file = match is_form {
        true => part("profile").or(part("jfr")),
        false => Some(&*body),
    };
    let file = file.ok_or_else(|| refused("the form has no part called profile or jfr"))?;
    let types = part("sample_type_config").map(SampleTypes::parse);
    let types = types.transpose()?.unwrap_or_default();
    let labels = JavaLabels::parse(part("labels").unwrap_or_default(), room)?;
    let sent = match &*params.format {
        "pprof" => Sent::Pprof,
        "" if is_form => Sent::Pprof,
        "jfr" => Sent::Jfr(asked.period, &labels),
        "speedscope" => Sent::Speedscope,
        "lines" => Sent::Lines,
        "" | "folded" if !media_type(&upload.headers).contains("+tr") => Sent::Folded,
        _ => {
            return Err(refused(
                "the format is pprof, jfr, speedscope, folded or lines",
            ));
        }
    };

    // A retry has another boundary, so the body itself would not do.
    let mut hash = Xxh3::new();
    for bytes in [&params.name, &params.from, &params.until].map(String::as_bytes) {
        hash.update(bytes);
    }
    hash.update(part("sample_type_config").unwrap_or_default());
    hash.update(file);
    let mut arrivals = Arrivals::new(hash.digest128(), room);
    let mut profiles = match file {
        [] => Vec::new(),
        _ => arrivals.read(file, sent)?,
    };

    let (mut service, own) = asked.name().map_err(StoreError::Refused)?;
    if matches!(sent, Sent::Folded | Sent::Lines | Sent::Speedscope) {
        let measure;
        (service, measure) = split_app(service, asked.period);
        let counted = profiles
            .iter_mut()
            .filter(|it| it.measure == Measure::cpu_clock(0));
        counted.for_each(|profile| set_measure(profile, &measure));
    }
    let usual = [
        (label::SERVICE_NAME, service),
        ("pyroscope_spy", &params.spy_name),
    ];
    let (sender, family) = (
        Sender::new(usual.into_iter().chain(own)),
        types.family(&profiles),
    );
    for mut profile in profiles {
        if profile.window.start < YEAR && asked.window.start > 0 {
            profile.window = asked.window;
        }
        if types.is_level(&profile) {
            profile.set_kind(Kind::Level);
        }
        let family = if matches!(sent, Sent::Pprof) {
            family
        } else {
            ""
        };
        arrivals.add(profile, family, &sender)?;
    }
    arrivals.finish()
}

fn set_measure(profile: &mut Profile, measure: &Measure) {
    let scale;
    (profile.measure, scale) = measure.canonical(measure.usual_kind());
    for sample in &mut profile.samples {
        sample.value = sample.value.saturating_mul(scale);
        if measure.period == 1 && measure.unit != Measure::COUNT {
            // An amount is no number of observations.
            sample.count = 1;
        }
    }
}
