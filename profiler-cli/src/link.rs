//! Links that open the web UI on given profiles.

use std::collections::{BTreeSet, HashSet};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use profiler_model::{Measure, Profile, Window, label};

use crate::input;

const MILLISECOND: u64 = 1_000_000;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
/// A link names no more services than this. Past it, time and labels alone select.
const MAX_SERVICES: usize = 32;
/// The label that tells two files apart, and its values.
pub const SIDE: &str = "side";
pub const SIDES: [&str; 2] = ["base", "new"];

/// The page of the UI at `url` for the time that the profiles cover, and the first one's measure.
pub fn to_range(url: &str, profiles: &[Profile]) -> String {
    page(url, input::span(profiles), &profiles[0].measure)
}

/// The page that sets two files against each other, each with its [`SIDE`] and over its own time.
pub fn to_comparison(base: &[Profile], new: &[Profile], per: &str) -> String {
    let spans = [base, new].map(input::span);
    let mut link = page("", spans[0].union(spans[1]), &new[0].measure) + "&page=compare";
    for ((prefix, side), span) in ["base_", ""].into_iter().zip(SIDES).zip(spans) {
        let (start, end) = milliseconds(span);
        link += &pair(&format!("{prefix}where"), &format!("{SIDE}=\"{side}\""));
        link += &format!("&{prefix}start={start}&{prefix}end={end}");
    }
    link + &pair("per", per)
}

fn page(url: &str, span: Window, measure: &Measure) -> String {
    let ((from, to), event) = (milliseconds(span), pair("event", &measure.event));
    format!("{url}/?from={from}&to={to}&mode={}{event}", measure.mode)
}

fn milliseconds(span: Window) -> (u64, u64) {
    (span.start / MILLISECOND, span.end.div_ceil(MILLISECOND))
}

/// The same among other data: narrowed to that measure's unit and kind, to the profiles' services, and to `labels`.
pub fn to_stored(url: &str, profiles: &[Profile], labels: &[(String, String)]) -> String {
    let mut link = to_range(url, profiles);
    let kind = profiles[0].kind();
    let (stored, _) = profiles[0].measure.canonical(kind);
    link += &pair(
        "variant",
        &format!("{}, {}", stored.amount_unit(), kind.name()),
    );
    let services = Vec::from_iter(profiles.iter().flat_map(services).collect::<BTreeSet<_>>());
    if let [service] = services[..] {
        link += &pair("service", service);
    } else {
        link += "&page=profile";
        if services.len() <= MAX_SERVICES {
            let any = Vec::from_iter(services.into_iter().map(regex_syntax::escape)).join("|");
            link += &condition(label::SERVICE_NAME, "=~", &any);
        }
    }
    // Of two values for one label, the last was stored.
    let mut seen = HashSet::from([label::SERVICE_NAME.into()]);
    for (name, value) in labels.iter().rev() {
        if seen.insert(label::normalize(name)) {
            link += &condition(&label::normalize(name), "=", value);
        }
    }
    link
}

fn services(profile: &Profile) -> impl Iterator<Item = &str> {
    let processes = HashSet::<_>::from_iter(profile.samples.iter().map(|sample| sample.process));
    let service = |process| profile.tables.label(process, label::SERVICE_NAME);
    (processes.into_iter()).map(move |process| service(process).unwrap_or_default())
}

fn condition(name: &str, operator: &str, value: &str) -> String {
    let value = value.replace('\\', "\\\\").replace('"', "\\\"");
    pair("where", &format!("{name}{operator}\"{value}\""))
}

fn pair(key: &str, value: &str) -> String {
    format!("&{key}={}", utf8_percent_encode(value, ESCAPED))
}
