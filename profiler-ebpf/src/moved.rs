//! Code that a program has copied onto huge pages, at the addresses that it had before.
//!
//! The copy is anonymous memory, but what is left of the file's mappings says whose it is:
//!
//! ```text
//! | r-- file, 0 | r-x file, 0x1000 | r-x anonymous, 2 MiB pages | r-x file, 0x601000 | r-- file |
//! ```

use profiler_unwind::kernel::{Field, FileKey, HUGE_PAGE_BYTES};
use profiler_unwind::opaque;

use crate::kernel::Struct;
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
pub struct Neighbours([Neighbour; 2]);

/// Looks at the mapping that holds an address. A global function, since it is called three times.
///
/// # Safety
/// `cache` is null, or the caller's to lend.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn find_neighbour(cache: *mut CodeCache, side: u64, address: u64) -> i32 {
    // SAFETY: see above.
    if let Some(cache) = unsafe { cache.as_mut() } {
        let found = &mut cache.neighbours.0[opaque(side as usize) & 1];
        (found.file, found.is_code) = (FileKey::NONE, 0);
        if let Some(mut vma) = cache.search.find(cache.mm, address)
            && let Some(file) = vma.loaded_file()
        {
            (found.file, found.shift) = (file, vma.offset().wrapping_sub(vma.start));
            found.is_code = vma.is_executable().into();
        }
    }
    opaque(0) as i32
}

impl CodeCache {
    /// The file that an executable mapping is a copy of, and the file offset of its start.
    #[inline(always)]
    pub fn origin(&mut self, start: u64, end: u64) -> Option<(FileKey, u64)> {
        (start | end)
            .is_multiple_of(HUGE_PAGE_BYTES)
            .then_some(())?;
        // SAFETY: it comes from a reference.
        unsafe {
            find_neighbour(self, 0, start.wrapping_sub(1));
            find_neighbour(self, 1, end);
        }
        let [before, after] = &self.neighbours.0;
        let is_inside = before.file != FileKey::NONE
            && (before.file, before.shift) == (after.file, after.shift);
        let side = if before.is_code != 0 || is_inside {
            0
        } else if after.is_code != 0 {
            1
        } else {
            // A program that is linked for huge pages has holes between its segments.
            let executable: u64 = self.mm.get(Field::MmStartCode)?;
            (start..end).contains(&executable).then_some(())?;
            // SAFETY: it comes from a reference.
            unsafe { find_neighbour(self, 0, start.wrapping_sub(HUGE_PAGE_BYTES)) };
            0
        };
        let Neighbour { file, shift, .. } = self.neighbours.0[opaque(side) & 1];
        let offset = start.wrapping_add(shift);
        (file != FileKey::NONE && offset as i64 >= 0).then_some((file, offset))
    }
}
