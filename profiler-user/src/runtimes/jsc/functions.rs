//! A function's name, file and lines, from its `CodeBlock`.

use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::jsc::layout::{Links, cell, type_of};

use super::expressions::{self, Entry};
use super::versions::{Expressions, Row};
use crate::runtimes::NamedFrame;
use crate::runtimes::cache::Cache;
use crate::runtimes::source_maps::{self, Loader, Pending, Point, Position, Request, path_of_url};

const MAX_NAME_UNITS: u32 = 1024;
const MAX_SOURCE_UNITS: u32 = 32 << 20;
/// `StringImpl::s_hashFlag8BitBuffer`
const IS_LATIN1: u64 = 4;
/// `ScriptExecutable::m_source`: a provider, a range of its text, and perhaps a line.
const SOURCE_IN_EXECUTABLE: u64 = 40;
/// `SourceProvider::m_sourceURL`
const URL_IN_PROVIDER: u64 = 72;
/// Each kind of provider keeps its text somewhere in these words.
const TEXT_IN_PROVIDER: std::ops::RangeInclusive<u64> = 23..=27;
/// Bun runs a file that has this near its start as it is, and prints any other anew.
const IS_BUNDLED: &str = "// @bun";
const MAP_COMMENT: &str = "//# sourceMappingURL=";

/// A `StringImpl`. Null is the empty string.
fn string(address: u64, limit: u32, memory: &impl Memory) -> Option<String> {
    if address == 0 {
        return Some(String::new());
    }
    let [counts, data, flags]: [u64; 3] = memory.read(address)?;
    let length = ((counts >> 32) as u32).min(limit) as usize;
    let is_latin1 = flags & IS_LATIN1 != 0;
    let mut units = vec![
        0u16;
        if is_latin1 {
            length.div_ceil(2)
        } else {
            length
        }
    ];
    let bytes = &mut bytemuck::cast_slice_mut(&mut units)[..length << u8::from(!is_latin1)];
    (length == 0 || memory.read_bytes(data, bytes)).then_some(())?;
    Some(match is_latin1 {
        true if bytes.is_ascii() => String::from_utf8_lossy(bytes).into(),
        true => bytes.iter().map(|&byte| char::from(byte)).collect(),
        false => String::from_utf16_lossy(&units),
    })
}

pub(super) fn name(address: u64, memory: &impl Memory) -> Option<String> {
    string(memory.read(address)?, MAX_NAME_UNITS, memory)
}

#[derive(Default)]
pub(super) struct Script {
    file: Arc<str>,
    /// If positions are offsets in its text, and that can be read.
    line_starts: Option<Arc<[u32]>>,
    map: Option<Arc<Pending>>,
}

/// By provider, file and length.
pub(super) type Scripts = Cache<(u64, Arc<str>, u32), Arc<Script>>;

pub(super) struct Function {
    /// At its start.
    frame: NamedFrame,
    script: Arc<Script>,
    /// What the entries count from, and the most that they can be.
    base: u32,
    limit: u32,
    entries: Vec<Entry>,
}

impl Script {
    fn point(&self, position: u32) -> Point {
        let Some(starts) = &self.line_starts else {
            return (0, 0);
        };
        let (line, column) = source_maps::point_at(starts, position);
        (line, if self.map.is_some() { column } else { 0 })
    }
}

impl Function {
    pub fn at(&self, bytecode: Option<u32>, kind: Expressions) -> NamedFrame {
        let entry = bytecode.and_then(|it| expressions::at(&self.entries, it));
        let entry = entry.filter(|&it| it <= self.limit && self.frame.start_line != 0);
        let point = match (entry.map(|it| self.base.saturating_add(it)), kind) {
            (None, _) => (0, 0),
            (Some(line), Expressions::Lines) => (line, 0),
            (Some(offset), Expressions::Offsets) => self.script.point(offset),
        };
        NamedFrame {
            line: point.0,
            position: Position::within(self.frame.position.as_ref(), point),
            ..self.frame.clone()
        }
    }

    pub fn bytes(&self) -> usize {
        self.frame.bytes() + size_of_val(&*self.entries)
    }
}

/// One process's heap.
pub(super) struct Heap<'a, M> {
    pub row: &'static Row,
    pub memory: &'a M,
    pub pid: u32,
    pub maps: &'a mut Loader,
    pub scripts: &'a mut Scripts,
}

impl<M: Memory> Heap<'_, M> {
    fn word(&self, object: u64, offset: u64) -> Option<u64> {
        self.memory.read(object.wrapping_add(offset))
    }

    pub fn function(&mut self, links: &Links) -> Option<Function> {
        let (executable, row) = (links.executable, self.row);
        let (name, top) = match type_of(executable, self.memory)? {
            cell::PROGRAM => ("global code".into(), executable),
            cell::MODULE => ("module code".into(), executable),
            cell::EVAL => ("eval code".into(), executable),
            cell::FUNCTION_EXECUTABLE => {
                let unlinked = self.word(executable, row.unlinked_executable)?;
                (type_of(unlinked, self.memory)? == cell::UNLINKED_EXECUTABLE).then_some(())?;
                let top = self.word(executable, row.unlinked_executable - 8)?;
                (name(unlinked.wrapping_add(row.name), self.memory)?, top)
            }
            _ => return None,
        };
        let name = if name.is_empty() {
            "(anonymous)"
        } else {
            &name
        };
        let source = executable.wrapping_add(SOURCE_IN_EXECUTABLE);
        let [provider, range, line]: [u64; 3] = self.memory.read(source)?;
        let (start, end) = (range as u32, (range >> 32) as u32);
        let script = self.script(provider, top)?;
        let (base, first) = match row.expressions {
            // What is built in has lines in no file.
            _ if script.file.is_empty() => (0, (0, 0)),
            Expressions::Lines => {
                let line = (line as u32).wrapping_add(1);
                (line, (line, 0))
            }
            Expressions::Offsets => (start, script.point(start)),
        };
        let info = self.word(links.unlinked, row.expression_info)?;
        let mapped = script.map.clone().map(|script| source_maps::Function {
            script,
            start: first,
            declaration: Default::default(),
            name: None,
        });
        let position = |function| Position::new(Arc::new(function), first.1);
        Some(Function {
            frame: NamedFrame {
                file: script.file.clone(),
                start_line: first.0,
                position: mapped.map(position),
                ..NamedFrame::new(name, Language::JavaScript)
            },
            script,
            base,
            limit: end.checked_sub(start)?,
            entries: expressions::read(info, row.expressions, self.memory).unwrap_or_default(),
        })
    }

    /// `top` is the executable of the whole text.
    fn script(&mut self, provider: u64, top: u64) -> Option<Arc<Script>> {
        let url = self.word(provider, URL_IN_PROVIDER)?;
        let file = Arc::from(path_of_url(&string(url, MAX_NAME_UNITS, self.memory)?));
        let length = (self.word(top, SOURCE_IN_EXECUTABLE + 8).unwrap_or(0) >> 32) as u32;
        let key = (provider, Arc::clone(&file), length);
        if let Some(known) = self.scripts.get(&key) {
            return Some(known);
        }
        let mut script = Script {
            file,
            ..Script::default()
        };
        if self.row.expressions == Expressions::Offsets
            && !script.file.is_empty()
            && let Some(text) = self.text(provider, length)
        {
            let line_starts = Arc::<[u32]>::from(source_maps::line_starts(&text));
            script.line_starts = Some(line_starts.clone());
            let request = || self.request(script.file.clone(), text, length, line_starts);
            let request = (!source_maps::is_built_in(&script.file)).then(request);
            script.map = request.map(|it| self.maps.submit(self.pid, it));
        }
        let bytes = script.line_starts.as_deref().map_or(0, size_of_val);
        let script = Arc::new(script);
        (self.scripts).put(key, script.clone(), bytes + script.file.len());
        Some(script)
    }

    /// It is the string that has the right length.
    fn text(&self, provider: u64, length: u32) -> Option<String> {
        (1..=MAX_SOURCE_UNITS).contains(&length).then_some(())?;
        let strings = TEXT_IN_PROVIDER.filter_map(|index| self.word(provider, 8 * index));
        let is_text = |&it: &u64| {
            self.word(it, 0)
                .is_some_and(|it| it >> 32 == u64::from(length))
        };
        string(strings.rev().find(is_text)?, length, self.memory)
    }

    fn request(&self, file: Arc<str>, text: String, length: u32, starts: Arc<[u32]>) -> Request {
        let is_bundled = (text.lines().take(2)).any(|line| line.starts_with(IS_BUNDLED));
        let named = || Some(text.rsplit_once(MAP_COMMENT)?.1.lines().next()?.to_owned());
        let url = is_bundled.then(|| named().or_else(|| source_maps::beside(self.pid, &file)));
        Request {
            file,
            url: Some(url.flatten().unwrap_or_default()),
            length,
            line_starts: starts,
            reprinted: (!is_bundled).then_some(text),
        }
    }
}
