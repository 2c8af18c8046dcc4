//! A running VM's structs, by the names in its tables.

use std::cell::RefCell;

use bytemuck::{Pod, Zeroable};
use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::hotspot::method::constant;
use profiler_unwind::runtime::hotspot::{Field, Offsets};
use rustc_hash::FxHashMap;

use super::Jvm;
use super::stream::Stream;
use crate::binary::source::{InMemory, Source};

const MAX_FLAGS: u64 = 4096;

/// The offsets that have been read from one process.
pub(super) struct Known {
    pub base: u64,
    pub offsets: Offsets,
    by_name: RefCell<FxHashMap<&'static str, u64>>,
}

impl Known {
    /// `None` until the library has filled in its tables.
    pub fn read(jvm: &Jvm, base: u64, memory: &impl Memory) -> Option<Self> {
        let mut offsets = Offsets::zeroed();
        (0..Field::COUNT).try_for_each(|index| offsets.load(index, &jvm.layout, base, memory))?;
        (offsets.of(Field::CompileId) != 0
            && offsets.of(Field::BlobSize) + offsets.of(Field::BlobName) != 0)
            .then(|| Self {
                base,
                offsets,
                by_name: RefCell::default(),
            })
    }
}

pub(super) struct Vm<'a, M> {
    pub jvm: &'a Jvm,
    pub known: &'a Known,
    pub memory: &'a M,
}

impl<M: Memory> Vm<'_, M> {
    pub fn has(&self, name: &str) -> bool {
        self.jvm.tables.place(name).is_some()
    }

    /// The address of a static member.
    pub fn address(&self, name: &str) -> Option<u64> {
        Some(
            self.known
                .base
                .wrapping_add(self.jvm.tables.place(name)?.into()),
        )
    }

    pub fn global<T: Pod>(&self, name: &str) -> Option<T> {
        self.memory.read(self.address(name)?)
    }

    /// The address of a member of the struct at `address`.
    pub fn member(&self, address: u64, name: &'static str) -> Option<u64> {
        let mut by_name = self.known.by_name.borrow_mut();
        let offset = by_name.get(name).copied().or_else(|| self.global(name))?;
        by_name.insert(name, offset);
        Some(address.wrapping_add(offset))
    }

    pub fn read<T: Pod>(&self, address: u64, name: &'static str) -> Option<T> {
        self.memory.read(self.member(address, name)?)
    }

    pub fn field<T: Pod>(&self, address: u64, field: Field) -> Option<T> {
        self.known.offsets.read(address, field, self.memory)
    }

    pub fn bytes(&self, address: u64, size: u64, limit: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (size <= limit).then_some(size as usize)?];
        self.memory.read_bytes(address, &mut bytes).then_some(bytes)
    }

    pub fn c_string(&self, address: u64, limit: u64) -> Option<String> {
        let bytes = InMemory::at(self.memory, address).c_string(0, limit)?;
        Some(String::from_utf8_lossy(&bytes).into())
    }

    pub fn stream<'b>(&self, bytes: &'b [u8]) -> Stream<'b> {
        Stream::new(bytes, self.jvm.version.avoids_zero)
    }

    pub fn symbol(&self, address: u64) -> Option<String> {
        let length: u16 = self.read(address, "Symbol::_length")?;
        let bytes = self.bytes(
            self.member(address, "Symbol::_body")?,
            length.into(),
            u64::MAX,
        )?;
        Some(cesu8::from_java_cesu8(&bytes).ok()?.into())
    }

    /// The text of an entry in a constant pool.
    pub fn text(&self, pool: u64, index: u16) -> Option<String> {
        self.symbol(self.memory.read(constant(pool, index, &self.jvm.layout))?)
    }

    pub fn class_name(&self, class: u64) -> Option<String> {
        self.symbol(self.field(class, Field::ClassName)?)
    }

    /// Which of these boolean options are on. One that the VM lacks is off.
    pub fn options<const N: usize>(&self, names: [&str; N]) -> Option<[bool; N]> {
        let (first, count): (u64, u64) = (
            self.global("JVMFlag::flags")?,
            self.global("JVMFlag::numFlags")?,
        );
        let (bytes, mut values) = (u64::from(self.jvm.tables.size("JVMFlag")?), [false; N]);
        // The last has no name.
        for index in 0..count.saturating_sub(1).min(MAX_FLAGS) {
            let flag = first.wrapping_add(index * bytes);
            let name = self.c_string(self.read(flag, "JVMFlag::_name")?, 128)?;
            if let Some(place) = names.iter().position(|it| *it == name) {
                values[place] = self.memory.read::<u8>(self.read(flag, "JVMFlag::_addr")?)? != 0;
            }
        }
        Some(values)
    }
}
