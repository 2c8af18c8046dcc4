//! Reads a function's name, file and lines from a heap that is in use.
//!
//! Objects move and die at any time. Each is therefore read between two looks at what points to
//! it, and the result is dropped unless they agree.

use std::ops::Range;
use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::v8::heap::{self, Identity, SCRIPT_NAME, SCRIPT_SOURCE, Tagged};

use super::versions::{Build, Length};
use super::{intact, strings};
use crate::runtimes::NamedFrame;
use crate::runtimes::cache::Cache;
use crate::runtimes::source_maps::{
    self, Declaration, Loader, MAX_MAP_BYTES, Pending, Point, Position, Request, WINDOW_AFTER,
    is_compiled, window_before,
};

/// `Script::line_offset`, which `column_offset` follows.
const SCRIPT_OFFSETS: u16 = 24;
/// How much text before a function holds its name, as a rule.
const NEAR_UNITS: u32 = 256;
const ARRAY_ELEMENTS: u64 = 16;
const MAX_ARRAY_BYTES: usize = 4 << 20;

/// By [`Identity::script_key`].
pub(super) type Scripts = Cache<u64, Arc<Script>>;

pub(super) struct Script {
    file: Arc<str>,
    /// The number of its first line, less one, and the column at which that starts.
    offset: [i32; 2],
    /// `None` if the source cannot be read.
    line_starts: Option<Arc<[u32]>>,
    /// If it has a source map, or may have been compiled without one.
    map: Option<Arc<Pending>>,
}

impl Script {
    /// Only a map has a use for columns. Without one they are 0, so that a line is one place.
    fn point(&self, position: u32) -> Point {
        let Some(starts) = &self.line_starts else {
            return (0, 0);
        };
        let (line, column) = source_maps::point_at(starts, position);
        let column = match line {
            _ if self.map.is_none() => 0,
            1 => column.saturating_add_signed(self.offset[1]),
            _ => column,
        };
        (line.saturating_add_signed(self.offset[0]), column)
    }
}

#[derive(Clone)]
pub(super) struct Function {
    pub key: u64,
    name: Arc<str>,
    script: Arc<Script>,
    first: u32,
    last: u32,
    mapped: Option<Arc<source_maps::Function>>,
}

impl Function {
    pub fn start(&self) -> Point {
        self.script.point(self.first)
    }

    /// The function, at its start.
    pub fn frame(&self) -> NamedFrame {
        let (line, column) = self.start();
        NamedFrame {
            function: self.name.clone(),
            file: self.script.file.clone(),
            line,
            start_line: line,
            language: Language::JavaScript,
            position: (self.mapped.clone()).map(|function| Position { function, column }),
            statement: None,
        }
    }

    /// For code that V8 has kept no positions of. No option gives them to what Deno has built in.
    pub fn unrecorded(&self) -> Point {
        match source_maps::is_built_in(&self.script.file) {
            true => (0, 0),
            false => source_maps::UNRECORDED,
        }
    }

    /// The line is zero for a position that is unknown or not the function's own.
    pub fn point(&self, position: Option<u32>) -> Point {
        let Some(position) = position.filter(|&position| position <= self.last) else {
            return (0, 0);
        };
        // The entry lies at the keyword, and the function's range starts at its parameters.
        self.script.point(position.max(self.first))
    }
}

/// One process's heap.
pub(super) struct Heap<'a, M> {
    pub build: &'a Build,
    pub memory: &'a M,
    pub pid: u32,
    pub maps: &'a mut Loader,
    pub scripts: &'a mut Scripts,
}

impl<M: Memory> Heap<'_, M> {
    /// Reads what a field points to, unless that moves meanwhile.
    pub fn through<T>(
        &self,
        object: Tagged,
        offset: u16,
        read: impl FnOnce(Tagged) -> Option<T>,
    ) -> Option<T> {
        let target = object.field(offset, self.memory)?;
        let value = read(target)?;
        (object.field(offset, self.memory) == Some(target)).then_some(value)
    }

    pub fn is(&self, object: Tagged, kind: u16) -> bool {
        object.is_object() && object.kind(self.memory) == Some(kind)
    }

    /// The bytes of an array that start at `start`.
    pub fn bytes(&self, array: Tagged, length: Length, start: u64) -> Option<Vec<u8>> {
        let header: [Tagged; 2] = array.field(0u16, self.memory)?;
        let length = length.of(header[1])? as usize;
        let mut bytes = vec![0; (length <= MAX_ARRAY_BYTES).then_some(length)?];
        intact::read_body(array.address(start), &mut bytes, self.memory)?;
        (array.field(0u16, self.memory) == Some(header)).then_some(bytes)
    }

    /// The byte array in a field. It is empty if the field holds something else, as it does for a
    /// table that V8 has not made.
    pub fn table(&self, object: Tagged, offset: u16) -> Option<Vec<u8>> {
        self.through(object, offset, |array| {
            if array.is_object() && self.build.bytes_types.contains(&array.kind(self.memory)?) {
                self.bytes(array, self.build.version.array_length, ARRAY_ELEMENTS)
            } else {
                Some(Vec::new())
            }
        })
    }

    /// That of any array but bytecode.
    pub fn length(&self, array: Tagged) -> Option<u32> {
        let word = array.field(heap::ARRAY_LENGTH, self.memory)?;
        self.build.version.array_length.of(word)
    }

    /// One of the objects that optimised code refers to, from its `DeoptimizationData`.
    pub fn literal(&self, data: Tagged, index: u32) -> Option<Tagged> {
        const WEAK: u64 = 2;
        self.through(data, self.build.data_literals, |array| {
            (index < self.length(array)?).then_some(())?;
            let word: u64 = array.field(ARRAY_ELEMENTS + 8 * u64::from(index), self.memory)?;
            Some(Tagged(word & !WEAK))
        })
    }

    pub fn identify(&self, shared: Tagged) -> Option<Identity> {
        let map: Tagged = shared.field(0u16, self.memory)?;
        (map.is_object() && self.is(shared, self.build.shared_type)).then_some(())?;
        heap::identify(&self.build.layout, shared, self.memory)
    }

    pub fn function(&mut self, shared: Tagged) -> Option<Function> {
        let identity = self.identify(shared)?;
        let name = strings::text(identity.name, self.memory)?;
        let range = (self.build.version.scope_positions)
            .map_or(identity.after_names, |at| identity.scope.address(at.into()));
        let range: [Tagged; 2] = self.memory.read(range)?;
        let [first, last] = range.map(|word| u32::try_from(word.integer()?).ok());
        let script_key = identity.script_key;
        let known = self.scripts.get(&script_key);
        let is_new = known.is_none();
        let script = known.or_else(|| self.script(identity.script).map(Arc::new))?;
        let (first, last) = (first?, last?);
        let mut mapped = None;
        if let Some(map) = script.map.clone() {
            let declared = |source| self.declared(source, &name, first..last);
            let declaration = self.through(identity.script, SCRIPT_SOURCE, declared)?;
            let name = declaration
                .distance
                .and_then(|units| first.checked_sub(units));
            mapped = Some(Arc::new(source_maps::Function {
                script: map,
                start: script.point(first),
                name: name.map(|position| script.point(position)),
                declaration,
            }));
        }
        (self.identify(shared)? == identity).then_some(())?;
        // A source that a collection was moving may be read the next time.
        if is_new && script.line_starts.is_some() {
            let lines = script.line_starts.as_ref().map_or(0, |starts| starts.len());
            let bytes = script.file.len() + lines * size_of::<u32>();
            self.scripts.put(script_key, script.clone(), bytes);
        }
        Some(Function {
            key: identity.key,
            name: if name.is_empty() {
                "(anonymous)"
            } else {
                &name
            }
            .into(),
            script,
            first,
            last,
            mapped,
        })
    }

    /// Reads the text around a function, for where it is given its name.
    fn declared(&self, source: Tagged, name: &str, range: Range<u32>) -> Option<Declaration> {
        let before = |units| {
            strings::slice(
                source,
                range.start.saturating_sub(units)..range.start,
                self.memory,
            )
        };
        let near = before(NEAR_UNITS)?;
        let before = window_before(&near).map_or(Some(near), before)?;
        let after = range.end..range.end.saturating_add(WINDOW_AFTER);
        Some(Declaration::find(
            name,
            &before,
            &strings::slice(source, after, self.memory)?,
        ))
    }

    fn script(&mut self, script: Tagged) -> Option<Script> {
        let name = self.through(script, SCRIPT_NAME, |name| strings::text(name, self.memory))?;
        let [line, column]: [Tagged; 2] = script.field(SCRIPT_OFFSETS, self.memory)?;
        // To go on without a source that is being moved would leave the function without lines
        // for as long as it is cached.
        let lines = |source| strings::lines(source, self.memory);
        let mut found = Script {
            file: source_maps::path_of_url(&name).into(),
            offset: [line.integer()?, column.integer()?],
            line_starts: None,
            map: None,
        };
        if let Some((line_starts, length)) = self.through(script, SCRIPT_SOURCE, lines)? {
            let url = |url| strings::url(url, MAX_MAP_BYTES, self.memory);
            let mut request = Request {
                file: found.file.clone(),
                url: self.through(script, self.build.version.script_map_url, url)?,
                length,
                line_starts: line_starts.into(),
                reprinted: None,
            };
            if let Some(url) = request.url.as_mut().filter(|url| url.is_empty()) {
                *url = source_maps::beside(self.pid, &found.file).unwrap_or_default();
            }
            found.line_starts = Some(request.line_starts.clone());
            found.map = (request.url.as_deref() != Some("") || is_compiled(&found.file))
                .then(|| self.maps.submit(self.pid, request));
        }
        Some(found)
    }
}
