//! Reads strings, dictionaries and attributes from a running interpreter. Any of it may change
//! between two reads, so every size is bounded and every type is checked.

use std::sync::Arc;

use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::python::layout::Object;

const MAX_ENTRIES: u64 = 1 << 16;
const MAX_CHARACTERS: u64 = 256;

/// `tp_flags`
const INLINE_VALUES: u64 = 1 << 2;
const MANAGED_DICT: u64 = 1 << 4;
const UNICODE_SUBCLASS: u64 = 1 << 28;
const DICT_SUBCLASS: u64 = 1 << 29;

/// Where an instance of a class keeps its attributes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Attributes {
    /// In a dictionary at `tp_dictoffset`. Every entry of a dictionary has a hash.
    Dict,
    /// In a dictionary or an array, with a pointer to each before the object.
    TwoPointers,
    /// The same with one pointer, which is odd for an array.
    TaggedPointer,
    /// In an array right after the object's header, until that becomes a dictionary.
    AfterHeader,
    /// The same, after all of its members.
    AfterMembers,
}

/// What the step's layout leaves out.
#[derive(Clone, Copy)]
pub(super) struct Heap {
    /// `PyInterpreterState.modules`
    pub modules: u64,
    /// `PyHeapTypeObject.ht_cached_keys`, as it is with the GIL.
    pub cached_keys: u64,
    pub attributes: Attributes,
}

#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// Zero where all keys are strings.
    pub hash: u64,
    pub key: u64,
    pub value: u64,
}

pub(super) struct Objects<'a, M> {
    pub memory: &'a M,
    pub object: Object,
    pub heap: Heap,
}

impl<M: Memory> Objects<'_, M> {
    pub fn word(&self, address: u64, offset: u64) -> Option<u64> {
        self.memory.read(address.wrapping_add(offset))
    }

    /// `sizeof(PyObject)`: 16, or 32 without the GIL.
    fn header(&self) -> u64 {
        self.object.ob_size.into()
    }

    /// By how much the members of every object lie further down than with the GIL.
    pub fn longer_header(&self) -> u64 {
        self.header().wrapping_sub(16)
    }

    pub fn class(&self, object: u64) -> Option<u64> {
        self.word(object, self.object.ob_type.into())
    }

    /// A member of a type, by its offset with the GIL.
    pub fn of_class(&self, class: u64, offset: u64) -> Option<u64> {
        self.word(class, self.longer_header().wrapping_add(offset))
    }

    pub fn flags(&self, class: u64) -> Option<u64> {
        self.of_class(class, 168)
    }

    fn expect(&self, object: u64, flag: u64) -> Option<()> {
        (self.flags(self.class(object)?)? & flag != 0).then_some(())
    }

    /// The start of a `str`.
    pub fn string(&self, object: u64) -> Option<Arc<str>> {
        self.long_string(object, MAX_CHARACTERS)
    }

    /// Up to `limit` characters of one.
    pub fn long_string(&self, object: u64, limit: u64) -> Option<Arc<str>> {
        const COMPACT: u64 = 8;
        const ASCII: u64 = 16;
        self.expect(object, UNICODE_SUBCLASS)?;
        let state =
            self.word(object, self.object.text_state.into())? >> (self.object.kind_shift & 31);
        let data = match (state & COMPACT, state & ASCII) {
            (0, _) => return None,
            (_, 0) => self.object.compact_data,
            _ => self.object.ascii_data,
        };
        let length = self.word(object, self.header())?.min(limit);
        let mut bytes = vec![0; (length * (state & 7)) as usize];
        let is_read = self
            .memory
            .read_bytes(object.wrapping_add(data.into()), &mut bytes);
        text(&bytes, state as u8 & 7).filter(|_| is_read)
    }

    /// Whether a key is this ASCII string. It takes one read.
    pub fn is(&self, key: u64, name: &str) -> bool {
        let (size, data) = (self.header() as usize, self.object.ascii_data.into());
        let mut bytes = vec![0; data + name.len()];
        self.memory.read_bytes(key, &mut bytes)
            && bytes.get(size..size + 8) == Some(&(name.len() as u64).to_le_bytes())
            && &bytes[data..] == name.as_bytes()
    }

    /// A dictionary's entries in the order of their insertion, with the deleted ones.
    pub fn entries(&self, dict: u64) -> Option<Vec<Entry>> {
        self.expect(dict, DICT_SUBCLASS)?;
        let [keys, values] = self.memory.read(dict.wrapping_add(self.header() + 16))?;
        self.join(keys, values)
    }

    /// `values` is zero unless the keys are shared with other instances.
    fn join(&self, keys: u64, values: u64) -> Option<Vec<Entry>> {
        let head: [u64; 5] = self.memory.read(keys)?;
        let (count, start, words) = if self.heap.attributes == Attributes::Dict {
            let width = if head[1] <= 0xff {
                1
            } else if head[1] <= 0xffff {
                2
            } else {
                4
            };
            (head[4], head[1].checked_mul(width)?.checked_add(40)?, 3)
        } else {
            let [_, log2_index_bytes, kind, ..] = head[1].to_le_bytes();
            (
                head[3],
                32 + 1u64.checked_shl(log2_index_bytes.into())?,
                if kind == 0 { 3 } else { 2 },
            )
        };
        let count = (count <= MAX_ENTRIES).then_some(count as usize)?;
        let table = self.words(keys.wrapping_add(start), count * words)?;
        let entries = table.chunks_exact(words).map(|entry| Entry {
            hash: if words == 3 { entry[0] } else { 0 },
            key: entry[words - 2],
            value: entry[words - 1],
        });
        if values == 0 {
            return Some(entries.collect());
        }
        let has_head = matches!(
            self.heap.attributes,
            Attributes::AfterHeader | Attributes::AfterMembers
        );
        let values = self.words(values.wrapping_add(8 * u64::from(has_head)), count)?;
        Some(
            entries
                .zip(values)
                .map(|(entry, value)| Entry { value, ..entry })
                .collect(),
        )
    }

    pub fn words(&self, address: u64, count: usize) -> Option<Vec<u64>> {
        let mut words = vec![0; count];
        (count == 0
            || self
                .memory
                .read_bytes(address, bytemuck::cast_slice_mut(&mut words)))
        .then_some(words)
    }

    pub fn find(&self, entries: &[Entry], name: &str) -> Option<u64> {
        let entry = entries
            .iter()
            .find(|entry| entry.value != 0 && self.is(entry.key, name));
        entry.map(|entry| entry.value)
    }

    /// A global variable of a module.
    pub fn global(&self, module: u64, name: &str) -> Option<u64> {
        self.find(&self.entries(self.word(module, self.header())?)?, name)
    }

    /// An attribute that an instance has by itself.
    pub fn attribute(&self, instance: u64, name: &str) -> Option<u64> {
        let class = self.class(instance)?;
        let flags = self.flags(class)?;
        let before = |bytes: u64| self.word(instance, bytes.wrapping_neg());
        let inline = |offset: u64| {
            let values = instance.wrapping_add(offset);
            let is_valid =
                flags & INLINE_VALUES != 0 && self.memory.read::<[u8; 4]>(values)?[3] != 0;
            let dict = before(if self.header() == 16 { 24 } else { 8 })?;
            Some(if is_valid { (0, values) } else { (dict, 0) })
        };
        let (dict, values) = match self.heap.attributes {
            style if style == Attributes::Dict || flags & MANAGED_DICT == 0 => {
                (self.word(instance, self.of_class(class, 288)?)?, 0)
            }
            Attributes::TwoPointers => (before(24)?, before(32)?),
            Attributes::TaggedPointer => match before(24)? {
                odd if odd & 1 != 0 => (0, odd.wrapping_add(1)),
                dict => (dict, 0),
            },
            Attributes::AfterHeader => inline(self.header())?,
            _ => inline(self.of_class(class, 32)?)?,
        };
        let entries = match values {
            0 => self.entries(dict),
            _ => self.join(self.of_class(class, self.heap.cached_keys)?, values),
        };
        self.find(&entries?, name)
    }
}

/// A `str` holds whole code points, of one, two or four bytes. Lone surrogates stand for the bytes
/// of a file name that is not UTF-8.
pub(super) fn text(bytes: &[u8], width: u8) -> Option<Arc<str>> {
    matches!(width, 1 | 2 | 4).then_some(())?;
    let characters = bytes.chunks_exact(width.into()).map(|unit| {
        let point = (unit.iter().rev()).fold(0, |point, &byte| point << 8 | u32::from(byte));
        char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)
    });
    Some(characters.collect::<String>().into())
}
