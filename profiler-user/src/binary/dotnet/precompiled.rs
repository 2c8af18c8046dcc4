//! ReadyToRun: which method each piece of an image's machine code belongs to.
//!
//! The image lists functions, which are methods' bodies and their handlers. Two sections give the
//! function at which each method starts, one for plain methods and one for instances of generics.

use std::ops::{Range, RangeInclusive};

use super::image::Directory;
use super::native_format::Section;
use super::{Bounds, Encoding, Image, Metadata, STUB, compressed};
use crate::binary::source::Source;

const METHODS: u32 = 103;
const DEBUG_INFO: u32 = 105;
const INSTANCES: u32 = 109;
/// With this section, a method's rare paths lie apart from it.
const COLD_CODE: u32 = 120;

/// The formats of .NET 5 to 9, and of 10.
const WITH_NIBBLES: RangeInclusive<u16> = 4..=15;
const WITH_PACKED_BOUNDS: u16 = 16;

const MAX_TYPE_DEPTH: u32 = 64;
const MAX_SIGNATURE_BYTES: usize = 4096;

struct Method {
    code: Range<u32>,
    function: u32,
    /// In the image's own table of methods, or 0.
    row: u32,
}

pub(crate) struct Precompiled {
    image: Image,
    metadata: Metadata,
    /// In the order of their addresses.
    methods: Vec<Method>,
    thunks: Range<u32>,
    debug_info: Option<(Directory, Encoding)>,
    debug_bytes: std::cell::OnceCell<Vec<u8>>,
}

/// Where an address is.
pub(crate) struct Found {
    pub name: String,
    /// Zero in a stub.
    pub row: u32,
    function: u32,
    offset: u32,
}

impl Precompiled {
    pub fn read(source: &dyn Source, image: &Image) -> Option<Self> {
        let (version, sections) = image.ready_to_run(source)?;
        let place = |kind| sections.iter().find(|it| it.0 == kind).map(|it| it.1);
        let bytes = |kind| place(kind).and_then(|it| image.bytes(source, it));
        let (plain, instances) = (bytes(METHODS)?, bytes(INSTANCES).unwrap_or_default());
        let (plain, instances) = (Section(&plain), Section(&instances));

        let mut starts = Vec::from_iter((0..plain.length()).filter_map(|index| {
            Some(first_function(plain, plain.element(index)?).map(|function| (function, index + 1)))
        }));
        match instances.values() {
            Some(values) => starts.extend(values.into_iter().map(|at| instance(instances, at))),
            None => starts.extend((!instances.0.is_empty()).then_some(None)),
        }
        // Only then is each function that starts no method a handler of the one before it.
        let is_whole = !starts.contains(&None) && place(COLD_CODE).is_none();
        let mut starts = Vec::from_iter(starts.into_iter().flatten());
        starts.sort_unstable();
        // Equal code may be shared, and is then no one method's.
        starts.dedup_by(|next, kept| {
            let is_shared = next.0 == kept.0;
            kept.1 *= u32::from(!is_shared || next.1 == kept.1);
            is_shared
        });

        let functions = image.functions(source)?;
        let ends = (starts.iter().skip(1).map(|next| next.0)).chain([functions.len() as u32]);
        let methods = starts
            .iter()
            .zip(ends)
            .filter_map(|(&(function, row), end)| {
                let last = if is_whole {
                    end.checked_sub(1)?
                } else {
                    function
                };
                let code =
                    functions.get(function as usize)?.start..functions.get(last as usize)?.end;
                Some(Method {
                    code,
                    function,
                    row,
                })
            });
        let encoding = match version {
            WITH_PACKED_BOUNDS => Some(Encoding::Packed),
            _ => WITH_NIBBLES.contains(&version).then_some(Encoding::Nibbles),
        };
        Some(Self {
            image: image.clone(),
            metadata: image.metadata(source)?,
            methods: methods.collect(),
            thunks: image.thunks(source).unwrap_or_default(),
            debug_info: place(DEBUG_INFO).zip(encoding),
            debug_bytes: Default::default(),
        })
    }

    pub fn find(&self, source: &dyn Source, address: u32) -> Option<Found> {
        if self.thunks.contains(&address) {
            let (row, function, offset) = Default::default();
            return Some(Found {
                name: STUB.into(),
                row,
                function,
                offset,
            });
        }
        let before = self.methods.partition_point(|it| it.code.start <= address);
        let method = (self.methods[..before].last()).filter(|it| it.code.contains(&address))?;
        Some(Found {
            name: self.metadata.method_name(source, method.row)?,
            row: method.row,
            function: method.function,
            offset: address - method.code.start,
        })
    }

    pub fn il_offset(&self, source: &dyn Source, found: &Found) -> Option<u32> {
        let (place, encoding) = self.debug_info?;
        let read = || self.image.bytes(source, place).unwrap_or_default();
        let section = Section(self.debug_bytes.get_or_init(read));
        let element = section.element(found.function)?;
        let mut start = element;
        // Equal information is stored once.
        match section.unsigned(&mut start)? {
            0 => {}
            back => start = element.checked_sub(back as usize)?,
        }
        Bounds::read(&section.0, start as u64, encoding)?.il_offset(found.offset)
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.methods) + self.debug_bytes.get().map_or(0, Vec::len)
    }
}

/// The lowest bits say whether imports have to be bound first, and where those are listed.
fn first_function(section: Section, mut at: usize) -> Option<u32> {
    let entry = section.unsigned(&mut at)?;
    Some(entry >> (1 + (entry & 1)))
}

/// An instance's first function and its method's row. Its signature comes first.
fn instance(section: Section, at: usize) -> Option<(u32, u32)> {
    const HAS_ARGUMENTS: u32 = 0x04;
    const BY_SLOT_OR_REFERENCE: u32 = 0x18;
    const HAS_CONSTRAINT: u32 = 0x20;
    const HAS_OWNER: u32 = 0x40;
    const HAS_MODULE: u32 = 0x80;

    let rest = section.0.get(at..)?;
    let whole = &rest[..rest.len().min(MAX_SIGNATURE_BYTES)];
    let bytes = &mut &whole[..];
    let flags = compressed(bytes)?;
    let mut is_own = flags & (BY_SLOT_OR_REFERENCE | HAS_MODULE) == 0;
    if flags & HAS_MODULE != 0 {
        compressed(bytes)?;
    }
    if flags & HAS_OWNER != 0 {
        is_own &= !matches!(bytes, [IN_MODULE, ..] | [GENERIC, IN_MODULE, ..]);
        skip_type(bytes, 0)?;
    }
    let row = compressed(bytes)?;
    let arguments = if flags & HAS_ARGUMENTS != 0 {
        compressed(bytes)?
    } else {
        0
    };
    for _ in 0..arguments + u32::from(flags & HAS_CONSTRAINT != 0) {
        skip_type(bytes, 0)?;
    }
    let function = first_function(section, at + whole.len() - bytes.len())?;
    Some((function, if is_own { row } else { 0 }))
}

const GENERIC: u8 = 0x15;
const IN_MODULE: u8 = 0x3f;

/// ECMA-335, II.23.2.12, with the runtime's own kinds from 0x3b on.
fn skip_type(bytes: &mut &[u8], depth: u32) -> Option<()> {
    (depth < MAX_TYPE_DEPTH).then_some(())?;
    let types = |bytes: &mut &[u8], count| (0..count).try_for_each(|_| skip_type(bytes, depth + 1));
    let numbers =
        |bytes: &mut &[u8], count| (0..count).try_for_each(|_| compressed(bytes).map(drop));
    match *bytes.split_off_first()? {
        // Primitives, and the stand-in for any class.
        0x01..=0x0e | 0x16 | 0x18 | 0x19 | 0x1c | 0x3e => Some(()),
        // Pointers, references and vectors.
        0x0f | 0x10 | 0x1d | 0x3d | 0x45 => types(bytes, 1),
        // Named types and generic parameters.
        0x11..=0x13 | 0x1e | 0x3b => numbers(bytes, 1),
        // With a modifier.
        0x1f | 0x20 | IN_MODULE => numbers(bytes, 1).and_then(|()| types(bytes, 1)),
        // An array: its rank, sizes and lower bounds.
        0x14 => {
            types(bytes, 1)?;
            numbers(bytes, 1)?;
            (0..2).try_for_each(|_| compressed(bytes).and_then(|count| numbers(bytes, count)))
        }
        GENERIC => {
            types(bytes, 1)?;
            compressed(bytes).and_then(|count| types(bytes, count))
        }
        // A function pointer: its convention, result and parameters.
        0x1b => {
            numbers(bytes, 1)?;
            compressed(bytes).and_then(|count| types(bytes, count + 1))
        }
        _ => None,
    }
}
