//! `pilotlight query`: a merged profile, or the answer to another question, from a collector or a file.

use std::path::Path;
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::ensure;
use profiler_collector::text::{self, Unit};
use profiler_collector::{Local, api};
use profiler_model::{Profile, Selector, label};
use serde_json::{Value, from_value};

use crate::client::{Client, millis};
use crate::output::OutputArgs;
use crate::{answers, input, parse, source};

#[derive(clap::Args)]
pub struct Args {
    /// A saved profile to ask in place of a collector, and which samples to look at, such as
    /// '{service_name="api",host=~"web.*"}' [default: all]
    #[arg(value_name = "FILE|SELECTOR", num_args = 0..=2)]
    subjects: Vec<String>,

    #[command(flatten)]
    client: Client,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    question: Question,

    /// Find where functions whose name contains TEXT run; with --series, when they do
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["files", "by", "measures", "labels", "values", "top", "endpoints", "growth", "oom_kills", "calls", "source", "base"])]
    search: Option<String>,

    /// Take the TEXT of --search as a regular expression, which ignores case
    #[arg(long, requires = "search")]
    regex: bool,

    /// Of the functions of one name, that of this file or module; add `:LINE` for the closure that starts there
    #[arg(long = "in", value_name = "FILE[:LINE]")]
    origin: Option<String>,

    /// Compare with the samples from this time on
    #[arg(long, value_name = "T", value_parser = parse::time, conflicts_with_all = ["files", "by"])]
    base_from: Option<SystemTime>,

    /// Compare with the samples up to this time
    #[arg(long, value_name = "T", value_parser = parse::time, conflicts_with_all = ["files", "by"])]
    base_to: Option<SystemTime>,

    /// The label that --series and --search group by [default: none; service_name]
    #[arg(long, value_name = "LABEL")]
    group_by: Option<String>,

    /// The length of a step of --series [default: about 120 steps]
    #[arg(long, value_name = "TIME", requires = "series")]
    step: Option<String>,

    /// Print the answer as the API's JSON
    #[arg(long, conflicts_with_all = ["files", "by"])]
    json: bool,

    /// With --source, print the instructions of native code too
    #[arg(long, requires = "source", help_heading = "Source")]
    instructions: bool,

    #[command(flatten)]
    places: source::PlaceArgs,
}

#[derive(clap::Args)]
#[group(multiple = false, conflicts_with_all = ["files", "by"])]
struct Question {
    /// List what has been sampled
    #[arg(long)]
    measures: bool,

    /// List the names of the labels
    #[arg(long)]
    labels: bool,

    /// List a label's values, with their totals
    #[arg(long, value_name = "LABEL")]
    values: Option<String>,

    /// Show totals over time
    #[arg(long)]
    series: bool,

    /// List the top functions or, with --lines, lines
    #[arg(long)]
    top: bool,

    /// Rank the endpoints of requests by CPU time and by waiting
    #[arg(long)]
    endpoints: bool,

    /// List what memory gained between --from and --to, and the stacks that only ever grew
    #[arg(long)]
    growth: bool,

    /// List the processes that were killed for lack of memory, with the selectors of their last profiles
    #[arg(long)]
    oom_kills: bool,

    /// List a function's callers, callees and lines
    #[arg(long, value_name = "FUNCTION")]
    calls: Option<String>,

    /// Print a function's source, with the cost of each line
    #[arg(long, value_name = "FUNCTION")]
    source: Option<String>,

    /// Compare with the samples of this selector; `pilotlight diff` also compares files
    #[arg(long, value_name = "SELECTOR")]
    base: Option<String>,
}

/// Who answers.
enum Subject<'a> {
    Collector(&'a Client),
    File(Box<Local>),
}

impl Subject<'_> {
    fn json(&self, route: &str, query: &api::Query) -> anyhow::Result<Value> {
        match self {
            Self::Collector(client) => client.json(route, query),
            Self::File(file) => Ok(file.ask(route, query)?),
        }
    }

    fn profile(&self, query: api::Query) -> anyhow::Result<Profile> {
        match self {
            Self::Collector(client) => client.profile(query),
            Self::File(file) => Ok(file.profile(&query)?),
        }
    }
}

/// A selector needs no braces, but has an operator.
fn is_file(word: &str) -> bool {
    let is_meant_as_selector = word.trim_start().starts_with('{') || word.contains(['=', '~']);
    word.parse::<Selector>().is_err() && (!is_meant_as_selector || Path::new(word).exists())
}

impl Args {
    fn subject(&self) -> anyhow::Result<(Subject<'_>, &str)> {
        let (files, selectors): (Vec<_>, Vec<_>) = self.subjects.iter().partition(|it| is_file(it));
        ensure!(
            files.len() < 2 && selectors.len() < 2,
            "give one file and one selector at most; `pilotlight diff` compares two"
        );
        ensure!(
            !files.is_empty() || !self.places.are_given(),
            "a collector reads source from its own places: give the --source-* options to it"
        );
        let subject = match files.first().map(Path::new) {
            None => Subject::Collector(&self.client),
            Some(path) => {
                let mut profiles = input::read(path, self.client.mode())?;
                (profiles.iter_mut()).for_each(|profile| input::add_labels(profile, path, &[]));
                let sources = self.places.for_file(&profiles)?;
                Subject::File(Box::new(Local::new(profiles).with_sources(sources)))
            }
        };
        Ok((subject, selectors.first().map_or("", |it| it)))
    }

    fn route(&self) -> anyhow::Result<Option<String>> {
        let question = &self.question;
        let is_diff = question.base.is_some() || self.base_from.or(self.base_to).is_some();
        let values = question.values.as_deref().map(label::normalize);
        let values = values.map(|name| format!("labels/{name}/values"));
        let routes = [
            (question.measures, "measures"),
            (question.labels, "labels"),
            (values.is_some(), values.as_deref().unwrap_or_default()),
            (question.series, "series"),
            (question.endpoints, "endpoints"),
            (question.growth, "growth"),
            (question.oom_kills, "oom_kills"),
            (question.calls.is_some(), "calls"),
            (question.source.is_some(), "source"),
            (self.search.is_some(), "search"),
            (is_diff, "diff"),
            (question.top || self.json, "top"),
        ];
        let route = routes.into_iter().find(|it| it.0).map(|it| it.1);
        ensure!(
            !is_diff || route == Some("diff"),
            "--base-from and --base-to ask for a comparison, and go with no other question"
        );
        ensure!(
            self.group_by.is_none() || matches!(route, Some("series" | "search")),
            "--group-by goes with --series or --search; --by breaks a table down"
        );
        Ok(route.map(String::from))
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let route = args.route()?;
    let (subject, selector) = args.subject()?;
    let query = args.client.select(selector)?;
    let Some(route) = route else {
        return merged_profile(&args, &subject, query);
    };
    let (origin, start_line) = source::origin(args.origin.as_deref().unwrap_or_default());
    let function = args.question.calls.as_ref().or(args.search.as_ref());
    let function = function.or(args.question.source.as_ref());
    let query = args.output.on(api::Query {
        by: args.group_by.clone().unwrap_or_default(),
        step: args.step.clone().unwrap_or_default(),
        function: function.cloned().unwrap_or_default(),
        regex: args.regex,
        origin: origin.into(),
        start_line,
        instructions: args.instructions,
        base_selector: args.question.base.clone(),
        base_from: millis(args.base_from),
        base_to: millis(args.base_to),
        ..query
    });
    let answer = subject.json(&route, &query)?;
    answers::warn(&answer);
    if args.json {
        answers::print(&format!("{answer}\n"))?;
        return Ok(ExitCode::SUCCESS);
    }
    let measure: Option<api::MeasureKind> = from_value(answer["measure"].clone())?;
    let unit = match &measure {
        Some(measure) => Unit(&measure.unit),
        None => Unit::of_event(args.client.event.as_deref()),
    };
    // The total of what grew is its last amount, and no average.
    let total = answer["total"]
        .as_u64()
        .filter(|&total| total > 0 && route != "growth");
    let caption = measure.as_ref().zip(total);
    let caption = caption.and_then(|(it, total)| text::caption(it, total));
    answers::print(&table(&route, answer, &query, unit)?)?;
    caption.inspect(|caption| eprintln!("{caption}"));
    Ok(ExitCode::SUCCESS)
}

fn table(route: &str, answer: Value, query: &api::Query, unit: Unit<'_>) -> anyhow::Result<String> {
    Ok(match route {
        "measures" => text::measures(from_value(answer)?),
        "labels" => text::label_names(from_value(answer)?),
        "series" => text::series(from_value(answer)?, unit),
        "search" => text::search(from_value(answer)?, unit),
        "top" => text::top(&from_value(answer)?, query.lines, usize::MAX),
        "endpoints" => text::endpoints(&from_value(answer)?),
        "growth" => text::growth(&from_value(answer)?),
        "oom_kills" => text::oom_kills(&from_value(answer)?),
        "diff" => text::diff(&from_value(answer)?),
        "source" => source::table(&query.function, &from_value(answer)?),
        "calls" => {
            let answer: api::CallsAnswer = from_value(answer)?;
            if answer.total == 0 {
                // A function that was not sampled is an answer too, so the status stays 0.
                eprintln!("{}", text::not_found(&query.function, &answer.suggestions));
                return Ok(String::new());
            }
            text::calls(&answer)
        }
        _ => text::label_values(from_value(answer)?, unit),
    })
}

fn merged_profile(
    args: &Args,
    subject: &Subject<'_>,
    query: api::Query,
) -> anyhow::Result<ExitCode> {
    let outputs = args.output.open()?;
    let is_file = matches!(subject, Subject::File(_));
    let profile = subject.profile(api::Query {
        all_labels: is_file || outputs.keep_labels(args.client.mode()),
        ..query
    })?;
    if profile.samples.is_empty() {
        tracing::warn!("no samples match: check the selector and --mode, or widen --from and --to");
    }
    if is_file {
        (profile.notes.iter()).for_each(|note| tracing::warn!("{}", answers::plain(note)));
    }
    let (quality, caption) = (outputs.quality(&profile), profile.caption());
    outputs.write(profile)?;
    if quality.samples > 0 {
        caption.inspect(|caption| eprintln!("{}", answers::plain(caption)));
        eprintln!("{quality}");
    }
    Ok(ExitCode::SUCCESS)
}
