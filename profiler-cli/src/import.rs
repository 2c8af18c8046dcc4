//! `pilotlight import`: sends files to a collector. A file is one request, so it is stored whole or not at all.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, bail};
use profiler_model::{Measure, Mode, Profile};
use profiler_proto::MAX_RECEIVE_BYTES;
use prost::Message;
use ureq::http::{StatusCode, Uri};

use crate::{input, parse};

const ADVICE: &str = "--url takes the address that the collector prints after `ui:`";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
/// The pauses between tries, in milliseconds. A try repeats its ids, so nothing is counted twice.
const PAUSES: [u64; 4] = [200, 500, 1000, 3000];
/// The samples of a longer file are summed, which drops their times.
const MAX_TIMED_SAMPLES: usize = 250_000;

#[derive(clap::Args)]
pub struct Args {
    /// pprof, folded text or `perf script` output; `-` is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// The collector's HTTP address
    #[arg(long, default_value = "http://127.0.0.1:4040")]
    url: String,

    /// A label for every sample; may be repeated
    #[arg(long = "label", value_name = "K=V", value_parser = parse::label)]
    labels: Vec<(String, String)>,

    /// When each profile starts: RFC 3339, `now` or `now-15m` [default: its own date, or so that it ends now]
    #[arg(long, value_name = "T", value_parser = parse::time)]
    time: Option<SystemTime>,

    /// What folded text holds: samples (cpu) or microseconds (wall)
    #[arg(long, value_name = "cpu|wall", default_value_t)]
    mode: Mode,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let sender = Sender::new(&args.url)?;
    let mut status = ExitCode::SUCCESS;
    for path in &args.files {
        if let Err(error) = import(args, &sender, path) {
            eprintln!("error: {error:#}");
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}

fn import(args: &Args, sender: &Sender, path: &Path) -> anyhow::Result<()> {
    let name = path.to_string_lossy().replace(char::is_control, " ");
    let mut profiles = input::read(path, args.mode)?;
    if args.time.is_some() || input::span(&profiles).start == 0 {
        input::place(&mut profiles, args.time);
    }
    let samples: usize = profiles.iter().map(|profile| profile.samples.len()).sum();
    for profile in &mut profiles {
        input::add_labels(profile, path, &args.labels);
        if samples > MAX_TIMED_SAMPLES {
            profile.aggregate();
        }
    }
    let request = profiler_proto::encode_all(&profiles, fastrand::u128(1..u128::MAX / 2));
    if request.encoded_len() > MAX_RECEIVE_BYTES {
        let limit = MAX_RECEIVE_BYTES >> 20;
        bail!(
            "{name}: its distinct stacks take over {limit} MiB, the most that a collector takes at once; `pilotlight view` can show it"
        );
    }
    sender
        .send(&request.encode_to_vec())
        .context(name.clone())?;
    for profile in &profiles {
        eprintln!(
            "{name}: {}",
            summary(profile).replace(char::is_control, " ")
        );
    }
    Ok(())
}

/// Says what a query needs in order to find the profile.
fn summary(profile: &Profile) -> String {
    let start = SystemTime::UNIX_EPOCH + Duration::from_nanos(profile.window.start);
    let option = match profile.measure.event.as_str() {
        Measure::CPU_CLOCK => String::new(),
        Measure::WALL_CLOCK => " (query with --mode wall)".into(),
        event => format!(" (query with --event {event})"),
    };
    let (samples, start) = (
        profile.quality().samples,
        humantime::format_rfc3339_seconds(start),
    );
    format!("imported {samples} samples at {start}{option}")
}

struct Sender {
    agent: ureq::Agent,
    url: String,
    route: Uri,
}

/// Why a try failed.
enum Failure {
    Final(anyhow::Error),
    Passing(anyhow::Error),
}

impl Sender {
    fn new(url: &str) -> anyhow::Result<Self> {
        let url = url.trim_end_matches('/').to_owned();
        let scheme = if url.contains("://") { "" } else { "http://" };
        let route = format!("{scheme}{url}/api/v1/import").parse();
        let route: Uri = route.with_context(|| format!("{url:?} is not a URL ({ADVICE})"))?;
        let mut config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(ANSWER_TIMEOUT));
        let host = route.host().unwrap_or_default().trim_matches(['[', ']']);
        if host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
            config = config.proxy(None);
        }
        Ok(Self {
            agent: config.build().into(),
            url,
            route,
        })
    }

    fn send(&self, request: &[u8]) -> anyhow::Result<()> {
        let mut pauses = PAUSES.into_iter();
        loop {
            match (self.attempt(request), pauses.next()) {
                (Ok(()), _) => return Ok(()),
                (Err(Failure::Passing(_)), Some(pause)) => {
                    std::thread::sleep(Duration::from_millis(pause))
                }
                (Err(Failure::Passing(error) | Failure::Final(error)), _) => return Err(error),
            }
        }
    }

    fn attempt(&self, request: &[u8]) -> Result<(), Failure> {
        let url = &self.url;
        let post = self
            .agent
            .post(&self.route)
            .content_type("application/x-protobuf");
        let mut response = post.send(request).map_err(|error| {
            let broke_off = match &error {
                ureq::Error::Io(error) => error.kind() != std::io::ErrorKind::ConnectionRefused,
                error => matches!(error, ureq::Error::Timeout(_)),
            };
            if broke_off {
                Failure::Passing(anyhow!(
                    "no answer from {url}, which may have stored the file ({ADVICE}): {error}"
                ))
            } else {
                Failure::Final(anyhow!(
                    "cannot reach a collector at {url} (is it running? {ADVICE}): {error}"
                ))
            }
        })?;
        let status = response.status();
        if status == StatusCode::NO_CONTENT {
            return Ok(());
        }
        let body = response.body_mut();
        let explained = body.mime_type() == Some("text/plain") && !status.is_success();
        let error = match body.read_to_string().ok().filter(|_| explained) {
            Some(reason) => anyhow!(
                "the collector refused it ({status}): {}",
                reason.replace(char::is_control, " ")
            ),
            None => anyhow!("{url} does not answer like a collector ({status}): {ADVICE}"),
        };
        Err(if status.is_server_error() {
            Failure::Passing(error)
        } else {
            Failure::Final(error)
        })
    }
}
