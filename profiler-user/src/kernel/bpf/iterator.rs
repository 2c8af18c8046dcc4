//! Runs the program that visits every task. aya's iterator link can be read only once.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

const BPF_LINK_CREATE: u32 = 28;
const BPF_ITER_CREATE: u32 = 33;
const BPF_TRACE_ITER: u32 = 28;

pub(crate) struct TaskIterator(OwnedFd);

/// A `bpf(2)` command whose attributes hold no pointers and whose result is a descriptor.
fn create(command: u32, attributes: &[u32]) -> io::Result<OwnedFd> {
    // SAFETY: the kernel reads no more than the size that it is given.
    let fd = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command,
            attributes.as_ptr(),
            size_of_val(attributes),
        )
    };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new and ours.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

impl TaskIterator {
    pub(super) fn new(program: BorrowedFd) -> io::Result<Self> {
        create(
            BPF_LINK_CREATE,
            &[program.as_raw_fd() as u32, 0, BPF_TRACE_ITER, 0],
        )
        .map(Self)
    }

    /// Visits each task in this PID namespace once. The program writes to the ring buffer, not here.
    pub fn run(&self) -> io::Result<()> {
        let mut pass = File::from(create(BPF_ITER_CREATE, &[self.0.as_raw_fd() as u32, 0])?);
        loop {
            match pass.read(&mut [0]) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                result => return result.map(drop),
            }
        }
    }
}
