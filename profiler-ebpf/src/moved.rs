//! Code that a program has copied onto huge pages, at the addresses that it had before.
//!
//! The copy is anonymous memory, but what is left of the file's mappings says whose it is:
//!
//! ```text
//! | r-- file, 0 | r-x file, 0x1000 | r-x anonymous, 2 MiB pages | r-x file, 0x601000 | r-- file |
//! ```

use profiler_unwind::kernel::{Field, FileKey, huge_page_bytes};
use profiler_unwind::opaque;

use crate::kernel::Struct;
use crate::maps::config;
use crate::process::CodeCache;

/// A mapping of a file, or none.
#[derive(Clone, Copy)]
#[repr(C)]
struct Neighbour {
    file: FileKey,
    /// What to add to an address to get its file offset.
    shift: u64,
    is_code: u64,
}

#[repr(C)]
pub struct Neighbours {
    /// The start of the mapping whose neighbours these are, or zero.
    pub of: u64,
    /// Just before it, just after it, and a huge page before it.
    addresses: [u64; 3],
    found: [Neighbour; 3],
}

/// Looks up the neighbours that [`CodeCache::origin`] has asked for. Called from there, it would
/// take wall mode past its 512 bytes of stack on Linux 6.1.
///
/// # Safety
/// `cache` is null, or the caller's to lend.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn find_neighbours(cache: *mut CodeCache) -> i32 {
    // SAFETY: see above.
    if let Some(cache) = unsafe { cache.as_mut() } {
        for side in 0..opaque(3).min(3) {
            let found = &mut cache.neighbours.found[side];
            (found.file, found.is_code) = (FileKey::NONE, 0);
            if let Some(mut vma) = cache
                .search
                .find(cache.mm, cache.neighbours.addresses[side])
            {
                found.shift = vma.offset().wrapping_sub(vma.start);
                let is_code = vma.is_executable();
                if let Some(file) = vma.loaded_file() {
                    (found.file, found.is_code) = (file, is_code.into());
                }
            }
        }
    }
    opaque(0) as i32
}

/// What is known of a mapping that may be a copy.
pub enum Origin {
    None,
    /// The file, and the offset in it of the mapping's start.
    File(FileKey, u64),
    /// Ask again after [`find_neighbours`].
    Pending,
}

impl CodeCache {
    #[inline(always)]
    pub fn origin(&mut self, start: u64, end: u64) -> Origin {
        let huge_page = huge_page_bytes(config!(page_shift));
        if (start | end) & (huge_page - 1) != 0 {
            return Origin::None;
        }
        if core::mem::replace(&mut self.neighbours.of, start) != start {
            let addresses = &mut self.neighbours.addresses;
            (addresses[0], addresses[1]) = (start.wrapping_sub(1), end);
            addresses[2] = start.wrapping_sub(huge_page);
            return Origin::Pending;
        }
        let [before, after, further] = &self.neighbours.found;
        let is_inside = before.file != FileKey::NONE
            && (before.file, before.shift) == (after.file, after.shift);
        let Neighbour { file, shift, .. } = if before.is_code != 0 || is_inside {
            *before
        } else if after.is_code != 0 {
            *after
        } else if (self.mm.get(Field::MmStartCode)).is_some_and(|code| (start..end).contains(&code))
        {
            // A program that is linked for huge pages has holes between its segments.
            *further
        } else {
            return Origin::None;
        };
        match start.wrapping_add(shift) {
            offset if file != FileKey::NONE && offset as i64 >= 0 => Origin::File(file, offset),
            _ => Origin::None,
        }
    }
}
