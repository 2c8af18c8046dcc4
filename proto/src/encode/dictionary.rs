//! Builds the one dictionary of a request, with only the entries that its samples use.

use profiler_model::{Ending, FunctionId, Link, LocationId, ModuleId, StackId, Tables};
use rustc_hash::FxHashMap;

use crate::common::{AnyValue, any_value};
use crate::{MAX_FRAMES, MAX_STRING_BYTES, keys, wire};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Value<'a> {
    Text(&'a str),
    Integer(i64),
    True,
}

impl<'a> Value<'a> {
    pub fn of_label(name: &str, value: &'a str) -> Self {
        keys::integer_label(name, value).map_or(Self::Text(value), Self::Integer)
    }
}

impl From<Value<'_>> for AnyValue {
    fn from(value: Value<'_>) -> Self {
        let value = match value {
            Value::Text(text) => any_value::Value::StringValue(clipped(text).to_owned()),
            Value::Integer(number) => any_value::Value::IntValue(number),
            Value::True => any_value::Value::BoolValue(true),
        };
        Self { value: Some(value) }
    }
}

/// One enormous name must not get a whole request refused.
fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_STRING_BYTES)]
}

fn push<T>(table: &mut Vec<T>, item: T) -> i32 {
    table.push(item);
    i32::try_from(table.len() - 1).expect("a table holds fewer than 2^31 items")
}

pub(super) struct Dictionary<'a> {
    tables: &'a Tables,
    pub out: wire::ProfilesDictionary,
    strings: FxHashMap<String, i32>,
    attributes: FxHashMap<(i32, Value<'a>), i32>,
    mappings: FxHashMap<ModuleId, i32>,
    functions: FxHashMap<FunctionId, i32>,
    locations: FxHashMap<LocationId, i32>,
    stacks: FxHashMap<StackId, (i32, Ending)>,
    paths: FxHashMap<&'a [LocationId], i32>,
    links: FxHashMap<Link, i32>,
}

impl<'a> Dictionary<'a> {
    pub fn new(tables: &'a Tables) -> Self {
        Self {
            tables,
            out: wire::ProfilesDictionary {
                mapping_table: vec![Default::default()],
                location_table: vec![Default::default()],
                function_table: vec![Default::default()],
                link_table: vec![Default::default()],
                string_table: vec![Default::default()],
                attribute_table: vec![Default::default()],
                stack_table: vec![Default::default()],
            },
            strings: FxHashMap::from_iter([(String::new(), 0)]),
            attributes: FxHashMap::default(),
            mappings: FxHashMap::default(),
            functions: FxHashMap::default(),
            locations: FxHashMap::default(),
            stacks: FxHashMap::default(),
            paths: FxHashMap::from_iter([(&[][..], 0)]),
            links: FxHashMap::from_iter([(Link::default(), 0)]),
        }
    }

    pub fn string(&mut self, text: &str) -> i32 {
        let text = clipped(text);
        if let Some(&known) = self.strings.get(text) {
            return known;
        }
        let index = push(&mut self.out.string_table, text.to_owned());
        self.strings.insert(text.to_owned(), index);
        index
    }

    pub fn attribute(&mut self, key: &str, value: Value<'a>) -> i32 {
        let entry = (self.string(key), value);
        if let Some(&known) = self.attributes.get(&entry) {
            return known;
        }
        let index = self.push_attribute(key, value.into());
        self.attributes.insert(entry, index);
        index
    }

    pub fn push_attribute(&mut self, key: &str, value: AnyValue) -> i32 {
        let attribute = wire::KeyValueAndUnit {
            key_strindex: self.string(key),
            value: Some(value),
            unit_strindex: 0,
        };
        push(&mut self.out.attribute_table, attribute)
    }

    pub fn link(&mut self, link: Link) -> i32 {
        *self.links.entry(link).or_insert_with(|| {
            let link = wire::Link {
                trace_id: link.trace_id.into(),
                span_id: link.span_id.into(),
            };
            push(&mut self.out.link_table, link)
        })
    }

    /// The stack's index and its ending, which the wire puts on samples.
    pub fn stack(&mut self, id: StackId) -> (i32, Ending) {
        if let Some(&known) = self.stacks.get(&id) {
            return known;
        }
        let tables = self.tables;
        let stack = &tables[id];
        let mut frames = 0;
        let cut = stack.locations.iter().position(|&id| {
            frames += tables[id].lines.len().max(1);
            frames > MAX_FRAMES
        });
        let (path, ending) = match cut {
            Some(cut) => (&stack.locations[..cut], Ending::Truncated),
            None => (&stack.locations[..], stack.ending),
        };
        let index = self.paths.get(path).copied().unwrap_or_else(|| {
            let location_indices = path.iter().map(|&id| self.location(id)).collect();
            push(&mut self.out.stack_table, wire::Stack { location_indices })
        });
        self.paths.insert(path, index);
        self.stacks.insert(id, (index, ending));
        (index, ending)
    }

    fn location(&mut self, id: LocationId) -> i32 {
        if let Some(&known) = self.locations.get(&id) {
            return known;
        }
        let tables = self.tables;
        let (location, frame_type) = (&tables[id], Value::Text(tables.frame_type(id)));
        let mut attribute_indices = vec![self.attribute(keys::FRAME_TYPE, frame_type)];
        if location.runtime_internal {
            attribute_indices.push(self.attribute(keys::RUNTIME_INTERNAL, Value::True));
        }
        let lines = location
            .lines
            .iter()
            .map(|line| wire::Line {
                function_index: self.function(line.function),
                line: line.line.into(),
                column: 0,
            })
            .collect();
        let mapping_index = location
            .module
            .map_or(0, |module| self.mapping(module, location.address));
        let location = wire::Location {
            mapping_index,
            address: location.address,
            lines,
            attribute_indices,
        };
        let index = push(&mut self.out.location_table, location);
        self.locations.insert(id, index);
        index
    }

    fn function(&mut self, id: FunctionId) -> i32 {
        if let Some(&known) = self.functions.get(&id) {
            return known;
        }
        let tables = self.tables;
        let function = wire::Function {
            name_strindex: self.string(&tables[tables[id].name]),
            system_name_strindex: 0,
            filename_strindex: self.string(&tables[tables[id].file]),
            start_line: tables[id].start_line.into(),
        };
        let index = push(&mut self.out.function_table, function);
        self.functions.insert(id, index);
        index
    }

    /// Addresses are file offsets, so every mapping starts at 0, and grows to hold `address`.
    fn mapping(&mut self, id: ModuleId, address: u64) -> i32 {
        let tables = self.tables;
        let index = self.mappings.get(&id).copied().unwrap_or_else(|| {
            let mut mapping = wire::Mapping {
                filename_strindex: self.string(&tables[tables[id].path]),
                ..Default::default()
            };
            let build_id = &tables[tables[id].build_id];
            if !build_id.is_empty() {
                mapping
                    .attribute_indices
                    .push(self.attribute(keys::BUILD_ID, Value::Text(build_id)));
            }
            push(&mut self.out.mapping_table, mapping)
        });
        self.mappings.insert(id, index);
        let limit = &mut self.out.mapping_table[index as usize].memory_limit;
        *limit = address.saturating_add(1).max(*limit);
        index
    }
}
