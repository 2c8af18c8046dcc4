//! The fields of a struct, from its type descriptor: `Type`, `StructType` and `PtrType` in Go's
//! `internal/abi`.

use super::data::Data;
use crate::binary::source::Source;

/// Offsets in a descriptor, which starts with the type's size.
const KIND: u64 = 23;
const POINTEE: u64 = 48;
const FIELDS: u64 = 56;
const FIELD_COUNT: u64 = 64;
/// A field is a pointer to its name, a pointer to its type, and its offset.
const FIELD_BYTES: u64 = 24;
const KIND_MASK: u8 = 31;
const POINTER: u8 = 22;
const STRUCT: u8 = 25;
const MAX_FIELDS: u64 = 256;
const MAX_STRUCT_BYTES: u64 = 64 << 10;
/// A longer name's length takes a second byte.
const MAX_NAME_BYTES: u64 = 127;

struct Field {
    name: String,
    offset: u64,
    size: u64,
    descriptor: u64,
}

/// Every field lies within `size`, which is at most 64 KiB.
pub(crate) struct Struct<'a, S> {
    data: &'a Data<'a, S>,
    /// Go 1.18 keeps a flag in the lowest bit of each offset.
    shift: u32,
    pub size: u64,
    fields: Vec<Field>,
}

impl<'a, S: Source> Struct<'a, S> {
    /// `None` unless this is the descriptor of `runtime.g`. Compiled code and cgo rely on where
    /// its stack guard lies.
    pub(super) fn of_g(data: &'a Data<'a, S>, descriptor: u64) -> Option<Self> {
        let mut readings = (0..2).filter_map(|shift| Self::at(data, descriptor, shift));
        readings.find(|g| g.offset("stackguard0") == Some(16) && g.offset("goid").is_some())
    }

    fn at(data: &'a Data<'a, S>, descriptor: u64, shift: u32) -> Option<Self> {
        (kind(data, descriptor)? == STRUCT).then_some(())?;
        let size = (data.read(descriptor)).filter(|&size| size <= MAX_STRUCT_BYTES)?;
        let first = data.pointer(descriptor.checked_add(FIELDS)?)?;
        let count: u64 = data.read(descriptor.checked_add(FIELD_COUNT)?)?;
        (count <= MAX_FIELDS).then_some(())?;
        let field = |index: u64| {
            let word = |offset| first.checked_add(index * FIELD_BYTES + offset);
            // A byte of flags, then the length.
            let name = data.pointer(word(0)?)?;
            let [_, length] = data.read::<[u8; 2]>(name)?;
            let descriptor = data.pointer(word(8)?)?;
            let field = Field {
                name: data.text(name.checked_add(2)?, length.into(), MAX_NAME_BYTES)?,
                offset: data.read::<u64>(word(16)?)? >> shift,
                size: data.read(descriptor)?,
                descriptor,
            };
            (field.offset.checked_add(field.size)? <= size).then_some(field)
        };
        Some(Self {
            data,
            shift,
            size,
            fields: (0..count).map(field).collect::<Option<_>>()?,
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| &*field.name)
    }

    /// Of a field such as `goid`, or of one in a nested struct, such as `sched.sp`.
    pub fn offset(&self, path: &str) -> Option<u64> {
        Some(self.place(path)?.0)
    }

    pub fn size_of(&self, path: &str) -> Option<u64> {
        Some(self.place(path)?.1)
    }

    /// The struct that a field is, or points to.
    pub fn inner(&self, name: &str) -> Option<Self> {
        let mut descriptor = self.field(name)?.descriptor;
        if kind(self.data, descriptor)? == POINTER {
            descriptor = self.data.pointer(descriptor.checked_add(POINTEE)?)?;
        }
        Self::at(self.data, descriptor, self.shift)
    }

    fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    fn place(&self, path: &str) -> Option<(u64, u64)> {
        let Some((name, rest)) = path.split_once('.') else {
            return self.field(path).map(|field| (field.offset, field.size));
        };
        let field = self.field(name)?;
        let (offset, size) = Self::at(self.data, field.descriptor, self.shift)?.place(rest)?;
        Some((field.offset + offset, size))
    }
}

fn kind<S: Source>(data: &Data<S>, descriptor: u64) -> Option<u8> {
    Some(data.read::<u8>(descriptor.checked_add(KIND)?)? & KIND_MASK)
}
