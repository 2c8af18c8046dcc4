//! One chunk of a flight recording. It describes its own classes, so a value is a class and a
//! position, and a field is found by skipping those before it.

use std::cell::Cell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::format::reader::checked_name;
use crate::{Room, Window};

pub(super) const MAGIC: &[u8] = b"FLR\0";
const HEADER_BYTES: usize = 68;
const METADATA: u64 = 0;
const CONSTANTS: u64 = 1;
const MAX_DEPTH: usize = 16;
/// Values that may be visited for each byte. Real files need under ten.
const FUEL: usize = 64;
/// An entry of a list or a map here.
const ENTRY_BYTES: usize = 64;

type Result<T> = std::result::Result<T, String>;

fn cut_short() -> String {
    "it is cut short".into()
}

#[derive(Clone, Copy)]
enum Shape {
    Fixed(usize),
    Integer,
    Text,
    Fields,
}

struct Class {
    name: Rc<str>,
    shape: Shape,
    fields: Vec<(Rc<str>, Form)>,
}

#[derive(Clone, Copy, Default)]
struct Form {
    class: u64,
    /// It is stored as a key into its class's constants.
    is_constant: bool,
    is_array: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Value {
    form: Form,
    at: usize,
}

pub(super) struct Chunk<'a> {
    bytes: &'a [u8],
    classes: FxHashMap<u64, Class>,
    /// Where each is, by its class and its key.
    constants: FxHashMap<(u64, u64), usize>,
    fuel: Cell<usize>,
    pub window: Window,
    first_tick: u64,
    ticks_per_second: u64,
}

impl<'a> Chunk<'a> {
    /// Takes the first chunk off `file`.
    pub fn take(file: &mut &'a [u8], room: &Room) -> Result<Self> {
        let header: &[u8; HEADER_BYTES] = file.first_chunk().ok_or_else(cut_short)?;
        let (words, flags) = header.as_chunks::<8>();
        let word = |index: usize| u64::from_be_bytes(words[index]);
        if !header.starts_with(MAGIC) {
            return Err("something else follows a chunk".into());
        } else if !matches!(header[4..6], [0, 1 | 2]) || flags[3] & 1 == 0 {
            return Err("its version is not that of JDK 8u262 or later".into());
        }
        let size = Some(word(1) as usize).filter(|&size| size > HEADER_BYTES);
        let bytes = size.and_then(|size| file.split_off(..size));
        let bytes = bytes.ok_or("it is cut short, or was still being written")?;
        let mut chunk = Self {
            bytes,
            classes: FxHashMap::default(),
            constants: FxHashMap::default(),
            fuel: (FUEL * bytes.len()).into(),
            window: Window {
                start: word(4),
                end: word(4).saturating_add(word(5)),
            },
            first_tick: word(6),
            ticks_per_second: word(7).max(1),
        };
        chunk.read_classes(word(3) as usize, room)?;
        let mut next = HEADER_BYTES;
        while let Some(event) = chunk.event(&mut next)? {
            if event.form.class == CONSTANTS {
                chunk.read_constants(event.at, room)?;
            }
        }
        Ok(chunk)
    }

    /// Calls `visit` with each event and the name of its class.
    pub fn events(&self, mut visit: impl FnMut(&str, Value) -> Result<()>) -> Result<()> {
        let mut next = HEADER_BYTES;
        while let Some(event) = self.event(&mut next)? {
            if event.form.class > CONSTANTS
                && let Some(class) = self.classes.get(&event.form.class)
            {
                visit(&class.name, event)?;
            }
        }
        Ok(())
    }

    fn event(&self, next: &mut usize) -> Result<Option<Value>> {
        if *next == self.bytes.len() {
            return Ok(None);
        }
        let mut at = *next;
        let (size, class) = (self.varint(&mut at)?, self.varint(&mut at)?);
        *next = next.saturating_add(size as usize);
        if !(at..=self.bytes.len()).contains(next) {
            return Err("an event has a wrong size".into());
        }
        let form = Form {
            class,
            ..Form::default()
        };
        Ok(Some(Value { form, at }))
    }

    pub fn spend(&self, fuel: usize) -> Result<()> {
        let left = self.fuel.get().checked_sub(fuel);
        let left = left.ok_or("its values refer to one another far too often")?;
        self.fuel.set(left);
        Ok(())
    }

    fn slice(&self, at: &mut usize, length: usize) -> Result<&'a [u8]> {
        let found = self.bytes.get(*at..).and_then(|rest| rest.get(..length));
        let found = found.ok_or_else(cut_short)?;
        *at += length;
        Ok(found)
    }

    /// Seven bits a byte, the lowest first, but the ninth byte has eight.
    fn varint(&self, at: &mut usize) -> Result<u64> {
        let mut number = 0;
        for shift in (0..56).step_by(7) {
            let byte = self.slice(at, 1)?[0];
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Ok(number | u64::from(self.slice(at, 1)?[0]) << 56)
    }

    /// A string, or the key of one.
    fn string(&self, at: &mut usize) -> Result<std::result::Result<String, u64>> {
        let encoding = self.slice(at, 1)?[0];
        let length = if encoding < 2 { 0 } else { self.varint(at)? };
        let text = match encoding {
            0 | 1 => String::new(),
            2 => return Ok(Err(length)),
            3 => String::from_utf8_lossy(self.slice(at, length as usize)?).into(),
            4 => {
                let units = (0..length).map(|_| Ok(self.varint(at)? as u16));
                String::from_utf16_lossy(&units.collect::<Result<Vec<_>>>()?)
            }
            5 => encoding_rs::mem::decode_latin1(self.slice(at, length as usize)?).into(),
            _ => return Err(format!("a string has the unknown encoding {encoding}")),
        };
        self.spend(text.len() / 8)?;
        Ok(Ok(text))
    }

    fn read_classes(&mut self, mut start: usize, room: &Room) -> Result<()> {
        let event = self.event(&mut start)?;
        let event = event.filter(|it| it.form.class == METADATA);
        let at = &mut event.ok_or("it has no metadata")?.at;
        // A time, a duration and an id.
        (0..3).try_for_each(|_| self.varint(at).map(drop))?;
        let mut strings = Vec::new();
        for _ in 0..self.varint(at)? {
            let text = self.string(at)?.unwrap_or_default();
            room.take(ENTRY_BYTES + text.len())?;
            strings.push(Rc::from(text));
        }
        self.element(at, &strings, 0, room).map(drop)
    }

    /// The metadata is a tree of elements with attributes. This returns one that is a field.
    fn element(
        &mut self,
        at: &mut usize,
        strings: &[Rc<str>],
        depth: usize,
        room: &Room,
    ) -> Result<Option<(Rc<str>, Form)>> {
        if depth > MAX_DEPTH {
            return Err("its metadata is nested too deep".into());
        }
        let string = |at: &mut usize| -> Result<&Rc<str>> {
            let found = strings.get(self.varint(at)? as usize);
            Ok(found.ok_or("its metadata refers to no string")?)
        };
        let (tag, mut name, mut form) = (string(at)?.clone(), Rc::default(), Form::default());
        for _ in 0..self.varint(at)? {
            let (key, value) = (string(at)?, string(at)?);
            match &**key {
                "name" => name = value.clone(),
                "id" | "class" if value.len() <= 20 => form.class = value.parse().unwrap_or(0),
                "constantPool" => form.is_constant = &**value == "true",
                "dimension" => form.is_array = &**value == "1",
                _ => {}
            }
        }
        let mut fields = Vec::new();
        for _ in 0..self.varint(at)? {
            room.take(ENTRY_BYTES)?;
            fields.extend(self.element(at, strings, depth + 1, room)?);
        }
        if &*tag != "class" {
            return Ok((&*tag == "field").then_some((name, form)));
        }
        let shape = match &*name {
            "boolean" | "byte" => Shape::Fixed(1),
            "float" => Shape::Fixed(4),
            "double" => Shape::Fixed(8),
            "char" | "short" | "int" | "long" => Shape::Integer,
            "java.lang.String" => Shape::Text,
            _ => Shape::Fields,
        };
        let class = Class {
            name,
            shape,
            fields,
        };
        self.classes.insert(form.class, class);
        Ok(None)
    }

    fn read_constants(&mut self, mut at: usize, room: &Room) -> Result<()> {
        let at = &mut at;
        // A time, a duration, the distance to the last such event, and flags.
        (0..3).try_for_each(|_| self.varint(at).map(drop))?;
        self.slice(at, 1)?;
        for _ in 0..self.varint(at)? {
            self.spend(1)?;
            let form = Form {
                class: self.varint(at)?,
                ..Form::default()
            };
            for _ in 0..self.varint(at)? {
                room.take(ENTRY_BYTES)?;
                self.constants.insert((form.class, self.varint(at)?), *at);
                self.skip(form, at, 0)?;
            }
        }
        Ok(())
    }

    fn class(&self, form: Form) -> Result<&Class> {
        let class = self.classes.get(&form.class);
        class.ok_or_else(|| format!("its metadata lacks the class {}", form.class))
    }

    fn skip(&self, form: Form, at: &mut usize, depth: usize) -> Result<()> {
        self.spend(1)?;
        if depth > MAX_DEPTH {
            return Err("a value is nested too deep".into());
        } else if form.is_array {
            let item = Form {
                is_array: false,
                ..form
            };
            return (0..self.varint(at)?).try_for_each(|_| self.skip(item, at, depth + 1));
        } else if form.is_constant {
            return self.varint(at).map(drop);
        }
        let class = self.class(form)?;
        match class.shape {
            Shape::Fixed(length) => self.slice(at, length).map(drop),
            Shape::Integer => self.varint(at).map(drop),
            Shape::Text => self.string(at).map(drop),
            Shape::Fields => {
                (class.fields.iter()).try_for_each(|it| self.skip(it.1, at, depth + 1))
            }
        }
    }

    fn constant(&self, class: u64, key: u64) -> Option<Value> {
        let form = Form {
            class,
            ..Form::default()
        };
        let at = *self.constants.get(&(class, key))?;
        Some(Value { form, at })
    }

    /// `None` for a constant that the chunk lacks, which is how null is written.
    fn resolve(&self, mut value: Value) -> Result<Option<Value>> {
        Ok(match value.form.is_constant {
            true => self.constant(value.form.class, self.varint(&mut value.at)?),
            false => Some(value),
        })
    }

    /// Follows the names of fields. `None` if one is missing or null.
    pub fn get(&self, value: Value, path: &[&str]) -> Result<Option<Value>> {
        let Some((name, rest)) = path.split_first() else {
            return Ok(Some(value));
        };
        let Some(Value { form, mut at }) = self.resolve(value)? else {
            return Ok(None);
        };
        let fields = &self.class(form)?.fields;
        self.spend(fields.len() / 8)?;
        let Some(position) = fields.iter().position(|it| &*it.0 == *name) else {
            return Ok(None);
        };
        (fields[..position].iter()).try_for_each(|it| self.skip(it.1, &mut at, 0))?;
        let form = fields[position].1;
        self.get(Value { form, at }, rest)
    }

    /// An integer, a boolean or a constant's key. It is 0 if it is missing.
    pub fn number(&self, value: Value, name: &str) -> Result<u64> {
        let found = self.get(value, &[name])?;
        found.map_or(Ok(0), |mut it| self.varint(&mut it.at))
    }

    /// It is empty if it is missing.
    pub fn text(&self, value: Value, path: &[&str]) -> Result<String> {
        let found = self.get(value, path)?.map(|it| self.resolve(it));
        let Some(mut value) = found.transpose()?.flatten() else {
            return Ok(String::new());
        };
        let text = match self.string(&mut value.at)? {
            Ok(text) => text,
            Err(key) => match self.constant(value.form.class, key) {
                Some(mut it) => self.string(&mut it.at)?.unwrap_or_default(),
                None => String::new(),
            },
        };
        checked_name(&text)?;
        Ok(text)
    }

    /// Calls `visit` with each item of an array.
    pub fn items(&self, array: Value, mut visit: impl FnMut(Value) -> Result<()>) -> Result<()> {
        let Value { mut form, mut at } = array;
        form.is_array = false;
        for _ in 0..self.varint(&mut at)? {
            visit(Value { form, at })?;
            self.skip(form, &mut at, 0)?;
        }
        Ok(())
    }

    pub fn nanos(&self, ticks: u64) -> u64 {
        let nanos = u128::from(ticks) * 1_000_000_000 / u128::from(self.ticks_per_second);
        u64::try_from(nanos).unwrap_or(u64::MAX)
    }

    /// The Unix time of a tick, within the chunk's window.
    pub fn time(&self, tick: u64) -> u64 {
        let since = self.nanos(tick.saturating_sub(self.first_tick));
        self.window.start + since.min(self.window.duration().saturating_sub(1))
    }
}
