//! Levels over time, what grew, and OOM kills.

use std::time::{Duration, UNIX_EPOCH};

use profiler_model::Measure;

use super::{Unit, label, lines, table};
use crate::api;

/// How many of a stack's callers are shown.
const CALLERS: usize = 3;

fn time(millis: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(millis)).to_string()
}

fn unit_of(measure: &Option<api::MeasureKind>) -> Unit<'_> {
    Unit(measure.as_ref().map_or("", |it| &it.unit))
}

/// The first, the largest and the last amount of each series of a level.
pub fn levels(answer: &api::SeriesAnswer) -> String {
    let unit = unit_of(&answer.measure);
    let rows = answer.series.iter().filter_map(|series| {
        let steps = (0..).zip(series.values.iter().copied());
        let steps = Vec::from_iter(steps.filter(|it: &(u64, u64)| it.1 > 0));
        let peak = steps.iter().max_by_key(|it| it.1)?;
        let [first, most, last] = [steps.first()?, peak, steps.last()?].map(|it| unit.show(it.1));
        let when = time(answer.from_ms + peak.0 * answer.step_ms);
        let service = &series.value;
        Some(format!(
            "{first:>10} {last:>10} {most:>10}  {when}  {service}"
        ))
    });
    table(
        "     FIRST       LAST       PEAK  AT                    SERVICE",
        rows,
    )
}

/// The lines that grew most, and then the stacks that only ever grew.
pub fn growth(answer: &api::GrowthAnswer) -> String {
    if answer.base_total == 0 && answer.total == 0 {
        return "No snapshots.\n".into();
    }
    let unit = unit_of(&answer.measure);
    let mut pairs = answer.lines.array_windows();
    let has_services = pairs.any(|[a, b]| a.service != b.service);
    let list = |subject: &str, trends: &[api::Trend]| {
        let rows = trends.iter().map(|trend| {
            let frames = trend.place.iter().chain(trend.callers.iter().take(CALLERS));
            let frames = Vec::from_iter(frames.map(label)).join(" < ");
            let (change, service) = (unit.change(trend.base_total, trend.total), &trend.service);
            let [before, after] = [trend.base_total, trend.total].map(|it| unit.show(it));
            let row = format!("{change:>10} {before:>10} {after:>10}  {frames}");
            match has_services {
                true => format!("{row} in {service}"),
                false => row,
            }
        });
        table(
            &format!("      GREW     BEFORE      AFTER  {subject}"),
            rows,
        )
    };
    let mut parts = vec![format!(
        "From {} to {} it went from {} to {} ({}).\n",
        time(answer.from_ms),
        time(answer.to_ms),
        unit.show(answer.base_total),
        unit.show(answer.total),
        unit.change(answer.base_total, answer.total),
    )];
    if !answer.lines.is_empty() {
        parts.push(list("LINE", &answer.lines));
    }
    parts.push(match &answer.steady[..] {
        [] => "No stack only ever grew.\n".into(),
        steady => list("STACK THAT ONLY EVER GREW < ITS CALLERS", steady),
    });
    if (answer.measure.as_ref()).is_some_and(|it| it.event == Measure::RESIDENT) {
        parts.push(format!("Bytes count {}.\n", Measure::FIRST_TOUCH));
    }
    parts.join("\n")
}

/// Each kill, with the selector of its last profile.
pub fn oom_kills(answer: &api::OomKillsAnswer) -> String {
    if answer.kills.is_empty() {
        return "No OOM kills.\n".into();
    }
    let unit = unit_of(&answer.measure);
    let rows = answer.kills.iter().map(|kill| {
        let limit = match kill.limit {
            0 => "none".into(),
            limit => unit.show(limit),
        };
        let (when, held) = (time(kill.time_ms), unit.show(kill.total));
        let (name, selector) = (&kill.process_name, &kill.selector);
        format!("{when} {held:>10} {limit:>10}  {name:<15}  {selector}")
    });
    let header = "LAST SNAPSHOT              HELD      LIMIT  KILLED           ITS SELECTOR";
    table(header, rows) + &lines(super::more(answer.more))
}
