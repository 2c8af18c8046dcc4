//! The list of a process's threads, with or without names:
//!
//! ```text
//! --- Thread 7f794964e700 (name: worker/14751) stack: ---
//!   PC:  0x7f794a32bf7d: nanosleep
//!   0x7f794a32414e: start_thread
//!       creator: 0xa45b96 0xa460b4
//! --- Thread 7f7948978700 (name: worker/14759) stack: ---
//!   [same as previous thread]
//! ```

use super::builder::{Builder, Frame};
use super::{address, first_word};
use crate::format::reader::{Fault, check_depth, excerpt};
use crate::label;

pub(super) const HEADING: &str = "--- Thread ";

#[derive(Default)]
struct Reader<'a> {
    builder: Builder<'a>,
    /// Of the thread that is being read.
    labels: Option<Vec<(String, String)>>,
    frames: Vec<Frame<'a>>,
    /// Whether `frames` are still those of the thread before.
    is_inherited: bool,
    /// In the stack that started the thread, which is no part of its own.
    in_creator: bool,
    in_trailer: bool,
}

pub(super) fn convert<'a>(lines: impl Iterator<Item = (usize, &'a str)>) -> Result<Vec<u8>, Fault> {
    let mut reader = Reader::default();
    for (number, line) in lines {
        reader.line(line).map_err(Fault::at(number))?;
    }
    reader.end_thread()?;
    Ok(reader.builder.finish(&[("thread", "count")], 0)?)
}

impl<'a> Reader<'a> {
    fn line(&mut self, line: &'a str) -> Result<(), String> {
        if let Some(heading) = line.strip_prefix(HEADING) {
            self.end_thread()?;
            (self.is_inherited, self.in_creator, self.in_trailer) = (true, false, false);
            self.labels = Some(labels(heading).unwrap_or_default());
        } else if line.starts_with("---") || line.starts_with("MAPPED_LIBRARIES") {
            self.end_thread()?;
            self.in_trailer = true;
        } else if self.in_trailer {
            self.builder.trailer(line)?;
        } else if line.contains("same as previous thread") {
            self.is_inherited = false;
        } else if line.starts_with("creator:") {
            self.in_creator = true;
        } else if !self.in_creator && !line.is_empty() && !line.starts_with('#') {
            self.drop_inherited();
            self.add_frames(line)?;
        }
        Ok(())
    }

    fn drop_inherited(&mut self) {
        if std::mem::take(&mut self.is_inherited) {
            self.frames.clear();
        }
    }

    /// Takes `ADDRESS: NAME`, or any number of addresses.
    fn add_frames(&mut self, line: &'a str) -> Result<(), String> {
        let mut rest = line.strip_prefix("PC:").unwrap_or(line);
        while !rest.is_empty() {
            let (word, after) = first_word(rest);
            let address = address(word.trim_end_matches(':'))
                .ok_or_else(|| format!("the frame {} has no address", excerpt(line)))?;
            let mut frame = match self.frames.is_empty() {
                true => Frame::at(address),
                false => Frame::returning_to(address),
            };
            (frame.name, rest) = match word.ends_with(':') {
                true => (after, ""),
                false => ("", after),
            };
            self.frames.push(frame);
            check_depth(self.frames.len())?;
        }
        Ok(())
    }

    fn end_thread(&mut self) -> Result<(), String> {
        let Some(labels) = self.labels.take() else {
            return Ok(());
        };
        self.drop_inherited();
        self.builder.sample(&self.frames, &[1], &labels)
    }
}

/// From `7f794964e700 (name: worker/14751) stack: ---`.
fn labels(heading: &str) -> Option<Vec<(String, String)>> {
    let (inside, _) = heading.split_once("(name: ")?.1.rsplit_once(')')?;
    let (name, id) = inside.rsplit_once('/')?;
    let labels = [(label::THREAD_NAME, name), (label::THREAD_ID, id)];
    Some(labels.map(|(key, text)| (key.into(), text.into())).into())
}
