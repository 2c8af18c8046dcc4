//! The unwind steps over memory recorded from this very thread, without privileges. The tables are
//! compiled from the real binaries, and the C library's own unwinder says what is right.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::hint::black_box;
use std::sync::Mutex;

use bytemuck::Zeroable;
use profiler_unwind::arch::TrapRegisters;
use profiler_unwind::frame::{BinaryId, CodeWord};
use profiler_unwind::memory::Memory;
use profiler_unwind::stop::Stop;
use profiler_unwind::walk::{self, Code, Walk};
use rustc_hash::FxHashMap;

use super::copy::StackCopy;
use crate::binary::tables::{self, Compiled};
use crate::process::{Process, procfs, read_memory};

struct Recording {
    registers: TrapRegisters,
    stack: Vec<u8>,
    /// Return addresses, from the caller of `record` outwards.
    backtrace: Vec<u64>,
}

static RECORDING: Mutex<Option<Recording>> = Mutex::new(None);

extern "C" fn record(_: c_int) {
    let mut addresses = vec![std::ptr::null_mut::<c_void>(); 1024];
    // SAFETY: all zeroes is a valid context, and both calls fill only what they are given.
    let (context, count) = unsafe {
        let mut context: libc::ucontext_t = std::mem::zeroed();
        libc::getcontext(&raw mut context);
        (context, libc::backtrace(addresses.as_mut_ptr(), 1024))
    };
    let of = |register: c_int| context.uc_mcontext.gregs[register as usize] as u64;
    let (rip, rsp, rbp, rbx) = (
        of(libc::REG_RIP),
        of(libc::REG_RSP),
        of(libc::REG_RBP),
        of(libc::REG_RBX),
    );
    let (mut stack, mut word) = (Vec::new(), [0; 8]);
    while stack.len() < 1 << 20
        && read_memory(std::process::id(), rsp + stack.len() as u64, &mut word)
    {
        stack.extend(word);
    }
    *RECORDING.lock().unwrap() = Some(Recording {
        registers: TrapRegisters {
            rip,
            rsp,
            rbp,
            rbx,
            ..TrapRegisters::default()
        },
        stack,
        backtrace: addresses[1..count as usize]
            .iter()
            .map(|&address| address as u64)
            .filter(|&at| at != 0)
            .collect(),
    });
}

#[inline(never)]
fn descend(depth: u32) -> u32 {
    if depth == 0 {
        // SAFETY: the signal is handled at once, on this thread, which holds no lock.
        return unsafe {
            libc::signal(libc::SIGUSR2, record as *const () as usize);
            libc::raise(libc::SIGUSR2) as u32
        };
    }
    black_box(descend(depth - 1)) + 1
}

struct Replayed {
    process: Process,
    copy: StackCopy,
    tables: FxHashMap<u64, Compiled>,
    addresses: Vec<u64>,
}

impl Memory for Replayed {
    fn read_bytes(&self, address: u64, out: &mut [u8]) -> bool {
        self.copy.read_bytes(address, out)
    }
}

impl walk::Process for Replayed {
    fn code_at(&mut self, address: u64) -> Result<Code, Stop> {
        let mapping = self.process.space.find(address).ok_or(Stop::NotCode)?;
        let compile =
            || tables::compile(&File::open(&mapping.file().unwrap().path).unwrap(), &[]).unwrap();
        let table = self
            .tables
            .entry(mapping.addresses.start)
            .or_insert_with(compile);
        let rule = Some(table.find(mapping.file_offset(address).0));
        self.addresses.push(address);
        Ok(Code {
            word: CodeWord::native(BinaryId(1), mapping.file_offset(address)),
            rule,
        })
    }

    fn push(&mut self, _: u64) -> Result<(), Stop> {
        Ok(())
    }
}

#[test]
fn the_steps_agree_with_the_c_library_through_a_signal_and_300_calls() {
    assert_eq!(descend(300), 300);
    let Recording {
        registers,
        stack,
        backtrace,
    } = RECORDING.lock().unwrap().take().unwrap();
    let mut copy = StackCopy::default();
    // Pieces of an odd size make reads cross their edges.
    for (address, piece) in (registers.rsp..).step_by(1001).zip(stack.chunks(1001)) {
        copy.add(address, piece);
    }
    let process = procfs::read(std::process::id()).unwrap();
    let mut replayed = Replayed {
        process,
        copy,
        tables: FxHashMap::default(),
        addresses: Vec::new(),
    };

    let mut walk = Walk::zeroed();
    walk.cursor.start(&registers);
    walk.restart();
    let stop = std::iter::repeat_with(|| walk.step(&mut replayed)).find_map(Result::err);

    assert_eq!(stop, Some(Stop::Root));
    assert!(backtrace.len() > 300);
    // Callers are looked up one byte back. The frame that the signal interrupted is not a caller.
    let expected = (0..)
        .zip(backtrace)
        .map(|(depth, address)| address - u64::from(depth != 1));
    assert_eq!(replayed.addresses[1..], Vec::from_iter(expected));
}
