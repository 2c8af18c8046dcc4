//! `pilotlight diff`: what changed between two files or selections, and whether it is real.

use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, bail, ensure};
use profiler_collector::{api, diff_of, text};
use profiler_model::analysis::Verdict;
use profiler_model::{Measure, Profile, Signal};

use crate::client::{Client, millis};
use crate::lens::Lens;
use crate::{answers, diff_files, input, parse};

/// The exit status of a regression. 1 is an error, and 2 a bad command line.
pub const REGRESSION: u8 = 3;

/// What counts as a regression.
#[derive(clap::Args)]
pub struct Judgement {
    /// Exit with status 3 for a real regression, and with 0 for noise or too little data
    #[arg(long)]
    fail_on_regression: bool,

    /// The least change that counts, in percent of its service [default: 1; for regressions, 0.05]
    #[arg(long, value_name = "PERCENT", value_parser = parse::percent)]
    min_change: Option<f64>,

    #[command(flatten)]
    lens: Lens,
}

impl Judgement {
    /// `query`, with these options.
    pub fn on(&self, query: api::Query) -> api::Query {
        self.lens.on(api::Query {
            min_change: 100.0 * self.min_change.unwrap_or_default(),
            ..query
        })
    }

    pub fn fails(&self, comparison: &api::Comparison) -> bool {
        self.fail_on_regression && comparison.verdict == Verdict::Real.to_string()
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// What to compare with: a file (pprof, folded or `perf script` text), or a selector in braces
    base: String,

    /// A file or a selector [default: the base's selector, over --from and --to]
    new: Option<String>,

    #[command(flatten)]
    client: Client,

    /// The start of the base's range [default: --from]
    #[arg(long, value_name = "T", value_parser = parse::time)]
    base_from: Option<SystemTime>,

    /// The end of the base's range [default: --to]
    #[arg(long, value_name = "T", value_parser = parse::time)]
    base_to: Option<SystemTime>,

    #[command(flatten)]
    judgement: Judgement,

    /// Compare amounts for each second, amounts for the whole run, or shares alone [default: run for
    /// two recordings of a whole command and for files without times, otherwise second]
    #[arg(long, value_parser = ["second", "run", "share"])]
    per: Option<String>,

    /// Exit with status 3 if a function's own share grew by more than this many percentage points, be it noise or not
    #[arg(long, value_name = "POINTS", value_parser = points)]
    fail_above: Option<f64>,

    /// Compare source lines
    #[arg(long)]
    lines: bool,

    /// Show interpreters' own dispatch frames
    #[arg(long)]
    runtime_frames: bool,

    /// The most rows to print
    #[arg(long, value_name = "N", default_value = "25")]
    limit: usize,

    #[command(flatten)]
    files: diff_files::Files,

    /// Print the answer as the API's JSON
    #[arg(long)]
    json: bool,

    /// Print the verdict and the causes as Markdown, for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

fn points(text: &str) -> Result<f64, String> {
    let points = text.trim_end_matches('%').parse().ok();
    let points = points.filter(|points| (0.0..=100.0).contains(points));
    points.ok_or_else(|| "give a number from 0 to 100, such as 2.5".into())
}

fn is_selector(source: &str) -> bool {
    source.trim_start().starts_with('{')
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    ensure!(
        args.new.is_some()
            || (is_selector(&args.base) && args.base_from.or(args.base_to).is_some()),
        "give two files or selectors, or one selector with --base-from or --base-to"
    );
    let targets = args.files.open()?;
    let names = [&args.base, args.new.as_ref().unwrap_or(&args.base)].map(String::as_str);
    let mut base = args.load(names[0], args.base_from, args.base_to)?;
    let mut new = args.load(names[1], None, None)?;
    let whole = (!targets.is_empty()).then(|| [base.clone(), new.clone()]);
    if !args.runtime_frames {
        base.hide_runtime_frames();
        new.hide_runtime_frames();
    }
    if !base.measure.same_kind(&new.measure) {
        let [base, new] = [&base, &new].map(|side| {
            let Measure { event, unit, .. } = &side.measure;
            let is_same = base.measure.event == new.measure.event;
            answers::plain(&if is_same {
                format!("{event} in {unit}")
            } else {
                event.clone()
            })
        });
        bail!("the base measures {base} and the other {new}; choose one with --mode or --event");
    }
    // A function that is merged on one side only would seem to have changed.
    ensure!(
        !base
            .notes
            .iter()
            .chain(&new.notes)
            .any(|note| note == Profile::MERGED_NOTE)
            || args.fail_above.is_none() && !args.judgement.fail_on_regression,
        "a side has its smallest frames merged, so --fail-above and --fail-on-regression cannot judge it; narrow its selector or its range"
    );
    let params = args.judgement.on(api::Query {
        lines: args.lines,
        runtime_frames: args.runtime_frames,
        per: args.per.clone().unwrap_or_default(),
        ..api::Query::default()
    });
    let captions = base.caption().zip(new.caption());
    let mut answer = diff_of(base, new, &params);
    match args.compare_in_collector(&params) {
        Ok(None) => {}
        Ok(comparison) => answer.comparison = comparison,
        Err(error) => tracing::warn!("each side is taken as one run: {error:#}"),
    }
    let comparison = answer.comparison.clone().unwrap_or_default();
    if let Some(sides) = whole {
        diff_files::write(&targets, sides, names, &comparison, &params)?;
    }
    let worst = answer
        .rows
        .iter()
        .max_by(|a, b| a.self_change.total_cmp(&b.self_change))
        .cloned();
    answer.rows.truncate(args.limit);
    answers::print(&if args.json {
        serde_json::to_string(&answer)? + "\n"
    } else if args.markdown {
        text::markdown(&comparison, &answer.measure.clone().unwrap_or_default())
    } else {
        text::diff(&answer)
    })?;
    if let Some((base, new)) = captions.filter(|_| !args.json) {
        eprintln!(
            "base: {}\nnew:  {}",
            answers::plain(&base),
            answers::plain(&new)
        );
    }
    // Rounding must not push a change that equals the threshold over it.
    if let Some((row, limit)) = worst.zip(args.fail_above)
        && 100.0 * row.self_change > limit + 1e-9
    {
        let (name, growth) = (answers::plain(&row.name), 100.0 * row.self_change);
        eprintln!("{name} grew by {growth:.1} points, which is above {limit}");
        return Ok(ExitCode::from(REGRESSION));
    }
    if args.judgement.fails(&comparison) {
        eprintln!("{}", answers::plain(&comparison.summary));
        return Ok(ExitCode::from(REGRESSION));
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    /// Only the collector can tell its samples' instances and times apart.
    fn compare_in_collector(&self, params: &api::Query) -> anyhow::Result<Option<api::Comparison>> {
        let new = self.new.as_ref().unwrap_or(&self.base);
        if !is_selector(&self.base) || !is_selector(new) {
            return Ok(None);
        }
        let query = self.judgement.on(api::Query {
            base_selector: Some(self.base.clone()),
            base_from: millis(self.base_from),
            base_to: millis(self.base_to),
            runtime_frames: params.runtime_frames,
            per: params.per.clone(),
            limit: 1,
            ..self.client.select(new)?
        });
        let mut answer = self.client.json("diff", &query)?;
        Ok(serde_json::from_value(answer["comparison"].take())?)
    }

    /// An empty side is an error: it would pass any threshold.
    fn load(
        &self,
        source: &str,
        from: Option<SystemTime>,
        to: Option<SystemTime>,
    ) -> anyhow::Result<Profile> {
        let profile = if is_selector(source) {
            let query = self.client.select(source)?;
            let or = |time: Option<_>, default| time.map_or(default, |_| millis(time));
            self.client.profile(api::Query {
                from: or(from, query.from),
                to: or(to, query.to),
                ..query
            })?
        } else {
            self.read(source)?
        };
        ensure!(
            profile.total() > 0,
            "{source} has no samples: check it, the range and --mode"
        );
        Ok(profile)
    }

    /// The file's profile of the event asked for; failing that its first of the mode, or its main one.
    fn read(&self, path: &str) -> anyhow::Result<Profile> {
        let mode = self.client.mode();
        let mut profiles = input::read(path.as_ref(), mode)?;
        let mut measures = profiles.iter().map(|profile| &profile.measure);
        let position = match &self.client.event {
            Some(event) => measures
                .position(|measure| measure.event == *event)
                .with_context(|| format!("{path} has no samples of {event}"))?,
            None => (measures.position(|measure| mode.includes(measure)))
                .or(matches!(mode, Signal::Cpu | Signal::Wall).then_some(0))
                .with_context(|| format!("{path} has no samples of {mode}"))?,
        };
        Ok(profiles.swap_remove(position))
    }
}
