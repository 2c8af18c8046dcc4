//! A parsed map, cut down to files, lines and names.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use sourcemap::{DecodedMap, SourceMap};

use super::budget::Share;
use super::{Point, aligned, files};

/// Of commas, semicolons and opening brackets. Each may cost the parser an element of an array.
const MAX_SEPARATORS: usize = 4 << 20;
const MAX_SOURCES: usize = 64 << 10;
/// Longer names and paths are cut.
const MAX_TEXT_BYTES: usize = 1024;
const TEXT_OVERHEAD: usize = 48;

/// The parts of a map that multiply: the parser joins the root to each source, and copies a
/// section once for each level above it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Outline {
    source_root: Option<String>,
    sources: Option<Vec<IgnoredAny>>,
    sections: Option<Vec<Section>>,
}

#[derive(Deserialize)]
struct Section {
    map: Box<Outline>,
}

impl Outline {
    fn check(&self) -> Result<(), String> {
        let sections = || self.sections.iter().flatten().map(|section| &*section.map);
        let maps = || sections().chain([self]);
        let sources: usize = maps()
            .map(|map| map.sources.as_ref().map_or(0, Vec::len))
            .sum();
        if sources.max(sections().count()) > MAX_SOURCES {
            Err(format!("it has more than {MAX_SOURCES} sources"))
        } else if maps().any(|map| {
            map.source_root
                .as_ref()
                .is_some_and(|root| root.len() > MAX_TEXT_BYTES)
        }) {
            Err(format!(
                "its sourceRoot is longer than {MAX_TEXT_BYTES} bytes"
            ))
        } else if sections().any(|map| map.sections.is_some()) {
            Err("its sections have sections".into())
        } else {
            Ok(())
        }
    }
}

#[derive(Debug)]
pub(super) struct Table {
    /// The index of a source and a line in it, which hold up to the next row or the line's end.
    places: Vec<(Point, (u32, u32))>,
    /// The index of a name, for the identifier that starts just there.
    identifiers: Vec<(Point, u32)>,
    sources: Vec<Arc<str>>,
    names: Vec<Box<str>>,
    _share: Share,
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

fn decode(bytes: &[u8]) -> Result<SourceMap, String> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let separators = bytes
        .iter()
        .filter(|byte| matches!(byte, b',' | b';' | b'[' | b'{'));
    if separators.count() > MAX_SEPARATORS {
        return Err(format!("it has more than {MAX_SEPARATORS} entries"));
    }
    // The parsers' own messages would quote a file that may be anything.
    let outline: Outline = serde_json::from_slice(bytes).map_err(|error| {
        format!(
            "it is damaged at line {}, column {}",
            error.line(),
            error.column()
        )
    })?;
    outline.check()?;
    let map = sourcemap::decode_slice(bytes).and_then(|map| match map {
        DecodedMap::Regular(map) => Ok(map),
        DecodedMap::Index(index) => index.flatten(),
        DecodedMap::Hermes(map) => Ok((*map).clone()),
    });
    map.ok()
        .filter(|map| map.get_token_count() > 0)
        .ok_or("its mappings are damaged or empty".into())
}

impl Table {
    /// `folder` is what the paths of its sources start from.
    pub fn parse(bytes: &[u8], folder: &Path) -> Result<Self, String> {
        let map = decode(bytes)?;
        let (mut places, mut identifiers) = (Vec::new(), Vec::new());
        for token in map.tokens() {
            let at = (token.get_dst_line().saturating_add(1), token.get_dst_col());
            places.push((
                at,
                (token.get_src_id(), token.get_src_line().wrapping_add(1)),
            ));
            identifiers.extend(token.has_name().then(|| (at, token.get_name_id())));
        }
        places.dedup_by_key(|&mut ((line, _), place)| (line, place));
        places.shrink_to_fit();
        identifiers.shrink_to_fit();
        let source = |url| match files::path_of(cut(url), folder) {
            Some(path) if !url.is_empty() => cut(&path.to_string_lossy()).into(),
            _ => cut(url).into(),
        };
        let sources: Vec<Arc<str>> = map.sources().map(source).collect();
        let names: Vec<Box<str>> = map.names().map(|name| cut(name).into()).collect();
        let texts =
            (sources.iter().map(|text| text.len())).chain(names.iter().map(|text| text.len()));
        let bytes: usize = texts.map(|length| length + TEXT_OVERHEAD).sum();
        Ok(Self {
            _share: Share::take(bytes + size_of_val(&*places) + size_of_val(&*identifiers))?,
            places,
            identifiers,
            sources,
            names,
        })
    }

    /// For a script that was [printed anew](aligned) from `text`, which is in `file`.
    pub fn aligned(script: &str, file: Arc<str>, text: &str) -> Result<Self, String> {
        let rows = aligned::lines(script, text)?.into_iter();
        let places = Vec::from_iter(rows.map(|(point, line)| (point, (0, line))));
        Ok(Self {
            _share: Share::take(size_of_val(&*places))?,
            places,
            identifiers: Vec::new(),
            sources: vec![file],
            names: Vec::new(),
        })
    }

    /// The original file and line. `None` for code that the compiler has added.
    pub fn place(&self, at: Point) -> Option<(&Arc<str>, u32)> {
        let after = self.places.partition_point(|&(start, _)| start <= at);
        let ((line, _), (source, original)) = self.places[after.checked_sub(1)?];
        let file = self.sources.get(source as usize)?;
        // A line above this was negative.
        let is_line = (1..=i32::MAX as u32).contains(&original);
        (line == at.0 && is_line && !file.is_empty()).then_some((file, original))
    }

    pub fn name(&self, at: Point) -> Option<&str> {
        let index = self
            .identifiers
            .binary_search_by_key(&at, |row| row.0)
            .ok()?;
        let name = self.names.get(self.identifiers[index].1 as usize)?;
        (!name.is_empty()).then_some(name)
    }
}
