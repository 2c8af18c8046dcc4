//! The viewer and one profile, or two that are compared, as a page that needs no other file.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::time::{Duration, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{FlameGraph, Format, Options, printable};
use crate::analysis::Ownership;
use crate::{Profile, label};

macro_rules! files {
    ($($name:literal,)*) => { &[$(($name, include_str!(concat!("../viewer/", $name))),)*] };
}

/// The viewer's modules and style sheets by name, each after those that it depends on.
pub const VIEWER_FILES: &[(&str, &str)] = files![
    "theme.css",
    "viewer.css",
    "dom.js",
    "state.js",
    "units.js",
    "theme.js",
    "search.js",
    "shaping.js",
    "calls.js",
    "functions.js",
    "totals.js",
    "comparison.js",
    "boxes.js",
    "palette.js",
    "paint.js",
    "tooltip.js",
    "flame.js",
    "table.js",
    "details.js",
    "source.js",
    "causes.js",
    "waiting.js",
    "trust.js",
    "toolbar.js",
    "reading.js",
    "viewer.js",
];

/// The text of a source file.
#[derive(Clone, Debug, Default, Serialize)]
pub struct SourceText {
    /// From its first line on. Empty if it was not found.
    pub text: String,
    /// Where it was read. Empty if it was not found.
    pub found_in: String,
    /// Why it is missing, or may not be what ran.
    pub warning: String,
}

/// What an HTML file holds besides its profile.
#[derive(Debug, Default)]
pub struct Page {
    /// What was profiled. The profile's date is added. If empty, the busiest process's name.
    pub title: String,
    /// By the name that the profile has for the file.
    pub sources: BTreeMap<String, SourceText>,
    /// What "Only my code" keeps.
    pub ownership: Ownership,
    /// For wall time: the API's answer of `/top`, whose waiting lines the page leads with.
    pub top: Option<Value>,
}

/// `viewer/standalone.js` reads it.
#[derive(Serialize)]
struct Data<'a> {
    graph: FlameGraph,
    #[serde(skip_serializing_if = "Option::is_none")]
    base: Option<FlameGraph>,
    #[serde(skip_serializing_if = "Option::is_none")]
    comparison: Option<&'a Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    top: Option<&'a Value>,
    sources: &'a BTreeMap<String, SourceText>,
    /// What the page offers to download: gzipped files in base64, by format.
    files: BTreeMap<&'static str, String>,
}

impl Page {
    /// Writes the viewer with `profile`, which should still have its runtime frames.
    pub fn write(
        &self,
        profile: &Profile,
        options: Options,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        self.write_against(None, profile, options, out)
    }

    /// `base` is a baseline, and the API's `Comparison` of the two.
    pub(super) fn write_against(
        &self,
        base: Option<(&Profile, &Value)>,
        profile: &Profile,
        options: Options,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let graph =
            |profile| FlameGraph::with_ownership(profile, Options { lines: true }, &self.ownership);
        let data = Data {
            graph: graph(profile),
            base: base.map(|(base, _)| graph(base)),
            comparison: base.map(|(_, comparison)| comparison),
            top: self.top.as_ref(),
            sources: &self.sources,
            files: downloads(profile, options)?,
        };
        document(&self.dated_title(profile), &data, out)
    }

    fn dated_title(&self, profile: &Profile) -> String {
        let subject = match self.title.as_str() {
            "" => busiest_process(profile).unwrap_or("Pilotlight profile"),
            title => title,
        };
        if profile.window.start == 0 {
            return subject.into();
        }
        let start = UNIX_EPOCH + Duration::from_nanos(profile.window.start);
        let date = humantime::format_rfc3339_seconds(start).to_string();
        format!(
            "{subject} · {}",
            date.replace('T', " ").replace('Z', " UTC")
        )
    }
}

pub(super) fn write(profile: &Profile, options: Options, out: &mut dyn Write) -> io::Result<()> {
    Page::default().write(profile, options, out)
}

fn busiest_process(profile: &Profile) -> Option<&str> {
    let mut totals = BTreeMap::<_, u64>::new();
    for sample in &profile.samples {
        if let Some(name) = profile.tables.label(sample.process, label::PROCESS_NAME) {
            let total = totals.entry(name).or_default();
            *total = total.saturating_add(sample.value);
        }
    }
    let busiest = totals.into_iter().max_by_key(|&(_, total)| total);
    busiest.map(|(name, _)| name)
}

fn document(title: &str, data: &Data, out: &mut dyn Write) -> io::Result<()> {
    let title = printable(title).replace('&', "&amp;").replace('<', "&lt;");
    // With no `<` in it, the data cannot end its element or open a comment.
    let data = serde_json::to_string(data)?.replace('<', "\\u003c");
    let style = String::from_iter(files(".css"));
    let script = one_module(files(".js").chain([include_str!("../viewer/standalone.js")]));
    let [style_hash, script_hash] =
        [&style, &script].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
    write!(
        out,
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'sha256-{script_hash}'; style-src 'sha256-{style_hash}'; img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'">
<title>{title}</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body>
<noscript>This page needs JavaScript.</noscript>
<script type="application/json" id="profile">{data}</script>
<script type="module">{script}</script>
</body>
</html>
"#
    )
}

fn files(suffix: &str) -> impl Iterator<Item = &'static str> {
    let files = VIEWER_FILES.iter();
    files.filter_map(move |&(name, text)| name.ends_with(suffix).then_some(text))
}

/// Joins modules whose imports take one line each, and whose top-level names all differ.
fn one_module<'a>(modules: impl Iterator<Item = &'a str>) -> String {
    let lines = modules.flat_map(str::lines);
    let lines = lines.filter(|line| !line.starts_with("import "));
    lines.flat_map(|line| [line, "\n"]).collect()
}

fn downloads(profile: &Profile, options: Options) -> io::Result<BTreeMap<&'static str, String>> {
    let mut profile = profile.clone();
    profile.hide_runtime_frames();
    let mut files = BTreeMap::new();
    for (name, format) in [
        ("pprof", Format::Pprof),
        ("folded", Format::Folded),
        ("svg", Format::Svg),
        ("speedscope", Format::Speedscope),
    ] {
        let mut out = BufWriter::new(GzEncoder::new(Vec::new(), Compression::default()));
        format.write(&profile, options, &mut out)?;
        files.insert(name, BASE64_STANDARD.encode(out.into_inner()?.finish()?));
    }
    Ok(files)
}
