//! Finding the mapping that holds an address, in the kernel's own tree of them.
//!
//! So a walk never uses an outdated idea of a process, and a new process needs nothing from the
//! agent. `bpf_find_vma` would do, but works only once in each interrupt.
//!
//! The tree is read without its lock. A search that races with a change may end anywhere, so the
//! result is checked against the address and the address space.

use profiler_unwind::kernel::{Field, FileKey};
use profiler_unwind::{mix, opaque};

use crate::kernel::{Excerpt, Pointer, Struct, offset};
use crate::maps::config;
use crate::repeat::repeat;

/// Ten levels of the tree hold more mappings than `vm.max_map_count` can allow in practice.
const MAX_LEVELS: u32 = 10;
const NODE_WORDS: usize = 32;
/// Room for each struct, in a kernel with any debugging options.
const VMA_WORDS: usize = 64;
const INODE_WORDS: usize = 256;
/// Values of `enum maple_type`, which a link to a node holds in bits 3 to 6.
const LEAF: u64 = 1;
const RANGE: u64 = 2;
const GAP_RANGE: u64 = 3;
const VM_EXEC: u64 = 4;
const VM_MAYSHARE: u64 = 0x80;
const VM_HUGETLB: u64 = 0x40_0000;
/// Set in `i_ctime_nsec` when someone has looked at the time.
const I_CTIME_QUERIED: u32 = 1 << 31;

#[repr(C)]
pub struct Search {
    node: [u64; NODE_WORDS],
    link: u64,
    found: u64,
    vma: Excerpt<VMA_WORDS>,
    inode: Excerpt<INODE_WORDS>,
}

pub struct Vma<'a> {
    search: &'a mut Search,
    pub start: u64,
    pub end: u64,
}

/// A global function, so that the verifier checks it once and not for each caller's every path.
///
/// # Safety
/// `search` is null, or the caller's to lend.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn search_tree(search: *mut Search, address: u64) -> i32 {
    // SAFETY: see above.
    if let Some(search) = unsafe { search.as_mut() } {
        repeat(MAX_LEVELS, move |_| search.descend(address));
    }
    // A constant would let the optimiser drop the result, which the verifier insists on.
    opaque(0) as i32
}

impl Search {
    #[inline(always)]
    pub fn find(&mut self, mm: Pointer, address: u64) -> Option<Vma<'_>> {
        self.link = mm.get(Field::MmTreeRoot)?;
        self.found = 0;
        // SAFETY: it comes from a reference.
        unsafe { search_tree(self, address) };
        use Field::{VmaEnd, VmaFile, VmaFlags, VmaMm, VmaPageOffset, VmaStart};
        self.vma.load(
            Pointer(self.found),
            [VmaStart, VmaEnd, VmaMm, VmaFlags, VmaPageOffset, VmaFile],
        )?;
        let (start, end) = (self.vma.get(VmaStart), self.vma.get(VmaEnd));
        (start <= address && address < end && Pointer(self.vma.get(VmaMm)) == mm).then_some(Vma {
            search: self,
            start,
            end,
        })
    }

    /// Goes down one level; `None` when there is no further to go.
    #[inline(always)]
    fn descend(&mut self, address: u64) -> Option<()> {
        let kind = self.link >> 3 & 15;
        Pointer(self.link & !0xff).read_into(&mut self.node)?;
        self.link = match kind {
            LEAF | RANGE => self.slot::<15>(Field::RangePivots, Field::RangeSlots, address),
            GAP_RANGE => self.slot::<9>(Field::GapRangePivots, Field::GapRangeSlots, address),
            _ => return None,
        };
        if kind == LEAF {
            self.found = self.link;
            return None;
        }
        Some(())
    }

    /// A pivot is the last address of its slot. Zero, past the first, stands for "all the rest".
    #[inline(always)]
    fn slot<const PIVOTS: u64>(&self, pivots: Field, slots: Field, address: u64) -> u64 {
        let word =
            |first: u64, index: u64| self.node[opaque((first + index) as usize) % NODE_WORDS];
        let first = offset(pivots) / 8;
        let mut index = 0;
        while index < PIVOTS {
            let pivot = word(first, index);
            if address <= pivot || (pivot == 0 && index > 0) {
                break;
            }
            index += 1;
        }
        word(offset(slots) / 8, index)
    }
}

impl Vma<'_> {
    /// `None` unless it is executable. Shared memory is never a loaded binary, so it has no key.
    #[inline(always)]
    pub fn code_file(&mut self, mm: Pointer) -> Option<FileKey> {
        let flags: u64 = self.search.vma.get(Field::VmaFlags);
        if flags & VM_EXEC == 0 {
            None
        } else if self.search.vma.get::<u64>(Field::VmaFile) == 0 {
            let is_vdso = mm.get::<u64>(Field::MmVdso)? == self.start;
            Some(if is_vdso {
                FileKey::VDSO
            } else {
                FileKey::NONE
            })
        } else if flags & VM_MAYSHARE == 0 {
            self.inode().map(Inode::key)
        } else {
            Some(FileKey::NONE)
        }
    }

    #[inline(always)]
    pub fn flags(&self) -> u64 {
        self.search.vma.get(Field::VmaFlags)
    }

    #[inline(always)]
    pub fn file(&self) -> Option<Pointer> {
        Some(Pointer(self.search.vma.get(Field::VmaFile))).filter(|file| file.0 != 0)
    }

    #[inline(always)]
    pub fn is_in_huge_pages(&self) -> bool {
        self.search.vma.get::<u64>(Field::VmaFlags) & VM_HUGETLB != 0
    }

    #[inline(always)]
    pub fn is_executable(&self) -> bool {
        self.search.vma.get::<u64>(Field::VmaFlags) & VM_EXEC != 0
    }

    /// The file, if it is mapped as a loader maps one.
    #[inline(always)]
    pub fn loaded_file(&mut self) -> Option<FileKey> {
        let flags: u64 = self.search.vma.get(Field::VmaFlags);
        (flags & (VM_MAYSHARE | VM_HUGETLB) == 0).then_some(())?;
        self.inode().map(Inode::key)
    }

    /// The file offset of the first byte.
    #[inline(always)]
    pub fn offset(&self) -> u64 {
        self.search.vma.get::<u64>(Field::VmaPageOffset) << config!(page_shift)
    }

    #[inline(always)]
    pub fn inode(&mut self) -> Option<Inode<'_>> {
        use Field::{
            InodeChangedNanos, InodeChangedSeconds, InodeGeneration, InodeNumber, InodeSize,
            InodeSuper,
        };
        let inode = Pointer(self.search.vma.get(Field::VmaFile)).follow(Field::FileInode)?;
        let fields = [
            InodeNumber,
            InodeGeneration,
            InodeSuper,
            InodeSize,
            InodeChangedSeconds,
            InodeChangedNanos,
        ];
        self.search.inode.load(inode, fields)?;
        Some(Inode(&self.search.inode))
    }
}

#[derive(Clone, Copy)]
pub struct Inode<'a>(&'a Excerpt<INODE_WORDS>);

impl Inode<'_> {
    /// The inode's number, and the generation that tells apart the files which have had it.
    #[inline(always)]
    pub fn number(self) -> (u64, u64) {
        (
            self.0.get(Field::InodeNumber),
            self.0.get::<u32>(Field::InodeGeneration).into(),
        )
    }

    #[inline(always)]
    pub fn key(self) -> FileKey {
        let (number, generation) = self.number();
        let mut key = mix(mix(config!(seed), number), generation);
        key = mix(key, self.0.get(Field::InodeSuper));
        key = mix(key, self.0.get(Field::InodeSize));
        key = mix(key, self.0.get(Field::InodeChangedSeconds));
        let nanos = self.0.get::<u32>(Field::InodeChangedNanos) & !I_CTIME_QUERIED;
        FileKey(mix(key, nanos.into()))
    }
}
