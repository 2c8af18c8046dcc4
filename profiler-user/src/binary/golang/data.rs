//! A program's constant data by link-time address, as the loader would leave it.

use std::cell::OnceCell;

use bytemuck::Pod;

use super::arch::RELATIVE_RELOCATION;
use super::cache::Cached;
use crate::binary::elf::Elf;
use crate::binary::source::Source;

/// 32 MB of them, which is several times what Kubernetes' programs have.
const MAX_RELOCATIONS: usize = 4 << 20;

pub(super) struct Data<'a, S> {
    source: &'a S,
    cached: Cached<&'a S>,
    elf: &'a Elf,
    /// Places and values, in order. Go's own addresses fit 32 bits.
    relocations: OnceCell<Vec<(u32, u32)>>,
}

impl<'a, S: Source> Data<'a, S> {
    pub fn new(source: &'a S, elf: &'a Elf) -> Self {
        Self {
            source,
            cached: Cached::new(source),
            elf,
            relocations: OnceCell::new(),
        }
    }

    pub fn read<T: Pod>(&self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        let bytes = bytemuck::bytes_of_mut(&mut value);
        self.cached.fill(self.elf.offset_of(address)?, bytes)?;
        Some(value)
    }

    /// `None` for a null pointer. lld leaves every pointer zero, for the loader to fill in.
    pub fn pointer(&self, address: u64) -> Option<u64> {
        let in_place = self.read::<u64>(address)?;
        if in_place != 0 {
            return Some(in_place);
        }
        let all = self.relocations.get_or_init(|| {
            let mut all: Vec<(u32, u32)> = (self.elf.relocations(self.source))
                .filter(|entry| entry.kind == RELATIVE_RELOCATION)
                .filter_map(|it| Some((it.place.try_into().ok()?, it.addend.try_into().ok()?)))
                .take(MAX_RELOCATIONS)
                .collect();
            all.sort_unstable();
            all
        });
        let index = all.binary_search_by_key(&address, |entry| entry.0.into());
        Some(all[index.ok()?].1.into())
    }

    pub fn text(&self, address: u64, length: u64, limit: u64) -> Option<String> {
        let offset = self.elf.offset_of(address)?;
        String::from_utf8(self.cached.bytes(offset, length, limit)?).ok()
    }

    /// The Go string whose pointer and length lie at `address`.
    pub fn string(&self, address: u64, limit: u64) -> Option<String> {
        match self.read(address.checked_add(8)?)? {
            0 => Some(String::new()),
            length => self.text(self.pointer(address)?, length, limit),
        }
    }
}
