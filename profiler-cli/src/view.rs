//! `pilotlight view`: shows a file in the UI, or compares two, with nothing stored.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::bail;
use profiler_collector::{Viewer, api, diff_of};
use profiler_model::analysis::{align, level};
use profiler_model::{Profile, Signal};

use crate::security::ServerArgs;
use crate::shutdown::Shutdown;
use crate::{answers, input, link};

#[derive(clap::Args)]
pub struct Args {
    /// pprof, folded text or `perf script` output; `-` is standard input
    file: PathBuf,

    /// A second file, to compare with the first
    new: Option<PathBuf>,

    /// The address of the UI; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    http: String,

    /// What folded text holds: samples (cpu), microseconds (wall, tasks) or bytes (memory)
    #[arg(long, value_name = "cpu|wall|tasks|memory", default_value_t)]
    mode: Signal,

    #[command(flatten)]
    places: crate::source::PlaceArgs,

    #[command(flatten)]
    security: ServerArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut profiles = input::read(&args.file, args.mode)?;
    let sources = args.places.for_file(&profiles)?;
    // The UI and `query` look at the last hour, unless they are told otherwise.
    input::place(&mut profiles, None);
    let page = match &args.new {
        Some(path) => add_second(&mut profiles, &args, path)?,
        None => {
            for profile in &mut profiles {
                input::add_labels(profile, &args.file, &[]);
            }
            link::to_range("", &profiles)
        }
    };

    for caption in profiles.iter().filter_map(|profile| profile.caption()) {
        eprintln!("{}", answers::plain(&caption));
    }

    let shutdown = Shutdown::listen()?;
    let viewer = Viewer::bind(&args.http, &args.security.access(), profiles)?.with_sources(sources);
    eprintln!("ui: {}", viewer.url());
    eprintln!("open: {}{page}", viewer.url());
    viewer.serve(shutdown.requested()).await?;
    Ok(ExitCode::SUCCESS)
}

/// Adds the file at `path` to the profiles of the first, and returns the page that compares the two.
fn add_second(base: &mut Vec<Profile>, args: &Args, path: &Path) -> anyhow::Result<String> {
    let mut new = input::read(path, args.mode)?;
    let is_like = |a: &Profile, b: &Profile| {
        let [a, b] = [a, b].map(|it| (it.measure.canonical(it.kind()).0, it.kind()));
        a.0.same_kind(&b.0) && a.0.amount_unit() == b.0.amount_unit() && a.1 == b.1
    };
    // The page opens on the first measure that both have.
    new.sort_by_key(|new| !base.iter().any(|base| is_like(base, new)));
    let Some(first) = base.iter().find(|base| is_like(base, &new[0])) else {
        bail!(
            "{} measures {} and {} measures {}, so the UI cannot compare them",
            args.file.display(),
            measure_of(&base[0]),
            path.display(),
            measure_of(&new[0]),
        );
    };
    // Only the files say whether they are whole runs, so the link carries what `diff` would choose.
    let answer = diff_of(first.clone(), new[0].clone(), &api::Query::default());
    let per = answer.comparison.unwrap_or_default().per;
    input::place(&mut new, None);
    let start = input::span(base).start.min(input::span(&new).start);
    let start = UNIX_EPOCH + Duration::from_millis(start / 1_000_000);
    for (side, profiles) in link::SIDES.into_iter().zip([&mut *base, &mut new]) {
        input::place(profiles, Some(start));
        for profile in profiles {
            // A service that is named after its file must be the same on both sides.
            input::add_labels(profile, path, &[(link::SIDE.into(), side.into())]);
        }
    }
    for base in base.iter_mut() {
        if let Some(new) = new.iter_mut().find(|new| is_like(base, new)) {
            level([base, new]);
            align(base, new);
        }
    }
    let page = link::to_comparison(base, &new, &per);
    base.extend(new);
    Ok(page)
}

fn measure_of(profile: &Profile) -> String {
    let measure = &profile.measure;
    answers::plain(&format!("{} in {}", measure.event, measure.amount_unit()))
}
