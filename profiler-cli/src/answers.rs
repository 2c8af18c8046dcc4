//! Answers on the terminal.

use std::io::{self, ErrorKind, Write};

pub use profiler_collector::text::plain;

/// A reader that stops early, as `head` does, is no error.
pub fn print(text: &(impl AsRef<[u8]> + ?Sized)) -> io::Result<()> {
    match io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

/// Says on standard error what the answer's notes say.
pub fn warn(answer: &serde_json::Value) {
    let notes = answer["notes"].as_array().into_iter().flatten();
    for note in notes.filter_map(|note| note.as_str()) {
        tracing::warn!("{}", plain(note));
    }
}
