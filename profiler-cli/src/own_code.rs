//! Gives back the pages of this program's file that it has mapped.

use std::ffi::{c_int, c_void};

use rustix::mm::{Advice, madvise};

/// Starting runs much code that is never run again, and the kernel maps whole runs of pages around
/// each fault. What is still needed comes back from the page cache.
pub fn release() {
    extern "C" fn of_first(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the C library passes a loaded object, with that many headers.
        let (base, headers) = unsafe {
            let object = &*object;
            let headers = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
            (object.dlpi_addr, headers)
        };
        let page = rustix::param::page_size() as u64;
        for header in headers {
            // A page at the edge may be shared with a segment that has been written to.
            let start = (base + header.p_vaddr).next_multiple_of(page);
            let length =
                (base + header.p_vaddr + header.p_filesz).saturating_sub(start) / page * page;
            if header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_W == 0 {
                // SAFETY: these pages of a file were never written, and read the same afterwards.
                let _ = unsafe { madvise(start as _, length as usize, Advice::LinuxDontNeed) };
            }
        }
        1
    }
    // SAFETY: the callback has the signature that is asked for.
    unsafe { libc::dl_iterate_phdr(Some(of_first), std::ptr::null_mut()) };
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::hint::black_box;
    use std::os::unix::fs::FileExt;

    /// So long that no fault on its neighbours maps its middle, even as part of a huge page.
    static CONSTANT: [u8; 6 << 20] = [7; 6 << 20];

    fn is_mapped(byte: &u8) -> bool {
        let page = std::ptr::from_ref(byte).addr() / rustix::param::page_size();
        let (pages, mut entry) = (File::open("/proc/self/pagemap").unwrap(), [0; 8]);
        pages.read_exact_at(&mut entry, 8 * page as u64).unwrap();
        u64::from_ne_bytes(entry) >> 63 == 1
    }

    #[test]
    fn a_page_goes_and_comes_back_the_same() {
        let middle = &CONSTANT[CONSTANT.len() / 2];
        assert_eq!((*black_box(middle), is_mapped(middle)), (7, true));
        super::release();
        assert!(!is_mapped(middle));
        assert_eq!((*black_box(middle), is_mapped(middle)), (7, true));
    }
}
