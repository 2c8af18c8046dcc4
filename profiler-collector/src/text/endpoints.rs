//! Endpoints by CPU time and by waiting.

use super::{Unit, lines, more, percent, table};
use crate::api;

/// Such as `socket 127.0.0.1:5432`.
fn cause(cause: &api::WaitCause) -> String {
    let mut parts = vec![&*cause.kind, &cause.target, &cause.reason];
    parts.retain(|part| !part.is_empty());
    parts.dedup();
    match parts.is_empty() {
        true => cause.state.clone(),
        false => parts.join(" "),
    }
}

/// A table for each ranking. Shares are of the time that has an endpoint.
pub fn endpoints(answer: &api::EndpointsAnswer) -> String {
    if answer.rankings.is_empty() {
        return "No sample has an endpoint. The agent and `record` add one with --request-labels.\n"
            .into();
    }
    let tables = answer.rankings.iter().map(|ranking| {
        let measure = ranking.measure.clone().unwrap_or_default();
        let subject = match &*measure.quantity {
            "wall" => "THE WAITING OF THREADS",
            "tasks" => "THE WAITING OF TASKS",
            _ => "CPU TIME",
        };
        let mut pairs = ranking.endpoints.array_windows();
        let has_services = pairs.any(|[a, b]| a.service != b.service);
        let rows = ranking.endpoints.iter().map(|it| {
            let cells = Unit(&measure.unit).cells(it.total, ranking.total);
            let mut row = format!("{cells}  {}", it.name);
            if has_services {
                row += &format!(" in {}", it.service);
            }
            if let Some(largest) = &it.cause {
                let share = percent(largest.total, it.total);
                row += &format!("  ({share:.0}% {})", cause(largest));
            }
            row
        });
        let header = format!(" SHARE%       TIME  ENDPOINT, BY {subject}");
        table(&header, rows) + &lines(more(ranking.more))
    });
    Vec::from_iter(tables).join("\n")
}
