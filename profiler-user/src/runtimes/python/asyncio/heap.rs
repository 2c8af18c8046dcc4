//! The objects that tasks are made of, and which of them lies at an address.

use std::cell::RefCell;
use std::rc::Rc;

use profiler_unwind::memory::Memory;
use rustc_hash::FxHashMap;

use super::layout::TaskFields;
use crate::binary::source::{InMemory, Source};
use crate::runtimes::python::objects::Objects;

const MAX_NAME_BYTES: u64 = 200;
const MAX_BASES: usize = 16;
const REMEMBERED_CLASSES: usize = 1024;
const HEAP_TYPE: u64 = 1 << 9;
const PENDING: u32 = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Task,
    Future,
    /// What `await` on a future drives.
    FutureIterator,
    Coroutine,
    /// An asynchronous one too.
    Generator,
    /// It drives the coroutine or generator that is its first member.
    Driver,
    Builtin,
    Function,
    Method,
    Partial,
    Code,
    Other,
}

/// By `tp_name`. A class in Python can take any name, but those with no dot are static types.
const KINDS: &[(&str, Kind)] = &[
    ("_asyncio.Future", Kind::Future),
    ("_asyncio.FutureIter", Kind::FutureIterator),
    ("_asyncio.Task", Kind::Task),
    ("anext_awaitable", Kind::Driver),
    ("async_generator", Kind::Generator),
    ("async_generator_asend", Kind::Driver),
    ("async_generator_athrow", Kind::Driver),
    ("builtin_function_or_method", Kind::Builtin),
    ("code", Kind::Code),
    ("coroutine", Kind::Coroutine),
    ("coroutine_wrapper", Kind::Driver),
    ("function", Kind::Function),
    ("functools.partial", Kind::Partial),
    ("generator", Kind::Generator),
    ("method", Kind::Method),
];

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Class {
    pub kind: Kind,
    pub name: Rc<str>,
}

/// By the address of a type.
pub(super) type Classes = RefCell<FxHashMap<u64, Class>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Task {
    pub coroutine: u64,
    /// The future that it waits for, or zero.
    pub waits_for: u64,
}

pub(super) struct Heap<'a, M> {
    pub objects: Objects<'a, M>,
    pub classes: &'a Classes,
    pub task: TaskFields,
}

impl<M: Memory> Heap<'_, M> {
    /// The address of a member, by its offset with the GIL.
    pub fn at(&self, object: u64, offset: u64) -> u64 {
        (object.wrapping_add(self.objects.longer_header())).wrapping_add(offset)
    }

    pub fn member(&self, object: u64, offset: u64) -> Option<u64> {
        self.objects.memory.read(self.at(object, offset))
    }

    pub fn class(&self, object: u64) -> Option<Class> {
        self.class_at(self.objects.class(object)?)
    }

    pub fn kind(&self, object: u64) -> Option<Kind> {
        Some(self.class(object)?.kind)
    }

    pub fn class_at(&self, class: u64) -> Option<Class> {
        let mut classes = self.classes.borrow_mut();
        if let Some(known) = classes.get(&class) {
            return Some(known.clone());
        }
        let name = |class| {
            let text = InMemory::at(self.objects.memory, 0);
            String::from_utf8(text.c_string(self.member(class, 24)?, MAX_NAME_BYTES)?).ok()
        };
        let kind = |class| {
            let name = name(class)?;
            let (_, kind) = KINDS.iter().find(|row| row.0 == name)?;
            (name.contains('.') || self.objects.flags(class)? & HEAP_TYPE == 0).then_some(*kind)
        };
        let bases = std::iter::successors(Some(class), |&class| self.member(class, 256));
        let found = Class {
            name: name(class)?.into(),
            kind: bases.take(MAX_BASES).find_map(kind).unwrap_or(Kind::Other),
        };
        if classes.len() >= REMEMBERED_CLASSES {
            classes.clear();
        }
        classes.insert(class, found.clone());
        Some(found)
    }

    /// For a future or a task.
    pub fn is_pending(&self, future: u64) -> bool {
        self.objects.memory.read(self.at(future, self.task.state)) == Some(PENDING)
    }

    /// `None` unless it is a task that has not ended.
    pub fn task(&self, object: u64) -> Option<Task> {
        (self.kind(object)? == Kind::Task && self.is_pending(object)).then_some(())?;
        let place = self.at(object, self.task.coroutine).wrapping_sub(8);
        let [waits_for, coroutine] = self.objects.memory.read(place)?;
        (coroutine != 0).then_some(Task {
            coroutine,
            waits_for,
        })
    }
}
