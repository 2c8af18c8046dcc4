//! The stacks and labels of one chunk's events.

use rustc_hash::FxHashMap;

use super::Contexts;
use super::chunk::{Chunk, Value};
use crate::format::reader::check_depth;
use crate::{Ending, FunctionId, LabelsId, Language, Location, Room, StackId, Tables, java, label};

/// An entry of one of its maps.
const ENTRY_BYTES: usize = 96;

/// Remembers what the keys of constants have become.
pub(super) struct Stacks<'a> {
    chunk: &'a Chunk<'a>,
    room: &'a Room,
    stacks: FxHashMap<u64, StackId>,
    methods: FxHashMap<u64, (FunctionId, Language)>,
    labels: FxHashMap<[u64; 6], LabelsId>,
}

impl<'a> Stacks<'a> {
    pub fn new(chunk: &'a Chunk<'a>, room: &'a Room) -> Self {
        Self {
            chunk,
            room,
            stacks: FxHashMap::default(),
            methods: FxHashMap::default(),
            labels: FxHashMap::default(),
        }
    }

    pub fn stack(&mut self, event: Value, tables: &mut Tables) -> Result<StackId, String> {
        let chunk = self.chunk;
        let key = chunk.number(event, "stackTrace")?;
        if let Some(&known) = self.stacks.get(&key) {
            return Ok(known);
        }
        let (mut locations, mut ending) = (Vec::new(), Ending::Complete);
        if let Some(trace) = chunk.get(event, &["stackTrace"])?
            && let Some(frames) = chunk.get(trace, &["frames"])?
        {
            chunk.items(frames, |frame| {
                let (function, language) = self.method(frame, tables)?;
                let line = i32::try_from(chunk.number(frame, "lineNumber")?).unwrap_or(0);
                let location = Location::named(function, line.unsigned_abs(), language);
                locations.push(tables.add_location(location));
                self.room.fits(tables.footprint())?;
                check_depth(locations.len())
            })?;
            if chunk.number(trace, "truncated")? != 0 {
                ending = Ending::Truncated;
            }
        }
        if locations.is_empty() {
            ending = Ending::Incomplete(tables.add_string("not_recorded"));
        }
        self.room.take(ENTRY_BYTES)?;
        let stack = tables.add_stack(locations, ending);
        self.stacks.insert(key, stack);
        Ok(stack)
    }

    fn method(
        &mut self,
        frame: Value,
        tables: &mut Tables,
    ) -> Result<(FunctionId, Language), String> {
        let key = self.chunk.number(frame, "method")?;
        if let Some(&known) = self.methods.get(&key) {
            return Ok(known);
        }
        let text = |path: &[&str]| self.chunk.text(frame, path);
        let name = text(&["method", "name", "string"])?;
        let class = text(&["method", "type", "name", "string"])?;
        // async-profiler gives other code a descriptor that no method has, and its library as its class.
        let (name, language) = match &*text(&["method", "descriptor", "string"])? {
            _ if name.is_empty() => ("[unknown]".into(), Language::Java),
            "(Lk;)L;" => (name, Language::Kernel),
            "()L;" => (name, Language::Native),
            _ if class.is_empty() => (name, Language::Java),
            _ => (java::function(&class, &name, ""), Language::Java),
        };
        self.room.take(ENTRY_BYTES)?;
        let method = (tables.add_function(&name, "", 0), language);
        self.methods.insert(key, method);
        Ok(method)
    }

    /// Its thread's, and those that Pyroscope's build of async-profiler adds.
    pub fn labels(
        &mut self,
        event: Value,
        contexts: &dyn Contexts,
        tables: &mut Tables,
    ) -> Result<LabelsId, String> {
        let chunk = self.chunk;
        let thread = match chunk.get(event, &["sampledThread"])? {
            Some(_) => "sampledThread",
            None => "eventThread",
        };
        let mut key = [0; 6];
        let names = [
            thread,
            "contextId",
            "spanName",
            "spanId",
            "traceIdHi",
            "traceIdLo",
        ];
        for (number, name) in key.iter_mut().zip(names) {
            *number = chunk.number(event, name)?;
        }
        if let Some(&known) = self.labels.get(&key) {
            return Ok(known);
        }
        let [_, context, span_name, span, high, low] = key;
        let mut name = chunk.text(event, &[thread, "javaName"])?;
        if name.is_empty() {
            name = chunk.text(event, &[thread, "osName"])?;
        }
        let span = (span != 0).then(|| format!("{span:016x}"));
        let trace = (high | low != 0).then(|| format!("{high:016x}{low:016x}"));
        let mut labels = vec![
            (label::THREAD_NAME, &*name),
            ("span_name", contexts.string(span_name)),
            (label::SPAN_ID, span.as_deref().unwrap_or_default()),
            (label::TRACE_ID, trace.as_deref().unwrap_or_default()),
        ];
        labels.extend(contexts.labels(context));
        super::check_labels(&labels)?;
        chunk.spend(
            labels
                .iter()
                .map(|it| it.0.len() + it.1.len())
                .sum::<usize>()
                / 8,
        )?;
        self.room.take(ENTRY_BYTES)?;
        let id = tables.add_labels(labels);
        self.labels.insert(key, id);
        Ok(id)
    }
}
