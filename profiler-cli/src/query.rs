//! `pilotlight query`: fetches a merged profile from a collector's HTTP address.

use std::net::IpAddr;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use profiler_model::{Measure, Mode, Profile, Selector};
use profiler_proto::ExportRequest;
use prost::Message;
use ureq::http::Uri;

use crate::output::OutputArgs;
use crate::parse;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_ANSWER_BYTES: u64 = 1 << 30;
const DEFAULT_RANGE: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub struct Args {
    /// Which samples to merge, such as '{service_name="api",host=~"web.*"}' [default: all]
    selector: Option<String>,

    /// The collector's HTTP address
    #[arg(long, default_value = "http://127.0.0.1:4040")]
    url: String,

    /// The start of the range: RFC 3339, `now` or `now-15m` [default: an hour before --to]
    #[arg(long, value_name = "T", value_parser = parse::time)]
    from: Option<SystemTime>,

    /// The end of the range
    #[arg(long, value_name = "T", value_parser = parse::time, default_value = "now")]
    to: SystemTime,

    /// CPU time or wall-clock time
    #[arg(long, value_name = "cpu|wall", default_value_t)]
    mode: Mode,

    /// The event that was sampled [default: the clock]
    #[arg(long, value_name = "NAME")]
    event: Option<String>,

    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.selector
        .as_deref()
        .unwrap_or_default()
        .parse::<Selector>()?;
    let outputs = args.output.open()?;
    let answer = fetch(&args, outputs.keep_labels())?;
    let answer =
        ExportRequest::decode(answer.as_slice()).context("the collector's answer is damaged")?;
    let profile = profiler_proto::decode_trusted(&answer)?
        .pop()
        .unwrap_or_else(|| {
            tracing::warn!(
                "no samples match: check the selector and --mode, or widen --from and --to"
            );
            Profile::new(match args.mode {
                Mode::Cpu => Measure::cpu_clock(0),
                Mode::Wall => Measure::wall_clock(0),
            })
        });
    let quality = profile.quality();
    outputs.write(profile)?;
    if quality.samples > 0 {
        eprintln!("{quality}");
    }
    Ok(ExitCode::SUCCESS)
}

fn fetch(args: &Args, all_labels: bool) -> anyhow::Result<Vec<u8>> {
    const ADVICE: &str = "--url takes the address that the collector prints after `ui:`";
    let url = args.url.trim_end_matches('/');
    let scheme = if url.contains("://") { "" } else { "http://" };
    let route = format!("{scheme}{url}/api/v1/profile").parse();
    let route: Uri = route.with_context(|| format!("{url:?} is not a URL ({ADVICE})"))?;

    let mut config = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_global(Some(ANSWER_TIMEOUT));
    if route.host().is_some_and(is_loopback) {
        config = config.proxy(None);
    }
    let from = args
        .from
        .unwrap_or(args.to - DEFAULT_RANGE)
        .max(SystemTime::UNIX_EPOCH);
    let mut response = ureq::Agent::from(config.build())
        .get(route)
        .query("selector", args.selector.as_deref().unwrap_or_default())
        .query(
            "from",
            (profiler_collector::unix_nanos(from) / 1_000_000).to_string(),
        )
        .query(
            "to",
            (profiler_collector::unix_nanos(args.to) / 1_000_000).to_string(),
        )
        .query("mode", args.mode.to_string())
        .query_pairs(args.event.as_ref().map(|event| ("event", event)))
        .query("format", "otlp")
        .query("all_labels", all_labels.to_string())
        .call()
        .with_context(|| format!("cannot reach a collector at {url} (is it running? {ADVICE})"))?;

    let notes = response.headers().get_all("pilotlight-note");
    for note in notes.iter().filter_map(|note| note.to_str().ok()) {
        tracing::warn!("{note}");
    }
    let status = response.status();
    let body = response.body_mut();
    match body.mime_type() {
        Some("application/x-protobuf") if status.is_success() => {
            let bytes = body.with_config().limit(MAX_ANSWER_BYTES).read_to_vec();
            bytes.context("the collector's answer was cut short")
        }
        Some("text/plain") if !status.is_success() => {
            let reason = body.read_to_string()?.replace(char::is_control, " ");
            bail!("the collector refused the query ({status}): {reason}")
        }
        _ => bail!("{url} does not answer like a collector ({status}): {ADVICE}"),
    }
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}
