//! Source maps: from a place in compiled JavaScript to its original file, line and function.
//!
//! Three threads take part. The sampler copies a script's `sourceMappingURL` from the heap and
//! gives each frame a [`Position`]. The `maps` thread reads and parses the map. The naming thread
//! waits for that, and calls [`Position::original`].

mod aligned;
mod budget;
mod declaration;
mod emitted;
mod files;
mod loader;
mod on_disk;
mod table;
#[cfg(test)]
mod tests;

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

pub(super) use self::declaration::{Declaration, WINDOW_AFTER, window_before};
pub(super) use self::files::beside;
pub(super) use self::loader::{Loader, MAX_MAP_BYTES, Pending, Request};
use self::table::Table;
use super::NamedFrame;

/// Files that V8 cannot run as they are, so that something has compiled them on the way.
const COMPILED: &[&str] = &["ts", "mts", "cts", "tsx", "jsx", "coffee", "vue", "svelte"];

pub(super) fn is_compiled(file: &str) -> bool {
    // A module's URL may have a query.
    let paths = [file, file.split(['?', '#']).next().unwrap_or(file)];
    let mut extensions = paths.iter().filter_map(|path| path.rsplit_once('.'));
    extensions.any(|(_, extension)| COMPILED.contains(&extension))
}

/// Whether a script is a part of Deno or of Bun, and so has no map.
pub(super) fn is_built_in(file: &str) -> bool {
    (["ext:", "node:", "bun:", "internal:"].iter()).any(|scheme| file.starts_with(scheme))
}

/// An ES module is named by its URL, and any other by its path.
pub(super) fn path_of_url(name: &str) -> String {
    match name.strip_prefix("file://") {
        Some(path) => percent_encoding::percent_decode_str(path)
            .decode_utf8_lossy()
            .into(),
        None => name.into(),
    }
}

/// `rest` is the text after the letter.
fn ends_line(letter: char, rest: &str) -> bool {
    matches!(letter, '\n' | '\u{2028}' | '\u{2029}') || (letter == '\r' && !rest.starts_with('\n'))
}

/// The point of a position in a script, given where each line but the first starts.
pub(super) fn point_at(starts: &[u32], position: u32) -> Point {
    let before = &starts[..starts.partition_point(|&start| start <= position)];
    let column = position - before.last().unwrap_or(&0);
    (before.len() as u32 + 1, column)
}

/// Where each line but the first starts, in UTF-16 units.
pub(super) fn line_starts(text: &str) -> Vec<u32> {
    let (mut done, mut units) = (0, 0);
    // The last starts both of Unicode's own separators.
    let candidates = memchr::memchr3_iter(b'\n', b'\r', 0xe2, text.as_bytes());
    let each = |at: usize| {
        let mut rest = text[at..].chars();
        ends_line(rest.next()?, rest.as_str()).then_some(())?;
        let end = text.len() - rest.as_str().len();
        let line = &text[std::mem::replace(&mut done, end)..end];
        units += match line.is_ascii() {
            true => line.len(),
            false => line.encode_utf16().count(),
        };
        Some(units as u32)
    };
    candidates.filter_map(each).collect()
}

/// A line, from 1, and a column in UTF-16 units, from 0. The line is 0 if it is unknown.
pub(super) type Point = (u32, u32);

/// Any place in code that V8 has kept no positions of.
pub(super) const UNRECORDED: Point = (0, u32::MAX);
const NO_POSITIONS: &str = "Deno keeps no lines for most of its code; for them, start it with \
                            DENO_V8_FLAGS=--detailed-line-info";

/// Stands for each function of a script that has no use for a map.
static UNMAPPED: LazyLock<Arc<Function>> = LazyLock::new(|| {
    Arc::new(Function {
        script: Arc::new(Pending::needless()),
        start: (0, 0),
        declaration: Declaration::default(),
        name: None,
    })
});

/// A function in a script that has a map, or may not be the text of its file.
#[derive(Debug)]
pub(super) struct Function {
    pub script: Arc<Pending>,
    pub start: Point,
    pub declaration: Declaration,
    /// Where the declaration has its name.
    pub name: Option<Point>,
}

/// What a frame of such a function has besides its compiled line.
#[derive(Clone, Debug)]
pub(crate) struct Position {
    pub(super) function: Arc<Function>,
    pub(super) column: u32,
}

impl Position {
    pub(super) fn new(function: Arc<Function>, column: u32) -> Self {
        Self { function, column }
    }

    /// That of a point in the function that starts at `start`, if there is anything to keep of it.
    pub(super) fn within(start: Option<&Self>, point: Point) -> Option<Self> {
        let unmapped = || (point == UNRECORDED).then(|| UNMAPPED.clone());
        Some(Self {
            function: start.map(|it| it.function.clone()).or_else(unmapped)?,
            column: point.1,
        })
    }

    fn key(&self) -> (u64, Point, u32) {
        (self.function.script.id, self.function.start, self.column)
    }

    /// The frame as its author wrote it. This waits for the map.
    pub fn original(&self, frame: &NamedFrame) -> NamedFrame {
        let loaded = self.function.script.wait();
        let mapped =
            (loaded.table.as_deref()).and_then(|table| self.look_up(frame, table, loaded.indent));
        mapped.unwrap_or_else(|| {
            let keep = |line| if loaded.has_own_lines { line } else { 0 };
            NamedFrame {
                line: keep(frame.line),
                start_line: keep(frame.start_line),
                position: None,
                ..frame.clone()
            }
        })
    }

    /// Why the frame has not its original's line, if that is worth a note. This waits for the map.
    pub fn trouble(&self) -> Option<Arc<str>> {
        let unrecorded = || (self.column == UNRECORDED.1).then(|| NO_POSITIONS.into());
        self.function.script.wait().note.or_else(unrecorded)
    }

    fn look_up(&self, frame: &NamedFrame, table: &Table, indent: u32) -> Option<NamedFrame> {
        let function = &self.function;
        let in_file = |(line, column): Point| match line {
            1 => (line, column.saturating_sub(indent)),
            _ => (line, column),
        };
        let start = table.place(in_file(function.start));
        let here = table.place(in_file((frame.line, self.column)));
        let (file, _) = here.or(start)?;
        let name = function.name.and_then(|at| table.name(in_file(at)));
        // Terser maps a private name from after its `#`.
        let private = || {
            let (line, column) =
                in_file(function.name.filter(|_| frame.function.starts_with('#'))?);
            Some(format!("#{}", table.name((line, column.checked_add(1)?))?))
        };
        let name = (function.declaration.original(&frame.function, name)).or_else(private);
        Some(NamedFrame {
            function: name.map_or_else(|| frame.function.clone(), Arc::from),
            file: file.clone(),
            line: here.map_or(0, |(_, line)| line),
            // A minifier may have inlined code from another file.
            start_line: start
                .filter(|start| start.0 == file)
                .map_or(0, |start| start.1),
            language: frame.language,
            position: None,
            statement: None,
        })
    }
}

impl PartialEq for Position {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Position {}

impl Hash for Position {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

/// Reads any bytes as a map, as a URL and as the text around a function.
#[doc(hidden)]
pub fn fuzz(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    std::hint::black_box((
        emitted::split(bytes),
        emitted::path_in("/".as_ref(), &text, "_"),
    ));
    let inline = files::inline(&text).and_then(Result::ok);
    if let Ok(table) = Table::parse(inline.as_deref().unwrap_or(bytes), "/app".as_ref()) {
        for at in (0..8).flat_map(|line| (0..64).map(move |column| (line, column))) {
            std::hint::black_box((table.place(at), table.name(at)));
        }
    }
    if let [name, before, after] = Vec::from_iter(text.splitn(3, '\0'))[..] {
        Declaration::find(name, before, after).original(name, Some("original"));
        std::hint::black_box(aligned::lines(before, after).ok());
    }
}
