//! Whether a script is the text of the file that it is named after, told by where its lines start.

/// Node.js adds an empty line and a `sourceURL` to a file whose types it has blanked out.
const MAX_ADDED_LINES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum OnDisk {
    /// A loader may have wrapped it in a function, which starts on the first line.
    SameLines {
        indent: u32,
    },
    Other,
    Unknown,
}

/// `starts` are those of the script's lines but the first. They and `length` count UTF-16 units.
pub(super) fn compare(starts: &[u32], length: u32, file: &[u8]) -> OnDisk {
    let text = String::from_utf8_lossy(file);
    // Only the loader of ES modules drops a byte order mark.
    let found = indent(starts, length, &text)
        .or_else(|| indent(starts, length, text.strip_prefix('\u{feff}')?));
    found.map_or(OnDisk::Other, |indent| OnDisk::SameLines { indent })
}

fn indent(starts: &[u32], length: u32, text: &str) -> Option<u32> {
    let (mut starts, mut at, mut letters) = (starts.iter(), 0, text.chars());
    let mut shift = None;
    let mut is_in_step = |start: u32, at: u32| {
        let by = i64::from(start) - i64::from(at);
        *shift.get_or_insert(by) == by
    };
    while let Some(letter) = letters.next() {
        at += letter.len_utf16() as u32;
        if super::ends_line(letter, letters.as_str()) && !is_in_step(*starts.next()?, at) {
            return None;
        }
    }
    let is_same = match starts.as_slice() {
        // A wrapper ends on a line of its own. Without that, another first line is another build.
        [] => is_in_step(length, at) && length == at,
        [next, rest @ ..] => is_in_step(*next, at + 1) && rest.len() < MAX_ADDED_LINES,
    };
    // The first line is shorter if the wrapper has replaced a `#!`.
    is_same.then(|| u32::try_from(shift.unwrap_or(0)).unwrap_or(0))
}
