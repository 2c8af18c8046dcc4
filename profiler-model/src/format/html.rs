//! The viewer and one profile, as a page that needs no other file.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{FlameGraph, Format, Options};
use crate::Profile;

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
    "calls.js",
    "totals.js",
    "boxes.js",
    "palette.js",
    "paint.js",
    "tooltip.js",
    "flame.js",
    "table.js",
    "details.js",
    "trust.js",
    "toolbar.js",
    "viewer.js",
];

#[derive(Serialize)]
struct Data {
    graph: FlameGraph,
    /// What the page offers to download: gzipped files in base64, by format.
    files: BTreeMap<&'static str, String>,
}

pub(super) fn write(profile: &Profile, options: Options, out: &mut dyn Write) -> io::Result<()> {
    let data = Data {
        graph: FlameGraph::new(profile, Options { lines: true }),
        files: downloads(profile, options)?,
    };
    // With no `<` in it, the data cannot end its element or open a comment.
    let data = serde_json::to_string(&data)?.replace('<', "\\u003c");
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
<title>Pilotlight profile</title>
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
