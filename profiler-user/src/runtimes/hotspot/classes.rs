//! The offsets of the fields of Java's own classes, which the VM lays out as it loads them.

use profiler_unwind::memory::Memory;

use super::stream::Stream;
use super::tables::CLASSES;
use super::vm::Vm;

/// More than the VM knows by name.
const MAX_CLASSES: u64 = 256;
const MAX_FIELD_BYTES: u64 = 64 << 10;
/// In older releases a field is six numbers of 16 bits, and the offset has a tag of two bits.
const SLOTS: usize = 6;
const TAG_BITS: u32 = 2;
/// In newer ones, these of a field's flags each stand for another number.
const OPTIONAL: u32 = 0b10101;

/// The index of each field's name, and its offset.
type Fields = Vec<(u16, u32)>;

/// The counts of declared and injected fields come first. Then each has its name, signature, offset,
/// access flags and other flags.
pub(super) fn streamed_fields(mut stream: Stream) -> Option<Fields> {
    let (declared, _injected) = (stream.unsigned()?, stream.unsigned()?);
    let field = |_| {
        let [name, _, offset, _, flags] = [(); 5].map(|()| stream.unsigned());
        (0..(flags? & OPTIONAL).count_ones()).try_for_each(|_| stream.unsigned().map(drop))?;
        Some((name? as u16, offset?))
    };
    (0..declared).map(field).collect()
}

impl<M: Memory> Vm<'_, M> {
    /// One of the classes that the VM itself uses. `None` until it is loaded.
    pub fn class(&self, name: &str) -> Option<u64> {
        let first = self.address(CLASSES)?;
        let all =
            (0..MAX_CLASSES).filter_map(|index| self.memory.read(first.wrapping_add(8 * index)));
        all.into_iter()
            .find(|&class| class != 0 && self.class_name(class).is_some_and(|it| it == name))
    }

    /// Of those that the class declares itself, by name.
    pub fn fields(&self, class: u64) -> Option<impl Fn(&str) -> Option<u32> + use<M>> {
        let elements = |list, data, width: u64| {
            let array: u64 = self.read(class, list)?;
            let length: u32 = self.memory.read(array)?;
            self.bytes(
                self.member(array, data)?,
                width * u64::from(length),
                MAX_FIELD_BYTES,
            )
        };
        let fields = if self.has("InstanceKlass::_fieldinfo_stream") {
            streamed_fields(self.stream(&elements(
                "InstanceKlass::_fieldinfo_stream",
                "Array<u1>::_data",
                1,
            )?))?
        } else {
            let bytes = elements("InstanceKlass::_fields", "Array<u2>::_data", 2)?;
            let declared: u16 = self.read(class, "InstanceKlass::_java_fields_count")?;
            let rows = bytes.chunks_exact(2 * SLOTS).take(declared.into());
            rows.map(|row| Some((row.read(2)?, row.read::<u32>(8)? >> TAG_BITS)))
                .collect::<Option<_>>()?
        };
        let pool = self.read(class, "InstanceKlass::_constants")?;
        let named = fields
            .into_iter()
            .map(|(name, offset)| Some((self.text(pool, name)?, offset)));
        let named: Vec<_> = named.collect::<Option<_>>()?;
        Some(move |name: &str| Some(named.iter().find(|field| field.0 == name)?.1))
    }
}
