//! The interned tables of a profile: each distinct string, frame, stack and label set is stored once.

mod hashes;

use std::collections::BTreeMap;
use std::hash::Hash;
use std::ops::Index;

use rustc_hash::FxHashMap;

use crate::{Kind, Language, label};

type Set<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;

macro_rules! ids {
    ($($(#[$doc:meta])* $id:ident in $table:ident: $item:ty;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $id(u32);

        impl $id {
            /// The position in its table. Ids are dense and start at 0.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl Index<$id> for Tables {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$table[id.index()]
            }
        }
    )*};
}

ids! {
    /// A string in [`Tables`].
    StrId in strings: str;
    /// A [`Module`] in [`Tables`].
    ModuleId in modules: Module;
    /// A [`Function`] in [`Tables`].
    FunctionId in functions: Function;
    /// A [`Location`] in [`Tables`].
    LocationId in locations: Location;
    /// A [`Stack`] in [`Tables`].
    StackId in stacks: Stack;
    /// A set of labels in [`Tables`], sorted by name.
    LabelsId in labels: [(StrId, StrId)];
}

impl StrId {
    /// The empty string, in every profile.
    pub const EMPTY: Self = Self(0);
}

impl LabelsId {
    /// No labels, in every profile.
    pub const EMPTY: Self = Self(0);
}

/// An executable file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: StrId,
    /// The GNU build id in hexadecimal, or empty.
    pub build_id: StrId,
}

/// A function of the source program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: StrId,
    /// Empty if unknown.
    pub file: StrId,
    /// 0 if unknown.
    pub start_line: u32,
}

/// A place in a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    pub function: FunctionId,
    /// 0 if unknown.
    pub line: u32,
}

/// One physical frame.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    pub module: Option<ModuleId>,
    /// The offset in the module's file; without a module, the address.
    pub address: u64,
    /// Innermost first: all but the last were inlined. Empty if the frame has no name.
    pub lines: Vec<Line>,
    pub language: Language,
    /// Part of an interpreter's own dispatch, which is hidden by default.
    pub runtime_internal: bool,
}

impl Location {
    /// A frame that is known by its function and line alone.
    pub fn named(function: FunctionId, line: u32, language: Language) -> Self {
        Self {
            lines: vec![Line { function, line }],
            language,
            ..Self::default()
        }
    }
}

/// How the walk of a stack ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ending {
    /// It reached the root.
    Complete,
    /// It reached the depth limit; the leaf end is kept.
    Truncated,
    /// It stopped early, for this reason.
    Incomplete(StrId),
}

/// A call stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stack {
    /// Leaf first.
    pub locations: Vec<LocationId>,
    pub ending: Ending,
}

/// The tables. Adding an item twice gives the same id, and `tables[id]` reads it back.
#[derive(Clone, Debug)]
pub struct Tables {
    strings: Set<Box<str>>,
    modules: Set<Module>,
    functions: Set<Function>,
    locations: Set<Location>,
    stacks: Set<Stack>,
    labels: Set<Box<[(StrId, StrId)]>>,
    /// Of the locations whose frame type is no [`Language`].
    frame_types: FxHashMap<LocationId, StrId>,
    /// Those of the profile, whose own fields are public and fixed.
    pub(crate) kind: Option<Kind>,
    pub(crate) is_whole_run: bool,
    heap_bytes: usize,
}

impl Default for Tables {
    fn default() -> Self {
        Self {
            strings: Set::from_iter([Box::default()]),
            modules: Set::default(),
            functions: Set::default(),
            locations: Set::default(),
            stacks: Set::default(),
            labels: Set::from_iter([Box::default()]),
            frame_types: FxHashMap::default(),
            kind: None,
            is_whole_run: false,
            heap_bytes: 0,
        }
    }
}

/// What a set takes for an item, besides the item.
const SLOT_BYTES: usize = 24;

/// Adds `item`, which owns `owned` bytes of heap, and charges `total` for it if it is new.
fn intern<T: Hash + Eq>(set: &mut Set<T>, item: T, owned: usize, total: &mut usize) -> u32 {
    let (index, new) = set.insert_full(item);
    if new {
        *total += size_of::<T>() + SLOT_BYTES + owned;
    }
    u32::try_from(index).expect("a table holds fewer than 2^32 items")
}

/// The viewer has kinds of its own, which no frame may pass for.
fn is_plain_type(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    (1..=32).contains(&text.len())
        && text.bytes().all(is_plain)
        && !["process", "marker", "root"].contains(&text)
}

impl Tables {
    /// Makes room for so many more strings, functions, locations and stacks.
    pub fn reserve(&mut self, [strings, functions, locations, stacks]: [usize; 4]) {
        self.strings.reserve(strings);
        self.functions.reserve(functions);
        self.locations.reserve(locations);
        self.stacks.reserve(stacks);
    }

    /// What [`Self::reserve`] adds to the [`Self::footprint`], once the room is filled.
    pub fn reserved_bytes(counts: [usize; 4]) -> usize {
        let sizes = [
            size_of::<Box<str>>(),
            size_of::<Function>(),
            size_of::<Location>(),
            size_of::<Stack>(),
        ];
        let bytes = counts
            .into_iter()
            .zip(sizes)
            .map(|(count, size)| count * (size + SLOT_BYTES));
        Self::footprint_of(bytes.sum())
    }

    pub fn add_string(&mut self, text: &str) -> StrId {
        StrId(match self.strings.get_index_of(text) {
            Some(index) => index as u32,
            None => intern(
                &mut self.strings,
                text.into(),
                text.len(),
                &mut self.heap_bytes,
            ),
        })
    }

    /// `build_id` is in hexadecimal, or empty.
    pub fn add_module(&mut self, path: &str, build_id: &str) -> ModuleId {
        let module = Module {
            path: self.add_string(path),
            build_id: self.add_string(build_id),
        };
        ModuleId(intern(&mut self.modules, module, 0, &mut self.heap_bytes))
    }

    /// An unknown `file` is empty, and an unknown `start_line` is 0.
    pub fn add_function(&mut self, name: &str, file: &str, start_line: u32) -> FunctionId {
        let function = Function {
            name: self.add_string(name),
            file: self.add_string(file),
            start_line,
        };
        FunctionId(intern(
            &mut self.functions,
            function,
            0,
            &mut self.heap_bytes,
        ))
    }

    pub fn add_location(&mut self, location: Location) -> LocationId {
        let owned = size_of_val(location.lines.as_slice());
        LocationId(intern(
            &mut self.locations,
            location,
            owned,
            &mut self.heap_bytes,
        ))
    }

    /// Like [`Self::add_location`], with the language that `frame_type` names. One that is not known
    /// is kept as text, if it is a plain word.
    pub fn add_typed_location(&mut self, location: Location, frame_type: &str) -> LocationId {
        let language = Language::from_frame_type(frame_type);
        let id = self.add_location(Location {
            language,
            ..location
        });
        if language.frame_type() != frame_type
            && is_plain_type(frame_type)
            && !self.frame_types.contains_key(&id)
        {
            let text = self.add_string(frame_type);
            self.frame_types.insert(id, text);
            self.heap_bytes += 2 * size_of::<(LocationId, StrId)>();
        }
        id
    }

    /// The location's language, as `profile.frame.type` spells it.
    pub fn frame_type(&self, id: LocationId) -> &str {
        match self.foreign_type(id) {
            Some(text) => &self[text],
            None => self[id].language.frame_type(),
        }
    }

    pub(crate) fn foreign_type(&self, id: LocationId) -> Option<StrId> {
        self.frame_types.get(&id).copied()
    }

    /// `locations` are leaf first.
    pub fn add_stack(&mut self, locations: Vec<LocationId>, ending: Ending) -> StackId {
        let owned = size_of_val(locations.as_slice());
        StackId(intern(
            &mut self.stacks,
            Stack { locations, ending },
            owned,
            &mut self.heap_bytes,
        ))
    }

    /// Names are [normalized](label::normalize), the last of two equal names wins, and a label
    /// with an empty name or value is no label.
    pub fn add_labels<K: AsRef<str>, V: AsRef<str>>(
        &mut self,
        labels: impl IntoIterator<Item = (K, V)>,
    ) -> LabelsId {
        let sorted: BTreeMap<String, V> = labels
            .into_iter()
            .map(|(name, value)| (label::normalize(name.as_ref()).into_owned(), value))
            .collect();
        let set: Box<[_]> = sorted
            .iter()
            .filter(|(name, value)| !name.is_empty() && !value.as_ref().is_empty())
            .map(|(name, value)| (self.add_string(name), self.add_string(value.as_ref())))
            .collect();
        let owned = size_of_val(&*set);
        LabelsId(intern(&mut self.labels, set, owned, &mut self.heap_bytes))
    }

    /// The names and values of a label set, sorted by name.
    pub fn labels(&self, id: LabelsId) -> impl Iterator<Item = (&str, &str)> {
        self[id]
            .iter()
            .map(|&(name, value)| (&self[name], &self[value]))
    }

    /// The value of one label of a set.
    pub fn label(&self, id: LabelsId, name: &str) -> Option<&str> {
        self.labels(id)
            .find(|label| label.0 == name)
            .map(|label| label.1)
    }

    /// An estimate of the memory that the tables take, for enforcing limits.
    pub fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }

    /// What the tables cost a process, with the allocator's overhead and the sets' spare slots.
    pub fn footprint(&self) -> usize {
        Self::footprint_of(self.heap_bytes)
    }

    /// The [`Self::footprint`] of tables with these [`Self::heap_bytes`].
    pub fn footprint_of(heap_bytes: usize) -> usize {
        heap_bytes.saturating_add(heap_bytes / 2)
    }

    pub fn stack_count(&self) -> usize {
        self.stacks.len()
    }

    pub(crate) fn location_count(&self) -> usize {
        self.locations.len()
    }
}
