//! Comparisons: the verdict, the causes, and each function's share.

use std::fmt::Write;
use std::time::{Duration, UNIX_EPOCH};

use profiler_model::analysis::Row;
use profiler_model::format::labels;

use super::{Unit, caption, label, percent, plain, table};
use crate::api;

const REAL: &str = "real";
/// How many causes each service shows in a list of regressions.
const CAUSES_EACH: usize = 3;

/// Shows a side's or a function's amount as what the sides have in common.
#[derive(Clone, Copy)]
struct Basis<'a> {
    per: &'a str,
    measure: &'a api::MeasureKind,
}

impl Basis<'_> {
    fn rate(self, rate: f64) -> String {
        let digits = (2.0 - rate.max(1e-4).log10().floor()).clamp(0.0, 4.0) as usize;
        let digits = if rate == 0.0 { 0 } else { digits };
        match (&*self.measure.quantity, &*self.measure.unit) {
            ("cpu", _) => format!("{rate:.digits$} cores"),
            ("tasks", _) => format!("{rate:.digits$} tasks"),
            (_, "nanoseconds") => format!("{rate:.digits$} threads"),
            (_, "bytes") => format!("{}/s", Unit("bytes").show(rate as u64)),
            _ => format!("{rate:.digits$}/s"),
        }
    }

    fn amount(self, total: u64, rate: f64) -> String {
        match self.per {
            "second" => self.rate(rate),
            "run" => Unit(&self.measure.unit).show(total),
            _ => String::new(),
        }
    }

    /// The base's and the new side's.
    fn cells(self, cause: &api::Cause) -> [String; 2] {
        let total = cause.function.as_ref().map_or(0, |it| it.total);
        [
            (
                cause.base_share,
                self.amount(cause.base_total, cause.base_rate),
            ),
            (cause.share, self.amount(total, cause.rate)),
        ]
        .map(|(share, amount)| format!("{:>7} {amount:>12}", points(share) + "%"))
    }
}

/// A share as a percentage, with a second decimal where it is small.
fn points(share: f64) -> String {
    let digits = if share != 0.0 && share.abs() < 0.01 {
        2
    } else {
        1
    };
    format!("{:.digits$}", 100.0 * share)
}

fn signed(share: f64) -> String {
    format!("{}{}%", if share > 0.0 { "+" } else { "" }, points(share))
}

fn is_real_growth(cause: &api::Cause) -> bool {
    cause.verdict == REAL && cause.excess > 0.0
}

/// The verdict and its reason.
pub(crate) fn summary(
    answer: &api::Comparison,
    measure: &api::MeasureKind,
    is_even: bool,
) -> String {
    let mut real = answer.causes.iter().filter(|it| it.verdict == REAL);
    let first = real
        .next()
        .and_then(|it| Some((it.excess, label(it.function.as_ref()?))));
    let finding = match (&*answer.verdict, first) {
        (REAL, Some((0.0.., name))) if is_even => {
            format!("Real regression: more work overall, in {name}")
        }
        (REAL, Some((0.0.., name))) => format!("Real regression in {name}"),
        (REAL, _) => "Real regression: more work overall, with no one cause".into(),
        (_, Some((_, name))) => format!("Real saving in {name}, and no regression found"),
        ("noise", _) => "No regression: what differs is noise".into(),
        _ => "Too little data to tell a regression from noise".into(),
    };
    let [base, new] = [answer.base, answer.new].map(Option::unwrap_or_default);
    let basis = Basis {
        per: &answer.per,
        measure,
    };
    let what = match &*measure.quantity {
        "cpu" => "CPU time",
        "wall" => "Wall time",
        "tasks" => "The wall time of tasks",
        _ if measure.unit == "samples" => "The count of samples",
        _ => &measure.event,
    };
    let (ratio, how) = match basis.per {
        "second" => (new.rate / base.rate, ""),
        _ if measure.kind == "sum" => (new.total as f64 / base.total as f64, " for the whole run"),
        _ => (new.total as f64 / base.total as f64, ""),
    };
    let [before, after] = [base, new].map(|side| basis.amount(side.total, side.rate));
    let change = Some(ratio - 1.0).filter(|it| it.is_finite());
    let change = change.map(|it| format!(" ({})", signed((it * 1e3).round() / 1e3 + 0.0)));
    let amounts = match basis.per {
        "share" => "Only shares are compared".into(),
        _ => format!(
            "{what}{how} went from {before} to {after}{}",
            change.unwrap_or_default()
        ),
    };
    plain(&format!(
        "{finding}. {amounts}, in {} and {} samples.",
        base.samples, new.samples
    ))
}

/// The function, its service if several have causes, and how it is reached. `show` marks up a name.
fn describe(cause: &api::Cause, with_service: bool, show: fn(&str) -> String) -> String {
    let mut out = cause
        .function
        .iter()
        .map(|it| show(&label(it)))
        .collect::<String>();
    if with_service && !cause.service.is_empty() {
        let _ = write!(out, " in {}", show(&cause.service));
    }
    for (words, row) in [("called from", &cause.caller), ("mostly in", &cause.callee)] {
        row.iter()
            .for_each(|row| _ = write!(out, ", {words} {}", show(&label(row))));
    }
    out
}

fn has_services(answer: &api::Comparison) -> bool {
    let mut pairs = answer.causes.windows(2);
    pairs.any(|pair| pair[0].service != pair[1].service)
}

/// The summary, and at most `limit` causes. `EXCESS` is the part of the new side that a cause has added.
pub fn causes(answer: &api::Comparison, measure: &api::MeasureKind, limit: usize) -> String {
    let basis = Basis {
        per: &answer.per,
        measure,
    };
    let with_service = has_services(answer);
    let rows = answer.causes.iter().take(limit).map(|cause| {
        let [base, new] = basis.cells(cause);
        let what = describe(cause, with_service, str::to_owned);
        format!(
            "{:>7}  {base}  {new}  {:<15}  {what}",
            signed(cause.excess),
            cause.verdict
        )
    });
    let header = format!(
        " EXCESS  {:>20}  {:>20}  VERDICT          CAUSE",
        "BASE", "NEW"
    );
    let mut out = plain(&answer.summary) + "\n";
    if !answer.causes.is_empty() {
        out += &table(&header, rows);
    }
    out
}

/// The causes, and then the change of each function's share.
pub fn diff(answer: &api::DiffAnswer) -> String {
    let head = answer.comparison.as_ref().zip(answer.measure.as_ref());
    let head = head.map(|(it, measure)| causes(it, measure, usize::MAX) + "\n");
    head.unwrap_or_default() + &shares(answer)
}

/// For a pull request. Names are in code spans, where they can be neither links nor mentions.
pub fn markdown(answer: &api::Comparison, measure: &api::MeasureKind) -> String {
    let code = |text: &str| format!("`{}`", plain(text).replace('`', "'").replace('|', "\\|"));
    let title = match &*answer.verdict {
        REAL => "Performance regression",
        "noise" => "No performance regression",
        _ => "Too little data to judge performance",
    };
    let summary = plain(&answer.summary).replace('`', "'");
    let mut out = format!("### {title}\n\n```text\n{summary}\n```\n");
    if !answer.causes.is_empty() {
        out += "\n| Excess | Base | New | Verdict | Cause |\n|--:|--:|--:|---|---|\n";
    }
    let basis = Basis {
        per: &answer.per,
        measure,
    };
    for cause in &answer.causes {
        let [base, new] = basis.cells(cause).map(|cell| {
            let (share, amount) = cell.trim().split_once(' ').unwrap_or((cell.trim(), ""));
            format!("{share} {}", amount.trim())
        });
        let (excess, what) = (
            signed(cause.excess),
            describe(cause, has_services(answer), code),
        );
        let _ = writeln!(
            out,
            "| {excess} | {base} | {new} | {} | {what} |",
            cause.verdict
        );
    }
    out
}

/// Each real regression with its causes, and a count of the other services.
pub fn regressions(answer: &api::RegressionsAnswer) -> String {
    let measure = &answer.measure.clone().unwrap_or_default();
    let (mut out, mut others) = (String::new(), [Vec::new(), Vec::new()]);
    for service in &answer.services {
        let Some(comparison) = &service.comparison else {
            continue;
        };
        let mut parts = vec![&*service.stage, &service.container];
        parts.retain(|part| !part.is_empty());
        let name = match parts[..] {
            [] => service.service.clone(),
            _ => format!("{} ({})", service.service, parts.join(", ")),
        };
        if comparison.verdict != REAL {
            others[usize::from(comparison.verdict != "noise")].push(name);
            continue;
        }
        let when = match (&*service.base_version, &*service.version) {
            ("", "") => {
                let time = UNIX_EPOCH + Duration::from_millis(service.base_to_ms);
                format!("since about {}", humantime::format_rfc3339_seconds(time))
            }
            (base, new) => format!("from version {base:?} to {new:?}"),
        };
        // Imported samples that share one time have no rate.
        let cost = match service.excess_rate {
            0.0 => "slower".into(),
            rate => format!(
                "+{}",
                Basis {
                    per: "second",
                    measure
                }
                .rate(rate)
            ),
        };
        let shown = comparison
            .causes
            .iter()
            .filter(|it| is_real_growth(it))
            .count();
        out += &plain(&format!("{name}: {cost} {when}"));
        out += &format!(
            "\n{}\n",
            causes(comparison, measure, shown.min(CAUSES_EACH))
        );
    }
    if answer.services.is_empty() {
        out += "No samples.\n";
    }
    for (words, names) in ["No regression", "Too little data"].into_iter().zip(others) {
        if !names.is_empty() {
            out += &(plain(&format!("{words}: {}", names.join(", "))) + "\n");
        }
    }
    out
}

/// Changes are in percentage points. Shares alone would hide that a heap has doubled, so bytes,
/// waiting and levels also get each function's own amounts.
fn shares(answer: &api::DiffAnswer) -> String {
    let measure = answer.measure.as_ref();
    let measure =
        measure.filter(|it| caption(it, 0).is_some() && answer.base_measure.as_ref() == Some(it));
    let amounts = |change: &str, base: &str, new: &str| {
        measure
            .map(|_| format!("{change:>10} {base:>10} {new:>10}  "))
            .unwrap_or_default()
    };
    let unit = Unit(&answer.unit);
    let names = labels(&Vec::from_iter(answer.rows.iter().map(Row::from)));
    let rows = answer.rows.iter().zip(names).map(|(row, name)| {
        let cells = |base, new, change: f64| {
            format!(
                "{:>6.1}% {:>6.1}% {:>+7.1}",
                percent(base, answer.base_total),
                percent(new, answer.total),
                100.0 * change
            )
        };
        let remark = match (row.base_total, row.total) {
            (0, _) => "  [appeared]",
            (_, 0) => "  [vanished]",
            _ => "",
        };
        format!(
            "{}  {}  {}{name}{remark}",
            cells(row.base_self, row.self_, row.self_change),
            cells(row.base_total, row.total, row.total_change),
            amounts(
                &unit.change(row.base_self, row.self_),
                &unit.show(row.base_self),
                &unit.show(row.self_)
            ),
        )
    });
    let amounts = amounts("CHANGE", "BASE", "SELF");
    table(
        &format!("   BASE    SELF  CHANGE     BASE   TOTAL  CHANGE  {amounts}FUNCTION"),
        rows,
    )
}
