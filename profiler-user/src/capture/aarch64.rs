//! A stopped thread's registers on arm64.

use std::io;

use profiler_unwind::arch::TrapRegisters;

/// `NT_PRSTATUS` and `NT_ARM_TLS`
const GENERAL: usize = 1;
const THREAD_POINTER: usize = 0x401;

fn set<const WORDS: usize>(pid: u32, kind: usize) -> io::Result<[u64; WORDS]> {
    let mut words = [0; WORDS];
    let mut vector = libc::iovec {
        iov_base: words.as_mut_ptr().cast(),
        iov_len: size_of_val(&words),
    };
    // SAFETY: the kernel writes no more than the vector says.
    match unsafe { libc::ptrace(libc::PTRACE_GETREGSET, pid, kind, &raw mut vector) } {
        0 => Ok(words),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Its [`TrapRegisters`], as outside a system call, and its thread pointer.
pub(super) fn registers(pid: u32) -> io::Result<(Vec<u64>, u64)> {
    let mut words = set::<{ size_of::<libc::user_regs_struct>() / 8 }>(pid, GENERAL)?.to_vec();
    words.resize(size_of::<TrapRegisters>() / 8, u64::MAX);
    Ok((words, set::<1>(pid, THREAD_POINTER)?[0]))
}
