//! The system call that a sleeping thread is in, from the registers with which it entered.

use super::TrapRegisters;
use crate::memory::Memory;
use crate::wait::call;

/// glibc's `struct pthread`: `tid`, on which `pthread_join` waits, and the word after it.
const THREAD_ID_AT: u64 = 0xd0;
/// `robust_head.list`, which points to itself unless the thread holds a robust mutex.
const ROBUST_LIST_AT: u64 = 0xe0;

/// Whether a futex is the one in a thread's control block.
#[inline(always)]
pub(crate) fn is_thread_id(address: u64, memory: &impl Memory) -> bool {
    let list = address.wrapping_add(ROBUST_LIST_AT - THREAD_ID_AT);
    memory.read(list) == Some(list)
}

impl TrapRegisters {
    /// The first arguments of the call.
    #[inline(always)]
    pub fn arguments(&self) -> [u64; 3] {
        [self.first_argument, self.x[1], self.x[2]]
    }

    /// One of [`call`].
    #[inline(always)]
    pub fn call(&self) -> u32 {
        if self.syscall < 0 {
            return call::NONE;
        } else if self.x[0] != self.first_argument || self.is_compat() {
            return call::OTHER;
        }
        match self.syscall {
            // ioctl; read, write, readv, writev, pread64, pwrite64, and their later forms
            29 | 63..=70 | 286 | 287 => call::DESCRIPTOR,
            // accept, connect, sendto, recvfrom, sendmsg, recvmsg, accept4, recvmmsg, sendmmsg
            202 | 203 | 206 | 207 | 211 | 212 | 242 | 243 | 269 => call::DESCRIPTOR,
            // ftruncate, fallocate, getdents64, vmsplice, fsync, fdatasync, sync_file_range,
            // readahead, syncfs
            46 | 47 | 61 | 75 | 82..=84 | 213 | 267 => call::DESCRIPTOR,
            // flock; fcntl with F_SETLKW or F_OFD_SETLKW
            32 => call::FILE_LOCK,
            25 if matches!(self.x[1] as u32, 7 | 38) => call::FILE_LOCK,
            // sendfile, tee
            71 | 77 => call::SENDFILE,
            // splice, copy_file_range
            76 | 285 => call::SPLICE,
            // `pause` is `ppoll` of nothing, for ever.
            73 if self.x[1] | self.x[2] == 0 => call::SIGNAL,
            73 => call::POLL,
            72 => call::SELECT,
            // epoll_pwait, epoll_pwait2, io_uring_enter
            22 | 441 | 426 => call::EVENTS,
            101 | 115 => call::TIMER,
            // waitid, wait4; clone with CLONE_VFORK
            95 | 260 => call::CHILD,
            220 if self.first_argument & 0x4000 != 0 => call::CHILD,
            // rt_sigsuspend, rt_sigtimedwait
            133 | 137 => call::SIGNAL,
            192 | 193 => call::SEMAPHORE,
            // io_submit, io_getevents, sync, msync, io_pgetevents
            2 | 4 | 81 | 227 | 292 => call::STORAGE,
            // mknodat to renameat, truncate, faccessat, fchmodat, fchownat, openat, readlinkat,
            // newfstatat, renameat2, statx, openat2, faccessat2
            33..=38 | 45 | 48 | 53 | 54 | 56 | 78 | 79 | 276 | 291 | 437 | 439 => call::PATH,
            98 => call::FUTEX,
            // futex_waitv, futex_wait
            449 | 455 => call::FUTEXES,
            _ => call::OTHER,
        }
    }
}
