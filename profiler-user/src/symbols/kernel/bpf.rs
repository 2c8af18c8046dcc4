//! Where the machine code of each loaded BPF program lies. Listing programs needs `CAP_SYS_ADMIN`;
//! without it they have no names, since their lengths are unknown.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use bytemuck::{Pod, Zeroable};

use crate::symbols::hex;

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

pub struct Function {
    program: u32,
    length: u32,
    pub name: String,
    /// Whether kallsyms, which has the untruncated name, has been read since the program appeared.
    pub looked_up: bool,
}

#[derive(Default)]
pub struct Programs {
    ids: BTreeSet<u32>,
    functions: BTreeMap<u64, Function>,
}

impl Programs {
    pub fn refresh(&mut self) {
        let ids: BTreeSet<_> = std::iter::successors(next_id(0), |&id| next_id(id)).collect();
        self.functions.retain(|_, f| ids.contains(&f.program));
        for &id in ids.difference(&self.ids) {
            self.functions.extend(functions(id).into_iter().flatten());
        }
        self.ids = ids;
    }

    pub fn find(&self, address: u64) -> Option<&Function> {
        let (start, function) = self.functions.range(..=address).next_back()?;
        (address - start < function.length.into()).then_some(function)
    }

    pub fn rename(&mut self, address: u64, name: &str) {
        if let Some(function) = self.functions.get_mut(&address) {
            name.clone_into(&mut function.name);
        }
    }

    pub fn mark_looked_up(&mut self) {
        (self.functions.values_mut()).for_each(|function| function.looked_up = true);
    }
}

fn next_id(after: u32) -> Option<u32> {
    let mut attribute = [after, 0, 0];
    // SAFETY: this command takes no pointers.
    unsafe { bpf(BPF_PROG_GET_NEXT_ID, &mut attribute) }.map(|_| attribute[1])
}

fn functions(program: u32) -> Option<Vec<(u64, Function)>> {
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
    let short_name = String::from_utf8_lossy(short_name);
    let name = format!("bpf_prog_{}_{short_name}", hex(&info.tag));
    let function = |length| Function {
        program,
        length,
        name: name.trim_end_matches('_').to_owned(),
        looked_up: false,
    };
    let known = starts.into_iter().zip(lengths).filter(|&(at, _)| at != 0);
    Some(known.map(|(at, length)| (at, function(length))).collect())
}

/// # Safety
/// Any pointer in `attribute` must be valid for what `command` does with it.
unsafe fn bpf<T: Pod>(command: u32, attribute: &mut T) -> Option<i32> {
    // SAFETY: the kernel touches only `size_of::<T>()` bytes, and what the caller vouches for.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, attribute as *mut T, size_of::<T>()) };
    (result >= 0).then_some(result as i32)
}
