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
