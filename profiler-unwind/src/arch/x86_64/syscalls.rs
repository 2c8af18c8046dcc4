//! The system call that a sleeping thread is in, from the registers with which it entered.

use super::TrapRegisters;
use crate::memory::Memory;
use crate::wait::call;

/// glibc's `struct pthread`: `tid`, on which `pthread_join` waits.
const THREAD_ID_AT: u64 = 0x2d0;

/// Whether a futex is the one in a thread's control block, which starts with its own address.
#[inline(always)]
pub(crate) fn is_thread_id(address: u64, memory: &impl Memory) -> bool {
    let block = address.wrapping_sub(THREAD_ID_AT);
    memory.read(block) == Some(block)
}

/// Stands in the place of the result until the call has one.
const ENOSYS: i64 = -38;

impl TrapRegisters {
    /// The first arguments of the call.
    #[inline(always)]
    pub fn arguments(&self) -> [u64; 3] {
        [self.rdi, self.rsi, self.rdx]
    }

    /// One of [`call`].
    #[inline(always)]
    pub fn call(&self) -> u32 {
        if (self.syscall as i64) < 0 {
            return call::NONE;
        } else if self.rax as i64 != ENOSYS || self.is_compat() {
            return call::OTHER;
        }
        match self.syscall {
            // read, write, ioctl, pread64, pwrite64, readv, writev, and their later forms
            0 | 1 | 16..=20 | 295 | 296 | 327 | 328 => call::DESCRIPTOR,
            // connect, accept, sendto, recvfrom, sendmsg, recvmsg, accept4, recvmmsg, sendmmsg
            42..=47 | 288 | 299 | 307 => call::DESCRIPTOR,
            // fsync, fdatasync, ftruncate, readahead, getdents64, sync_file_range, vmsplice,
            // fallocate, syncfs
            74 | 75 | 77 | 187 | 217 | 277 | 278 | 285 | 306 => call::DESCRIPTOR,
            // flock; fcntl with F_SETLKW or F_OFD_SETLKW
            73 => call::FILE_LOCK,
            72 if matches!(self.rsi as u32, 7 | 38) => call::FILE_LOCK,
            // sendfile, tee
            40 | 276 => call::SENDFILE,
            // splice, copy_file_range
            275 | 326 => call::SPLICE,
            7 | 271 => call::POLL,
            23 | 270 => call::SELECT,
            // epoll_wait, epoll_pwait, epoll_pwait2, io_uring_enter
            232 | 281 | 441 | 426 => call::EVENTS,
            35 | 230 => call::TIMER,
            // vfork, wait4, waitid
            58 | 61 | 247 => call::CHILD,
            // pause, rt_sigtimedwait, rt_sigsuspend
            34 | 128 | 130 => call::SIGNAL,
            65 | 220 => call::SEMAPHORE,
            // msync, sync, io_getevents, io_submit, io_pgetevents
            26 | 162 | 208 | 209 | 333 => call::STORAGE,
            // open, stat, lstat, access, truncate, rename to readlink, openat to faccessat,
            // renameat2, statx, openat2, faccessat2
            2 | 4 | 6 | 21 | 76 | 82..=89 | 257..=269 | 316 | 332 | 437 | 439 => call::PATH,
            202 => call::FUTEX,
            // futex_waitv, futex_wait
            449 | 455 => call::FUTEXES,
            _ => call::OTHER,
        }
    }
}
