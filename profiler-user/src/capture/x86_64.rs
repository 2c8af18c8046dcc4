//! A stopped thread's registers on x86-64.

use std::io;

use profiler_unwind::arch::TrapRegisters;

/// Its [`TrapRegisters`], which `user_regs_struct` starts with, and the thread pointer after them.
pub(super) fn registers(pid: u32) -> io::Result<(Vec<u64>, u64)> {
    let mut words = [0u64; size_of::<libc::user_regs_struct>() / 8];
    // SAFETY: the kernel writes one `user_regs_struct`.
    if unsafe { libc::ptrace(libc::PTRACE_GETREGS, pid, 0usize, words.as_mut_ptr()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let count = size_of::<TrapRegisters>() / 8;
    Ok((words[..count].to_vec(), words[count]))
}
