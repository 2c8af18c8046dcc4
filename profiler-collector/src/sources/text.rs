//! A source file's bytes as text.

use super::miss::Miss;

/// How much memory a file takes while it is decoded, in multiples of its size.
pub(super) const COPIES: usize = 7;
const MAX_LINE_CHARS: usize = 400;

/// UTF-8, or UTF-16 with a byte-order mark. Every line ends as `\n`.
pub(super) fn decode(bytes: &[u8]) -> Result<String, Miss> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        return Err(Miss::because("it is not text"));
    }
    let unix = text.replace("\r\n", "\n");
    drop(text);
    // Compilers and interpreters count a lone CR as a line's end too.
    Ok(unix.replace('\r', "\n"))
}

/// A minified file may be one line.
pub(crate) fn shorten(line: &str) -> String {
    let mut rest = line.chars();
    let mut start = String::from_iter(rest.by_ref().take(MAX_LINE_CHARS));
    start.extend(rest.next().map(|_| '…'));
    start
}
