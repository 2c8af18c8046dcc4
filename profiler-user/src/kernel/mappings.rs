//! The executable mappings of one process.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::rc::Rc;

use profiler_unwind::frame::FileOffset;
use profiler_unwind::kernel::{FileKey, huge_page_bytes};

use crate::host;

/// Unmapping is not reported, so a process that maps code at ever new addresses needs a limit.
const MAX_MAPPINGS: usize = 1 << 16;
const VDSO: &str = "[vdso]";
/// The file that the kernel makes up for `MAP_HUGETLB`.
const HUGE_PAGES: &str = "/anon_hugepage";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Inode {
    pub device: u64,
    pub number: u64,
    /// Zero if unknown.
    pub generation: u64,
}

/// The file behind a mapping. Forked processes share it, and so what has been learnt about it.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct MappedFile {
    pub path: PathBuf,
    pub inode: Inode,
    /// A Unix time at which it was mapped. A file at `path` that changed later may be another.
    pub mapped_at: u64,
    /// Known once the file has been opened.
    pub key: Cell<Option<FileKey>>,
}

impl MappedFile {
    pub fn is_vdso(&self) -> bool {
        self.inode.number == 0
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Backing {
    File(Rc<MappedFile>),
    /// Private memory, as most JITs use.
    Anonymous,
    /// Shared memory. It is never a loaded binary, even if it has a file.
    Shared,
}

impl Backing {
    /// From the kernel's description of a mapping.
    pub fn new(name: &OsStr, inode: Inode, shared: bool, mapped_at: u64) -> Self {
        let name = name.as_bytes();
        let name = OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name));
        if shared {
            return Self::Shared;
        } else if (inode.number == 0 && name != VDSO) || name == HUGE_PAGES {
            return Self::Anonymous;
        }
        let path = name.into();
        Self::File(Rc::new(MappedFile {
            path,
            inode,
            mapped_at,
            key: Cell::new(None),
        }))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mapping {
    pub addresses: Range<u64>,
    /// The file offset of the first address.
    pub offset: u64,
    pub backing: Backing,
}

impl Mapping {
    pub fn file(&self) -> Option<&Rc<MappedFile>> {
        match &self.backing {
            Backing::File(file) => Some(file),
            Backing::Anonymous | Backing::Shared => None,
        }
    }

    pub fn file_offset(&self, address: u64) -> FileOffset {
        FileOffset(
            address
                .wrapping_sub(self.addresses.start)
                .wrapping_add(self.offset),
        )
    }

    /// Whether it could be code that a program has copied onto huge pages.
    pub fn may_be_moved(&self) -> bool {
        self.file().is_none()
            && (self.addresses.start | self.addresses.end)
                .is_multiple_of(huge_page_bytes(host::page_bytes().ilog2().into()))
    }

    /// The same backing, as it lies or would lie at other addresses.
    pub fn part(&self, addresses: Range<u64>) -> Self {
        let offset = self.file_offset(addresses.start).0;
        Self {
            addresses,
            offset,
            backing: self.backing.clone(),
        }
    }
}

/// Mappings that do not overlap, by their first address.
#[derive(Clone, Debug, Default)]
pub(crate) struct AddressSpace(BTreeMap<u64, Mapping>);

impl AddressSpace {
    pub fn find(&self, address: u64) -> Option<&Mapping> {
        let (_, mapping) = self.0.range(..=address).next_back()?;
        mapping.addresses.contains(&address).then_some(mapping)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mapping> {
        self.0.values()
    }

    /// The new mapping replaces whatever it overlaps. A forgotten one is read from `/proc` again.
    pub fn insert(&mut self, new: Mapping) {
        let Range { start, end } = new.addresses;
        if start >= end {
            return;
        }
        if self.0.len() >= MAX_MAPPINGS {
            self.0.clear();
        }
        while let Some((&at, _)) = self
            .0
            .range(..end)
            .next_back()
            .filter(|(_, old)| old.addresses.end > start)
            && let Some(old) = self.0.remove(&at)
        {
            for rest in [at..start, end..old.addresses.end] {
                if !rest.is_empty() {
                    self.0.insert(rest.start, old.part(rest));
                }
            }
        }
        self.0.insert(start, new);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_newest_mapping_of_an_address_wins(
            maps in prop::collection::vec((0..60u64, 0..20u64, 0..1u64 << 40), 0..20)
        ) {
            let mut space = AddressSpace::default();
            let mut model = [None; 80];
            for (start, length, offset) in maps {
                let addresses = start..start + length;
                addresses.clone().for_each(|at| model[at as usize] = Some(offset + at - start));
                space.insert(Mapping { addresses, offset, backing: Backing::Anonymous });
            }
            for (address, expected) in (0..).zip(model) {
                prop_assert_eq!(space.find(address).map(|m| m.file_offset(address).0), expected);
            }
        }
    }
}
