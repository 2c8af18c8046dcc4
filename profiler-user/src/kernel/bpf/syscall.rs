//! The commands of `bpf(2)` that aya has no call for.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use aya_obj::generated::{bpf_attr, bpf_cmd};

/// Attributes with nothing set.
pub(super) fn attributes() -> bpf_attr {
    // SAFETY: it is a union of structs of integers.
    unsafe { std::mem::zeroed() }
}

/// # Safety
/// Each address in `attributes` is valid for what the command does with it.
pub(super) unsafe fn run(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<i32> {
    let (address, size) = (std::ptr::from_mut(attributes), size_of::<bpf_attr>());
    // SAFETY: the kernel touches no more than `size` bytes, and the caller vouches for the rest.
    match unsafe { libc::syscall(libc::SYS_bpf, command as u32, address, size) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// # Safety
/// As for [`run`], and the command's result is a descriptor.
pub(super) unsafe fn create(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the call, and so the descriptor is new and ours.
    unsafe { run(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}
