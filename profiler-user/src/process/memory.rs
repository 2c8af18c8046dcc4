//! Reads a live process's memory, without stopping it.

use std::io;

use profiler_unwind::memory::Memory;

use super::procfs;

/// Fills all of `out`, or returns false. The PID may have passed to another process by now, so
/// what is read has to be checked against something that the kernel saw.
pub(crate) fn read_memory(pid: u32, address: u64, out: &mut [u8]) -> bool {
    let local = libc::iovec {
        iov_base: out.as_mut_ptr().cast(),
        iov_len: out.len(),
    };
    let remote = libc::iovec {
        iov_base: address as *mut _,
        iov_len: out.len(),
    };
    // SAFETY: the call writes only to `out`.
    let through = |task| unsafe { libc::process_vm_readv(task as i32, &local, 1, &remote, 1, 0) };
    let mut read = through(pid);
    if read < 0 && io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH) {
        read = through(procfs::living_thread(pid));
    }
    usize::try_from(read) == Ok(out.len())
}

/// The memory of the process with this PID.
#[derive(Clone, Copy)]
pub(crate) struct Remote(pub u32);

impl Memory for Remote {
    fn read_bytes(&self, address: u64, out: &mut [u8]) -> bool {
        read_memory(self.0, address, out)
    }
}
