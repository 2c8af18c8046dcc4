//! Has the kernel drop a file's pages from a workload, as it does on a host that is short of memory.

use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, pidfd_open};

pub struct MappedFile {
    process: OwnedFd,
    mappings: Vec<libc::iovec>,
}

impl MappedFile {
    pub fn in_process(pid: &str, file: &Path) -> Self {
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        let own = maps
            .lines()
            .filter(|line| line.ends_with(file.to_str().unwrap()));
        let mappings = own.map(|line| {
            let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
            let [start, end] = [start, end].map(|it| usize::from_str_radix(it, 16).unwrap());
            libc::iovec {
                iov_base: start as _,
                iov_len: end - start,
            }
        });
        let pid = Pid::from_raw(pid.parse().unwrap()).unwrap();
        Self {
            process: pidfd_open(pid, PidfdFlags::empty()).unwrap(),
            mappings: mappings.collect(),
        }
    }

    /// Returns the size of the mappings, or a negative number once the process has ended.
    pub fn drop_now(&self) -> i64 {
        std::thread::sleep(Duration::from_millis(20));
        let (process, vectors, count) = (
            self.process.as_raw_fd(),
            self.mappings.as_ptr(),
            self.mappings.len(),
        );
        // SAFETY: the vectors are only read, and their addresses are the other process's.
        unsafe {
            libc::syscall(
                libc::SYS_process_madvise,
                process,
                vectors,
                count,
                libc::MADV_PAGEOUT,
                0,
            )
        }
    }
}
