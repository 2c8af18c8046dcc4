//! Writes a jitdump, as `tools/perf/Documentation/jitdump-specification.txt` in Linux has it.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

const MAGIC: u32 = 0x4a69_5444;
const VERSION: u32 = 1;
const HEADER_BYTES: u32 = 40;
#[cfg(target_arch = "x86_64")]
const MACHINE: u16 = libc::EM_X86_64;
#[cfg(target_arch = "aarch64")]
const MACHINE: u16 = libc::EM_AARCH64;
const LOAD: u32 = 0;
const DEBUG_INFO: u32 = 2;
/// How many names are tried. Earlier processes with this PID leave their files behind.
const ATTEMPTS: u32 = 1000;

pub struct Method<'a> {
    pub name: &'a CStr,
    pub code: &'a [u8],
    pub source: &'a CStr,
    /// An offset into the code, and the line that starts there.
    pub lines: Vec<(u32, u32)>,
}

pub struct Dump {
    file: File,
    methods: u64,
}

fn now() -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the call writes only to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Never opens a file that is there already, which in a shared folder could be anyone's link.
fn create_file(pid: u32) -> io::Result<File> {
    let folder = std::env::var_os("JITDUMPDIR").map_or_else(std::env::temp_dir, PathBuf::from);
    let mut options = File::options();
    options.read(true).write(true).create_new(true).mode(0o600);
    let mut error = ErrorKind::AlreadyExists.into();
    for attempt in 0..ATTEMPTS {
        let name = match attempt {
            0 => format!("jit-{pid}.dump"),
            _ => format!("jit-{pid}-{attempt}.dump"),
        };
        match options.open(folder.join(name)) {
            Ok(file) => return Ok(file),
            Err(other) => error = other,
        }
        if error.kind() != ErrorKind::AlreadyExists {
            break;
        }
    }
    Err(io::Error::other(format!("{}: {error}", folder.display())))
}

impl Dump {
    pub fn create() -> io::Result<Self> {
        let pid = std::process::id();
        let mut file = create_file(pid)?;
        let mut header = [MAGIC, VERSION, HEADER_BYTES, MACHINE.into(), 0, pid]
            .map(u32::to_ne_bytes)
            .concat();
        header.extend([now(), 0].map(u64::to_ne_bytes).concat());
        file.write_all(&header)?;

        // Profilers find the file by this mapping, which therefore stays for good.
        let (anywhere, access) = (std::ptr::null_mut(), libc::PROT_READ | libc::PROT_EXEC);
        let (length, descriptor) = (header.len(), file.as_raw_fd());
        // SAFETY: it is a new mapping, which nothing reads.
        match unsafe { libc::mmap(anywhere, length, access, libc::MAP_PRIVATE, descriptor, 0) } {
            libc::MAP_FAILED => Err(io::Error::other(format!(
                "{}; set JITDUMPDIR to a folder that is not mounted noexec",
                io::Error::last_os_error()
            ))),
            _ => Ok(Self { file, methods: 0 }),
        }
    }

    pub fn add(&mut self, method: &Method) -> io::Result<()> {
        let address = method.code.as_ptr() as u64;
        let mut records = Vec::new();
        if !method.lines.is_empty() {
            let count = method.lines.len() as u64;
            let mut table = [address, count].map(u64::to_ne_bytes).concat();
            for &(offset, line) in &method.lines {
                table.extend((address + u64::from(offset)).to_ne_bytes());
                table.extend([line, 0].map(u32::to_ne_bytes).concat());
                table.extend(method.source.to_bytes_with_nul());
            }
            push_record(&mut records, DEBUG_INFO, &table)?;
        }
        // SAFETY: the call has no preconditions.
        let thread = unsafe { libc::syscall(libc::SYS_gettid) } as u32;
        let mut load = [std::process::id(), thread].map(u32::to_ne_bytes).concat();
        let size = method.code.len() as u64;
        load.extend(
            [address, address, size, self.methods]
                .map(u64::to_ne_bytes)
                .concat(),
        );
        load.extend(method.name.to_bytes_with_nul());
        load.extend(method.code);
        push_record(&mut records, LOAD, &load)?;
        self.methods += 1;
        self.file.write_all(&records)
    }
}

fn push_record(records: &mut Vec<u8>, kind: u32, body: &[u8]) -> io::Result<()> {
    const PREFIX_BYTES: usize = 16;
    let size = u32::try_from(PREFIX_BYTES + body.len()).map_err(io::Error::other)?;
    records.extend([kind, size].map(u32::to_ne_bytes).concat());
    records.extend(now().to_ne_bytes());
    records.extend(body);
    Ok(())
}
