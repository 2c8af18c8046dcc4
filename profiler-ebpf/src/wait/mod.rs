//! What a sleeping thread waits for, read from the system call that it is in.
//!
//! Only the scan's own function may read the thread's memory. All else is in global functions.

mod files;
pub mod holders;

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use profiler_unwind::arch::TrapRegisters;
use profiler_unwind::kernel::Field;
use profiler_unwind::record::{SchedulerSnapshot, tag};
use profiler_unwind::wait::lock::{self, Lock, WINDOW_WORDS};
use profiler_unwind::wait::{Descriptor, MAX_DESCRIPTORS, NAMES_BYTES, Wait, call};
use profiler_unwind::{at_most, opaque};

use self::files::{NAME_BYTES, Path};
use crate::kernel::{Pointer, Struct};
use crate::memory::{OffCpuTask, Subject, UserMemory};
use crate::repeat::repeat;
use crate::{maps, records};

/// `__TASK_STOPPED`, `__TASK_TRACED` and `TASK_FROZEN`.
const NOT_WAITING: u32 = 0x4 | 0x8 | 0x8000;
/// The words of an `fd_set`, and the most entries of `poll` that are read.
const SET_WORDS: usize = 16;
const MANY: u32 = MAX_DESCRIPTORS as u32 + 1;

#[map]
static WAITING: Array<Waiting> = Array::with_max_entries(1, 0);

/// A record in the making, and the working memory for it.
#[repr(C)]
pub struct Waiting {
    wait: Wait,
    descriptors: [Descriptor; MAX_DESCRIPTORS],
    names: [u8; NAMES_BYTES + NAME_BYTES],
    names_end: u64,
    numbers: [u32; MAX_DESCRIPTORS],
    task: Pointer,
    registers: TrapRegisters,
    arguments: [u64; 3],
    /// The array of `poll`, or the sets that `select` reads and writes.
    sets: [[u64; SET_WORDS]; 2],
    window: [u64; WINDOW_WORDS],
    path: Path,
}

/// Sends a [`Wait`]. Returns whether it is for a lock, whose owner may change while the thread sleeps.
///
/// # Safety
/// No other call runs at the same time.
#[inline(always)]
pub unsafe fn report(subject: OffCpuTask, snapshot: &SchedulerSnapshot, image: u64) -> bool {
    // SAFETY: see above.
    let Some(waiting) = (unsafe { maps::entry(&WAITING, 0) }) else {
        return false;
    };
    let wait = &mut waiting.wait;
    (wait.tag, wait.tid, wait.time) = (tag::WAIT, snapshot.tid, snapshot.time);
    subject.task().0.as_number(&mut waiting.task.0);
    if (subject.user_registers().read_into(&mut waiting.registers)).is_none() {
        return false;
    }
    // SAFETY: each pointer comes from a reference.
    unsafe {
        find_call(waiting);
        read_arguments(subject, waiting);
        send_wait(waiting, image);
    }
    waiting.wait.lock != Lock::NONE
}

/// # Safety
/// `waiting` is null, or the caller's to lend.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn find_call(waiting: *mut Waiting) -> i32 {
    // SAFETY: see above.
    if let Some(waiting) = unsafe { waiting.as_mut() } {
        let state: u32 = waiting.task.get(Field::TaskState).unwrap_or(0);
        let wait = &mut waiting.wait;
        (wait.descriptors, wait.lock, wait.owner) = (0, Lock::NONE, 0);
        wait.call = match state & NOT_WAITING {
            0 => waiting.registers.call(),
            _ => call::STOPPED,
        };
        waiting.arguments = waiting.registers.arguments();
    }
    0
}

/// Copies what the call's arguments point to.
#[inline(never)]
fn read_arguments(subject: OffCpuTask, waiting: &mut Waiting) {
    let [first, second, third] = waiting.arguments;
    let [reading, writing] = &mut waiting.sets;
    let read = |address: u64, words: u32, set: &mut [u64; SET_WORDS]| {
        let place = bytemuck::bytes_of_mut(set).get_mut(..opaque(8 * words as usize));
        place.is_some_and(|place| address == 0 || subject.read_bytes(address, place))
    };
    let is_read = match waiting.wait.call {
        call::POLL => read(first, second as u32, reading),
        call::SELECT => {
            let words = (first as u32).div_ceil(64);
            read(second, words, reading) && read(third, words, writing)
        }
        call::FUTEX => {
            let (wait, memory) = (&mut waiting.wait, UserMemory(subject));
            (wait.call, wait.lock) = lock::examine(waiting.arguments, &mut waiting.window, &memory);
            if wait.lock != Lock::NONE {
                wait.owner = wait.lock.owner(&memory);
            }
            true
        }
        _ => true,
    };
    if !is_read {
        waiting.wait.descriptors = MANY;
    }
}

/// # Safety
/// `waiting` is null, or the caller's to lend.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn send_wait(waiting: *mut Waiting, image: u64) -> i32 {
    // SAFETY: see above.
    let Some(waiting) = (unsafe { waiting.as_mut() }) else {
        return 0;
    };
    holders::watch(&waiting.wait, image);
    // SAFETY: it comes from a reference.
    unsafe { list_descriptors(waiting) };
    let (count, mut bytes) = (waiting.wait.descriptors as usize, size_of::<Wait>());
    if (1..=MAX_DESCRIPTORS).contains(&count) {
        waiting.names_end = 0;
        for index in (0..MAX_DESCRIPTORS).filter(|&index| index < opaque(count)) {
            // SAFETY: the same.
            unsafe { files::describe_file(waiting, index as u64) };
        }
        let names = at_most(waiting.names_end as usize, NAMES_BYTES + NAME_BYTES);
        bytes = core::mem::offset_of!(Waiting, names) + names;
    }
    // SAFETY: the record's parts are the first members, without padding, and `bytes` stays in them.
    let record = unsafe { core::slice::from_raw_parts(core::ptr::from_ref(waiting).cast(), bytes) };
    records::send(record, false).is_some().into()
}

/// # Safety
/// `waiting` is null, or the caller's to lend.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn list_descriptors(waiting: *mut Waiting) -> i32 {
    // SAFETY: see above.
    let Some(waiting) = (unsafe { waiting.as_mut() }).filter(|it| it.wait.descriptors == 0) else {
        return 0;
    };
    let [first, second, third] = waiting.arguments.map(|argument| argument as u32);
    (waiting.numbers[0], waiting.numbers[1]) = (first, second);
    match waiting.wait.call {
        call::DESCRIPTOR | call::FILE_LOCK => waiting.wait.descriptors = 1,
        call::SENDFILE => waiting.wait.descriptors = 2,
        call::SPLICE => (waiting.wait.descriptors, waiting.numbers[1]) = (2, third),
        call::POLL => repeat(second, move |index| {
            let number = waiting.sets[0][opaque(index as usize) % SET_WORDS] as i32;
            // A negative one is passed over.
            u32::try_from(number).map_or(Some(()), |number| waiting.add(number))
        }),
        call::SELECT => repeat(first, move |number| {
            let word = opaque(number as usize / 64) % SET_WORDS;
            let of = |set: usize| match waiting.arguments[1 + set] {
                0 => 0,
                _ => waiting.sets[set][word],
            };
            match (of(0) | of(1)) >> (number % 64) & 1 {
                0 => Some(()),
                _ => waiting.add(number),
            }
        }),
        _ => {}
    }
    0
}

impl Waiting {
    /// `None` once there are too many.
    #[inline(always)]
    fn add(&mut self, number: u32) -> Option<()> {
        let count = opaque(self.wait.descriptors as usize);
        self.wait.descriptors += 1;
        *self.numbers.get_mut(count)? = number;
        Some(())
    }
}
