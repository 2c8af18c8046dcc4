//! Refuses a kernel that may freeze when a program reads user memory.
//!
//! From Linux 5.19, `CONFIG_HARDENED_USERCOPY` made that read take a lock, which the interrupted code
//! may hold. The fix is commit d319f344561d, "mm: Fix copy_from_user_nofault()". The fault cannot be
//! tried, since its symptom is a frozen host. So a kernel passes if its version has the fix, if it
//! was built without that option, or if the function's machine code shows the fix.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Result, ensure};
use aya_obj::generated::{bpf_cmd, bpf_prog_type};

use super::btf::KernelTypes;
use super::syscall;
use crate::host;

const READER: &str = "copy_from_user_nofault";
/// The fix has made the reader call this. Only on x86-64 is it a function.
const ADDED_CALLEE: &str = "nmi_uaccess_okay";
/// A kernel has this if, and only if, it was built with that option.
const CHECKER: &str = "__check_object_size";
const MAX_READER_BYTES: u64 = 1024;

pub(crate) fn check(kernel: &KernelTypes) -> Result<()> {
    let is_safe = host::kernel::is_known_to_have_fix()
        || is_unchecked(kernel)
        || calls(READER, ADDED_CALLEE).unwrap_or(false);
    ensure!(
        is_safe,
        "kernel {} may deadlock when a profiler reads a stack, and nothing shows that it has the fix: \
         upgrade to 6.1.36, 6.3.10, 6.4 or later. If your vendor has backported the fix to \
         {READER}, pass --allow-unsafe-kernel",
        host::kernel::release()
    );
    Ok(())
}

/// The reader's own entry shows that the BTF lists such functions.
fn is_unchecked(kernel: &KernelTypes) -> bool {
    kernel.function(READER).is_some() && kernel.function(CHECKER).is_none()
}

/// Whether one of the kernel's functions has a direct call of another.
fn calls(caller: &str, callee: &str) -> Option<bool> {
    let (mut start, mut end, mut target) = (None, None, None);
    // They come in the order of their addresses, which are all zero if they are hidden.
    for line in BufReader::new(File::open("/proc/kallsyms").ok()?).lines() {
        let line = line.ok()?;
        let mut words = line.split(' ');
        let address = u64::from_str_radix(words.next()?, 16)
            .ok()
            .filter(|&it| it != 0);
        end = end.or(address.filter(|&it| start.is_some_and(|start| it > start)));
        match words.nth(1)? {
            name if name == caller => start = address,
            name if name == callee => target = address,
            _ => {}
        }
    }
    let (start, target, reader) = (start?, target?, word_reader()?);
    let addresses = (start..end?.min(start + MAX_READER_BYTES)).step_by(4);
    let words = addresses.map(|address| read_word(&reader, address).map(u32::to_le_bytes));
    let code = words.collect::<Option<Vec<_>>>()?.concat();
    let ends_in = |(index, bytes): (usize, &[u8])| {
        let next = start + (index + bytes.len()) as u64;
        profiler_unwind::arch::target_of_direct_call(
            u64::from_le_bytes(bytes.try_into().ok()?),
            next,
        )
    };
    Some(
        code.windows(8)
            .enumerate()
            .filter_map(ends_in)
            .any(|it| it == target),
    )
}

/// A program that returns the four bytes of the kernel's memory at its argument, or zero.
fn word_reader() -> Option<OwnedFd> {
    // The operation, the registers, the offset and the constant.
    const CODE: [(u8, u8, i16, i32); 7] = [
        (0x79, 0x13, 0, 0),  // r3 = *(u64 *)r1
        (0xbf, 0xa1, 0, 0),  // r1 = the frame pointer
        (0x07, 0x01, 0, -8), // r1 -= 8
        (0xb7, 0x02, 0, 4),  // r2 = 4
        (0x85, 0, 0, 113),   // call bpf_probe_read_kernel
        (0x61, 0xa0, -8, 0), // r0 = the four bytes below it
        (0x95, 0, 0, 0),     // exit
    ];
    let code = CODE.map(|(operation, registers, offset, constant)| {
        let low = u64::from(operation) | u64::from(registers) << 8 | u64::from(offset as u16) << 16;
        low | u64::from(constant as u32) << 32
    });
    let mut attributes = syscall::attributes();
    // SAFETY: any bytes are valid for each member of the union.
    let load = unsafe { &mut attributes.__bindgen_anon_3 };
    load.prog_type = bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT as u32;
    (load.insns, load.insn_cnt) = (code.as_ptr() as u64, code.len() as u32);
    load.license = c"Dual MIT/GPL".as_ptr() as u64;
    // SAFETY: the code and the licence outlive the call, which only reads them.
    unsafe { syscall::create(bpf_cmd::BPF_PROG_LOAD, &mut attributes) }.ok()
}

fn read_word(reader: &OwnedFd, address: u64) -> Option<u32> {
    let mut attributes = syscall::attributes();
    attributes.test.prog_fd = reader.as_raw_fd() as u32;
    (attributes.test.ctx_in, attributes.test.ctx_size_in) = (&raw const address as u64, 8);
    // SAFETY: the argument is only read, and any bytes are valid for the result.
    unsafe {
        syscall::run(bpf_cmd::BPF_PROG_TEST_RUN, &mut attributes).ok()?;
        Some(attributes.test.retval)
    }
}
