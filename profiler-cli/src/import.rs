//! `pilotlight import`: sends files to a collector. A file is one request, so it is stored whole or not at all.

use std::io::ErrorKind::{ConnectionRefused, InvalidData};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, bail};
use profiler_model::{Measure, Profile, Signal};
use profiler_proto::{MAX_RECEIVE_BYTES, PROTOBUF};
use prost::Message;
use ureq::http::StatusCode;

use crate::remote::{ADVICE, Remote};
use crate::{input, link, parse};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
/// The pauses between tries, in milliseconds. A try repeats its ids, so nothing is counted twice.
const PAUSES: [u64; 4] = [200, 500, 1000, 3000];
/// The samples of a longer file are summed, which drops their times.
const MAX_TIMED_SAMPLES: usize = 250_000;

#[derive(clap::Args)]
pub struct Args {
    /// pprof, JFR, .cpuprofile, speedscope, perf.data, `perf script` output or folded text; `-` is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    #[command(flatten)]
    remote: Remote,

    /// A label for every sample; may be repeated
    #[arg(long = "label", value_name = "K=V", value_parser = parse::label)]
    labels: Vec<(String, String)>,

    /// When each profile starts: RFC 3339, `now` or `now-15m` [default: its own date, or so that it ends now]
    #[arg(long, value_name = "T", value_parser = parse::time)]
    time: Option<SystemTime>,

    /// What folded text holds: samples (cpu), microseconds (wall, tasks) or bytes (memory)
    #[arg(long, value_name = "cpu|wall|tasks|memory", default_value_t)]
    mode: Signal,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let mut status = ExitCode::SUCCESS;
    for path in &args.files {
        if let Err(error) = import(args, path) {
            eprintln!("error: {error:#}");
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}

fn import(args: &Args, path: &Path) -> anyhow::Result<()> {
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
    send(&args.remote, &request.encode_to_vec()).context(name.clone())?;
    for profile in &profiles {
        eprintln!(
            "{name}: {}",
            summary(profile).replace(char::is_control, " ")
        );
    }
    for note in &profiles[0].notes {
        eprintln!("note: {}", note.replace(char::is_control, " "));
    }
    let page = link::to_stored(&args.remote.base(), &profiles, &args.labels);
    eprintln!("open: {page}");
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

/// Why a try failed.
enum Failure {
    Final(anyhow::Error),
    Passing(anyhow::Error),
}

fn send(remote: &Remote, request: &[u8]) -> anyhow::Result<()> {
    let mut pauses = PAUSES.into_iter();
    loop {
        match (attempt(remote, request), pauses.next()) {
            (Ok(()), _) => return Ok(()),
            (Err(Failure::Passing(_)), Some(pause)) => {
                std::thread::sleep(Duration::from_millis(pause))
            }
            (Err(Failure::Passing(error) | Failure::Final(error)), _) => return Err(error),
        }
    }
}

fn attempt(remote: &Remote, request: &[u8]) -> Result<(), Failure> {
    let post = remote.request(ureq::Agent::post, "import", ANSWER_TIMEOUT);
    // A collector that refuses the token says so before a large file is under way.
    let post = post
        .map_err(Failure::Final)?
        .header("expect", "100-continue");
    let response = post.content_type(PROTOBUF).send(request).map_err(|error| {
        let broke_off = match &error {
            ureq::Error::Io(error) => !matches!(error.kind(), ConnectionRefused | InvalidData),
            error => matches!(error, ureq::Error::Timeout(_)),
        };
        if !broke_off {
            return Failure::Final(remote.unreachable(&error));
        }
        let url = remote.url();
        Failure::Passing(anyhow!(
            "no answer from {url}, which may have stored the file ({ADVICE}): {error}"
        ))
    })?;
    match response.status() {
        StatusCode::NO_CONTENT => Ok(()),
        status if status.is_server_error() => Err(Failure::Passing(remote.refusal("it", response))),
        _ => Err(Failure::Final(remote.refusal("it", response))),
    }
}
