//! `pilotlight regressions`: what got slower in each service.

use std::process::ExitCode;

use profiler_collector::{api, text};

use crate::answers;
use crate::client::Client;
use crate::diff::{self, Judgement};

#[derive(clap::Args)]
#[command(mut_arg("from", |from| from.help("The start of the range: RFC 3339, Unix milliseconds, `now` or `now-15m` [default: a day before --to]")))]
pub struct Args {
    /// Which samples to look at, such as '{service_name="api"}' [default: all]
    selector: Option<String>,

    #[command(flatten)]
    client: Client,

    #[command(flatten)]
    judgement: Judgement,

    /// How many services to look at, largest first [default: 50]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,

    /// Print the answer as the API's JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let query = args.judgement.on(api::Query {
        limit: args.limit.unwrap_or_default(),
        ..(args.client).select(args.selector.as_deref().unwrap_or_default())?
    });
    let json = args.client.json("regressions", &query)?;
    answers::warn(&json);
    let answer: api::RegressionsAnswer = serde_json::from_value(json.clone())?;
    answers::print(&match args.json {
        true => format!("{json}\n"),
        false => text::regressions(&answer),
    })?;
    let mut comparisons = answer.services.iter().flat_map(|it| &it.comparison);
    Ok(match comparisons.any(|it| args.judgement.fails(it)) {
        true => diff::REGRESSION.into(),
        false => ExitCode::SUCCESS,
    })
}
