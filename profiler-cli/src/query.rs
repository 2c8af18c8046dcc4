//! `pilotlight query`: a merged profile, or the answer to one of the collector's other questions.

use std::process::ExitCode;

use profiler_collector::api;
use profiler_model::label;
use serde_json::from_value;

use crate::answers::{self, Unit};
use crate::client::Client;
use crate::output::OutputArgs;

#[derive(clap::Args)]
pub struct Args {
    /// Which samples to look at, such as '{service_name="api",host=~"web.*"}' [default: all]
    selector: Option<String>,

    #[command(flatten)]
    client: Client,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    question: Question,

    /// The label that --series and --search group by [default: none; service_name]
    #[arg(long, value_name = "LABEL", requires = "Question")]
    group_by: Option<String>,

    /// The length of a step of --series [default: about 120 steps]
    #[arg(long, value_name = "TIME", requires = "series")]
    step: Option<String>,

    /// The most entries in a list
    #[arg(long, value_name = "N", requires = "Question")]
    limit: Option<u32>,

    /// Print the answer as the API's JSON
    #[arg(long, requires = "Question")]
    json: bool,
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

    /// List a function's callers, callees and lines
    #[arg(long, value_name = "FUNCTION")]
    calls: Option<String>,

    /// Find where functions whose name contains TEXT run
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,

    /// Compare with the samples of this selector; `pilotlight diff` also compares ranges and files
    #[arg(long, value_name = "SELECTOR")]
    base: Option<String>,
}

/// Turns an answer into a table.
type Printer = fn(serde_json::Value, Unit<'_>) -> serde_json::Result<String>;

impl Question {
    fn route(&self) -> Option<(String, Printer)> {
        let values = format!(
            "labels/{}/values",
            label::normalize(self.values.as_deref().unwrap_or_default())
        );
        let routes: [(bool, &str, Printer); 8] = [
            (self.measures, "measures", |json, _| {
                from_value(json).map(answers::measures)
            }),
            (self.labels, "labels", |json, _| {
                from_value(json).map(answers::label_names)
            }),
            (self.values.is_some(), &values, |json, unit| {
                Ok(answers::label_values(from_value(json)?, unit))
            }),
            (self.series, "series", |json, unit| {
                Ok(answers::series(from_value(json)?, unit))
            }),
            (self.top, "top", |json, unit| {
                Ok(answers::top(from_value(json)?, unit))
            }),
            (self.calls.is_some(), "calls", |json, unit| {
                Ok(answers::calls(from_value(json)?, unit))
            }),
            (self.search.is_some(), "search", |json, unit| {
                Ok(answers::search(from_value(json)?, unit))
            }),
            (self.base.is_some(), "diff", |json, _| {
                Ok(answers::diff(&from_value(json)?))
            }),
        ];
        let (_, route, printer) = routes.into_iter().find(|route| route.0)?;
        Some((route.into(), printer))
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let query = args
        .client
        .select(args.selector.as_deref().unwrap_or_default())?;
    let Some((route, printer)) = args.question.route() else {
        return merged_profile(&args, query);
    };
    let query = api::Query {
        by: args.group_by.unwrap_or_default(),
        step: args.step.unwrap_or_default(),
        limit: args.limit.unwrap_or_default(),
        function: args
            .question
            .calls
            .or(args.question.search)
            .unwrap_or_default(),
        base_selector: args.question.base,
        lines: args.output.lines,
        runtime_frames: args.output.runtime_frames,
        ..query
    };
    let answer = args.client.json(&route, &query)?;
    let notes = answer["notes"].as_array().into_iter().flatten();
    for note in notes.filter_map(|note| note.as_str()) {
        tracing::warn!("{}", answers::plain(note));
    }
    let measure: Option<api::MeasureKind> = from_value(answer["measure"].clone())?;
    let unit = match &measure {
        Some(measure) => Unit(&measure.unit),
        None => Unit::of_event(args.client.event.as_deref()),
    };
    let total = answer["total"]
        .as_u64()
        .filter(|&total| total > 0 && !args.json);
    let caption = measure
        .as_ref()
        .zip(total)
        .and_then(|(it, total)| answers::caption(it, total));
    answers::print(&match args.json {
        true => format!("{answer}\n"),
        false => printer(answer, unit)?,
    })?;
    caption.inspect(|caption| eprintln!("{caption}"));
    Ok(ExitCode::SUCCESS)
}

fn merged_profile(args: &Args, query: api::Query) -> anyhow::Result<ExitCode> {
    let outputs = args.output.open()?;
    let all_labels = outputs.keep_labels();
    let profile = args.client.profile(api::Query {
        all_labels,
        ..query
    })?;
    if profile.samples.is_empty() {
        tracing::warn!("no samples match: check the selector and --mode, or widen --from and --to");
    }
    let (quality, caption) = (profile.quality(), profile.caption());
    outputs.write(profile)?;
    if quality.samples > 0 {
        caption.inspect(|caption| eprintln!("{}", answers::plain(caption)));
        eprintln!("{quality}");
    }
    Ok(ExitCode::SUCCESS)
}
