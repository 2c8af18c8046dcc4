//! What this host offers: its kernel, our privileges on it, its CPUs and its clocks.

pub(crate) mod cpus;
pub(crate) mod descriptors;
pub(crate) mod kernel;
pub(crate) mod machine;
pub(crate) mod privileges;
pub(crate) mod time;
pub(crate) mod waker;

use anyhow::{Result, ensure};

pub(crate) fn name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

pub(crate) fn page_bytes() -> u64 {
    rustix::param::page_size() as u64
}

/// Asks that this thread get a CPU as soon as it wakes. That takes CAP_SYS_NICE, and is only a help.
pub(crate) fn be_prompt() {
    const NICENESS: i32 = -10;
    /// Since Linux 6.12, a thread with a shorter slice may preempt others.
    const SLICE_NANOSECONDS: u64 = 100_000;
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: 0,
        sched_nice: NICENESS,
        sched_priority: 0,
        sched_runtime: SLICE_NANOSECONDS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel reads the struct, which states its own size.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}

/// Keeps the C library from holding on to the memory that reading one large binary has taken.
pub(crate) fn keep_heap_small() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only set thresholds, which otherwise grow with the largest block ever freed.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20)
    };
}

/// Returns the heap's free pages to the system.
pub(crate) fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// The kernel gives PIDs as our namespace numbers them, so `/proc` has to do the same.
pub(crate) fn check_proc() -> Result<()> {
    let own = std::fs::read_link("/proc/self").ok();
    ensure!(
        own.is_some_and(|own| own.as_os_str() == std::process::id().to_string().as_str()),
        "/proc is missing or belongs to another PID namespace: mount this namespace's own \
         (`mount -t proc proc /proc`, or `unshare --mount-proc`)"
    );
    Ok(())
}

/// Whether this is the first PID namespace, whose inode number is fixed.
pub(crate) fn sees_all_processes() -> bool {
    const PROC_PID_INIT_INO: u64 = 0xefff_fffc;
    rustix::fs::stat("/proc/self/ns/pid").is_ok_and(|stat| stat.st_ino == PROC_PID_INIT_INO)
}
