//! Names in the running kernel.

use std::fs;
use std::os::fd::{FromRawFd, OwnedFd};

use crate::support::{privileged, symbolizer};

fn address_of(suffix: &str) -> Option<u64> {
    let text = fs::read_to_string("/proc/kallsyms").unwrap();
    let line = text.lines().find(|line| line.ends_with(suffix))?;
    u64::from_str_radix(&line[..16], 16).ok()
}

pub fn functions_of_the_image() {
    if !privileged() {
        return;
    }
    let [read, end] = [" vfs_read", " _etext"].map(|name| address_of(name).unwrap());
    let found = symbolizer().kernel(&[read, read + 9, end + 64, 0x1000, u64::MAX]);
    let found: Vec<_> = found
        .into_iter()
        .map(|s| s.map(|s| (s.name, s.module)))
        .collect();
    let vfs_read = Some(("vfs_read".to_owned(), None));
    assert_eq!(found, [vfs_read.clone(), vfs_read, None, None, None]);
}

/// Loads a socket filter that returns 0, and attaches it to nothing.
fn load_program(name: &str) -> OwnedFd {
    let instructions: [u64; 2] = [0xb7, 0x95];
    let mut attribute = [0u64; 8];
    attribute[..3].copy_from_slice(&[
        2 << 32 | 1,
        instructions.as_ptr() as u64,
        c"GPL".as_ptr() as u64,
    ]);
    bytemuck::cast_slice_mut(&mut attribute[6..])[..name.len()].copy_from_slice(name.as_bytes());
    // SAFETY: this is `BPF_PROG_LOAD`, whose two pointers are live. The descriptor is new.
    unsafe {
        let fd = libc::syscall(libc::SYS_bpf, 5, &attribute, size_of_val(&attribute));
        assert!(fd >= 0, "{}", std::io::Error::last_os_error());
        OwnedFd::from_raw_fd(fd as i32)
    }
}

pub fn a_bpf_program_that_comes_and_goes() {
    if !privileged() {
        return;
    }
    let mut names = symbolizer();
    assert_eq!(names.kernel(&[u64::MAX]), [None]);
    let name = format!("late{}", std::process::id());
    let program = load_program(&name);
    let start = address_of(&format!("_{name}\t[bpf]")).unwrap();
    let mut is_ours = |address| {
        let found = names.kernel(&[address]).remove(0);
        found.is_some_and(|s| s.name.ends_with(&name) && s.module.as_deref() == Some("bpf"))
    };
    assert!(is_ours(start + 4));
    assert!(!is_ours(start + 256));
    drop(program);
    assert!(!is_ours(start + 4));
}
