//! One Perl process. Its frames are named from the texts that the kernel has copied.

use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::frame::{Frame, ScriptWords};
use profiler_unwind::runtime::perl::{EVAL_FILE, Words, flag, kind, text_keys};

use super::lines::{self, Codes, Sought};
use super::service;
use crate::process::procfs;
use crate::runtimes::cache::Cache;
use crate::runtimes::{Functions, Instance, NamedFrame, Sources};

const CACHE_BYTES: usize = 1 << 20;
/// What Perl calls a sub or a package that has no name.
const ANONYMOUS: &str = "__ANON__";

pub(super) struct Attached {
    pid: u32,
    codes: Codes,
    /// Most frames of a new stack have been seen in another, and a line takes a search.
    frames: Cache<ScriptWords, Functions>,
}

impl Attached {
    pub fn new(pid: u32, codes: Codes) -> Self {
        Self {
            pid,
            codes,
            frames: Cache::new(CACHE_BYTES),
        }
    }

    fn line(&self, small: u64, words: Words, sources: &Sources) -> u32 {
        let sought = match small & flag::RUNNING {
            0 => Sought::ReturnTo(words.op),
            _ => Sought::Op(words.op),
        };
        match words.statement {
            _ if small & flag::NO_LINE != 0 => 0,
            0 => words.line,
            at => {
                lines::refine(sources, self.codes, (at, words.line), sought).unwrap_or(words.line)
            }
        }
    }
}

impl Instance for Attached {
    fn name(&mut self, frame: Frame, sources: &Sources) -> Option<Functions> {
        let frame = frame.script()?;
        if let Some(known) = self.frames.get(&frame) {
            return Some(known);
        }
        let words: Words = bytemuck::cast(frame.words);
        let [name, package, file] = text_keys(words.key).map(|key| sources.bytes(key).map(text));
        let file = match file? {
            file if file.as_bytes() == EVAL_FILE => "(eval)".into(),
            file => file.into(),
        };
        let named = NamedFrame {
            file,
            line: self.line(frame.small, words, sources),
            start_line: (frame.small >> flag::BITS) as u32,
            ..NamedFrame::new(function(frame.small, &name?, &package?), Language::Perl)
        };
        let bytes = named.bytes();
        let functions: Functions = Arc::new([named]);
        self.frames.put(frame, functions.clone(), bytes);
        Some(functions)
    }

    fn heap_bytes(&self) -> usize {
        self.frames.bytes()
    }

    fn renew(&mut self) {
        self.frames.renew();
    }

    fn service_name(&self) -> Option<String> {
        service::script(&procfs::command_line(self.pid)?).map(str::to_owned)
    }
}

/// Perl keeps a name in Latin-1 if that has all of its characters.
fn text(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) => text.to_owned(),
        Err(_) => bytes.iter().copied().map(char::from).collect(),
    }
}

fn function(small: u64, name: &str, package: &str) -> String {
    let [name, package] = [name, package].map(|it| if it.is_empty() { ANONYMOUS } else { it });
    match small & kind::MASK {
        kind::MAIN => "(main)".into(),
        kind::EVAL => "(eval)".into(),
        kind::SORT_BLOCK => "(sort block)".into(),
        kind::REGEX_BLOCK => "(regex block)".into(),
        kind::DEFER_BLOCK => "(defer block)".into(),
        kind::SUB if small & flag::NO_PACKAGE == 0 => format!("{package}::{name}"),
        _ => name.into(),
    }
}
