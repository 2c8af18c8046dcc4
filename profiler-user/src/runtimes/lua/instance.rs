//! One process that runs Lua. Files and lines come from what the kernel has copied, and names from
//! the callers' code in the process.

use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::frame::{Frame, ScriptWords};
use profiler_unwind::runtime::lua::{CallSite, MAX_SOURCE_BYTES, flag};

use super::proto::Proto;
use super::versions::Row;
use super::{names, script};
use crate::process::procfs;
use crate::runtimes::cache::Cache;
use crate::runtimes::{Functions, Instance, NamedFrame, Sources};

const MAX_CACHE_BYTES: usize = 1 << 20;
/// As Lua cuts the name of a chunk that is no file.
const MAX_CHUNK_NAME_BYTES: usize = 45;

pub(super) struct Attached {
    pid: u32,
    row: Row,
    /// By a frame's three words: the function, its caller and the call.
    names: Cache<[u64; 3], Option<Arc<str>>>,
    frames: Cache<ScriptWords, Functions>,
}

impl Attached {
    pub fn new(pid: u32, row: Row) -> Self {
        Self {
            pid,
            row,
            names: Cache::new(MAX_CACHE_BYTES),
            frames: Cache::new(MAX_CACHE_BYTES),
        }
    }

    /// What the caller's code calls a function. A caller that is gone by now tells nothing.
    fn called(&mut self, frame: ScriptWords, sources: &Sources) -> Option<Arc<str>> {
        if frame.small & flag::FINALIZER != 0 {
            return Some("__gc".into());
        }
        let [_, caller, site] = frame.words;
        if let Some(known) = self.names.get(&frame.words) {
            return known;
        }
        let (caller, site) = (
            Proto::described(&self.row, caller, sources)?,
            CallSite(site),
        );
        let name = names::callee(&caller, site.position(), sources).map(Arc::<str>::from);
        caller.is_at(site.proto(), sources).then_some(())?;
        let bytes = name.as_ref().map_or(0, |name| name.len());
        self.names.put(frame.words, name.clone(), bytes);
        name
    }

    fn decode(&mut self, frame: ScriptWords, sources: &Sources) -> Option<Option<NamedFrame>> {
        let name = self.called(frame, sources);
        if frame.small & flag::C != 0 {
            return Some(name.map(|name| NamedFrame::new(name, Language::Lua)));
        }
        let proto = Proto::described(&self.row, frame.words[0], sources)?;
        let (file, start_line) = (file(proto.source(sources)?), proto.first_line());
        let name = name.unwrap_or_else(|| match start_line {
            0 => "main chunk".into(),
            line => format!("{file}:{line}").into(),
        });
        let position = (frame.small >> flag::BITS) as usize;
        Some(Some(NamedFrame {
            file: file.into(),
            line: proto.line(position, sources).unwrap_or(0),
            start_line,
            ..NamedFrame::new(name, Language::Lua)
        }))
    }
}

impl Instance for Attached {
    fn name(&mut self, frame: Frame, sources: &Sources) -> Option<Functions> {
        let frame = frame.script()?;
        if frame.small & (flag::LOOP | flag::CHAIN) != 0 {
            return Some(Functions::default());
        }
        if let Some(known) = self.frames.get(&frame) {
            return Some(known);
        }
        let found = Functions::from_iter(self.decode(frame, sources)?);
        let bytes = found.iter().map(NamedFrame::bytes).sum();
        self.frames.put(frame, found.clone(), bytes);
        Some(found)
    }

    fn heap_bytes(&self) -> usize {
        self.names.bytes() + self.frames.bytes()
    }

    fn renew(&mut self) {
        self.names.renew();
        self.frames.renew();
    }

    fn service_name(&self) -> Option<String> {
        script(&procfs::command_line(self.pid)?).map(str::to_owned)
    }
}

/// A chunk's file, from its name. A chunk that was given no name goes by its text, which is not for
/// a profile to show.
pub(super) fn file(source: &[u8]) -> String {
    let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-./:".contains(byte);
    let text = String::from_utf8_lossy;
    match source {
        [b'@' | b'=', name @ ..] if source.len() as u64 == MAX_SOURCE_BYTES => {
            format!("{}...", text(name))
        }
        [b'@' | b'=', name @ ..] => text(name).into(),
        _ if source.len() <= MAX_CHUNK_NAME_BYTES && source.iter().all(is_name) => {
            format!("[string \"{}\"]", text(source))
        }
        _ => "[string]".into(),
    }
}
