//! The BPF programs that are loaded now. Listing them needs `CAP_SYS_ADMIN`.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use bytemuck::{Pod, Zeroable};

use super::Function;

const BPF_PROG_GET_NEXT_ID: u32 = 11;
const BPF_PROG_GET_FD_BY_ID: u32 = 13;
const BPF_OBJ_GET_INFO_BY_FD: u32 = 15;
/// The kernel's `BPF_MAX_SUBPROGS`, and the main function.
const MAX_FUNCTIONS: usize = 257;

/// The start of `struct bpf_prog_info`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ProgramInfo {
    kind_and_id: [u32; 2],
    tag: [u8; 8],
    instructions_to_maps: [u64; 6],
    name: [u8; 16],
    device_and_namespace: [u64; 3],
    nr_jited_ksyms: u32,
    nr_jited_func_lens: u32,
    jited_ksyms: u64,
    jited_func_lens: u64,
}

/// Each function of each program, and whether only [`full_names`] has its exact name.
pub(super) fn loaded() -> impl Iterator<Item = (Function, bool)> {
    let programs = std::iter::successors(next_id(0), |&id| next_id(id));
    programs.filter_map(functions).flatten()
}

/// The start and the name of each function. This reads all of the kernel's symbols, so it is slow.
pub(super) fn full_names() -> impl Iterator<Item = (u64, String)> {
    let file = File::open("/proc/kallsyms").map(|file| BufReader::with_capacity(64 << 10, file));
    let lines = file.into_iter().flat_map(|file| file.split(b'\n'));
    lines.map_while(Result::ok).filter_map(|line| {
        let line = str::from_utf8(line.strip_suffix(b"\t[bpf]")?).ok()?;
        let (address, name) = line.split_once(" t ")?;
        Some((u64::from_str_radix(address, 16).ok()?, name.to_owned()))
    })
}

fn next_id(after: u32) -> Option<u32> {
    let mut attribute = [after, 0, 0];
    // SAFETY: this command takes no pointers.
    unsafe { bpf(BPF_PROG_GET_NEXT_ID, &mut attribute) }.map(|_| attribute[1])
}

fn functions(program: u32) -> Option<Vec<(Function, bool)>> {
    // SAFETY: this command takes no pointers, and returns a descriptor that nothing else owns.
    let fd = unsafe { OwnedFd::from_raw_fd(bpf(BPF_PROG_GET_FD_BY_ID, &mut [program, 0, 0])?) };
    let mut starts = [0u64; MAX_FUNCTIONS];
    let mut lengths = [0u32; MAX_FUNCTIONS];
    let mut info = ProgramInfo {
        nr_jited_ksyms: MAX_FUNCTIONS as u32,
        nr_jited_func_lens: MAX_FUNCTIONS as u32,
        jited_ksyms: starts.as_mut_ptr() as u64,
        jited_func_lens: lengths.as_mut_ptr() as u64,
        ..ProgramInfo::zeroed()
    };
    let fd_and_size = fd.as_raw_fd() as u64 | (size_of::<ProgramInfo>() as u64) << 32;
    let mut attribute = [fd_and_size, &raw mut info as u64];
    // SAFETY: `info` and both arrays outlive the call, and are as large as the kernel is told.
    unsafe { bpf(BPF_OBJ_GET_INFO_BY_FD, &mut attribute) }?;

    let short_name = info.name.split(|&byte| byte == 0).next()?;
    // The program's name is cut to fit its field, and is only that of the first function.
    let is_inexact = short_name.len() == info.name.len() - 1 || info.nr_jited_ksyms > 1;
    let (tag, short_name) = (
        u64::from_be_bytes(info.tag),
        String::from_utf8_lossy(short_name),
    );
    let name = format!("bpf_prog_{tag:016x}_{short_name}");
    let function = |(start, length)| {
        let name = name.trim_end_matches('_').as_bytes();
        (Function::new(start, length, name), is_inexact)
    };
    let known = starts.into_iter().zip(lengths).filter(|&(at, _)| at != 0);
    Some(known.map(function).collect())
}

/// # Safety
/// Any pointer in `attribute` must be valid for what `command` does with it.
unsafe fn bpf<T: Pod>(command: u32, attribute: &mut T) -> Option<i32> {
    // SAFETY: the kernel touches only `size_of::<T>()` bytes, and what the caller vouches for.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, attribute as *mut T, size_of::<T>()) };
    (result >= 0).then_some(result as i32)
}
