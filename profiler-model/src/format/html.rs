//! The viewer and one profile, as a page that needs no other file.

use std::io::{self, Write};

use super::{FlameGraph, Options};
use crate::Profile;

/// The viewer: a JavaScript module that exports `showProfile(element, flameGraph)`.
pub const VIEWER_JS: &str = include_str!("../viewer/viewer.js");
/// The viewer's style sheet.
pub const VIEWER_CSS: &str = include_str!("../viewer/viewer.css");

pub(super) fn write(profile: &Profile, options: Options, out: &mut dyn Write) -> io::Result<()> {
    // With no `<` in it, the data cannot end its element or open a comment.
    let data = serde_json::to_string(&FlameGraph::new(profile, options))?.replace('<', "\\u003c");
    write!(
        out,
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:">
<title>Pilotlight profile</title>
<link rel="icon" href="data:,">
<style>
{VIEWER_CSS}</style>
</head>
<body>
<header><h1>Pilotlight</h1></header>
<main id="view"></main>
<script type="application/json" id="profile">{data}</script>
<script type="module">
{VIEWER_JS}
showProfile(document.getElementById("view"), JSON.parse(document.getElementById("profile").textContent));
</script>
</body>
</html>
"#
    )
}
