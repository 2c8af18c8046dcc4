//! Finds out whether a sampled thread holds a lock that another has been seen to wait for.
//!
//! A waiter leaves its lock under the owner's name. That thread's later samples then read the lock
//! themselves, so a stack is called a holder's only if the lock was held at that very stack.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use profiler_unwind::kernel::Field;
use profiler_unwind::record::tag;
use profiler_unwind::wait::lock::{Lock, owner_hint};
use profiler_unwind::wait::{HOLDER_SLOTS, Holding, Wait};
use profiler_unwind::{mix, opaque};

use crate::kernel::Struct;
use crate::maps::{self, Shared};
use crate::memory::{CurrentTask, OffCpuTask, Subject, UserMemory};
use crate::records;
use crate::scratch::Scratch;

/// Stands for a thread's id in the key of an interpreter's lock, which all threads take in turn.
const ANY_THREAD: u64 = 0;

/// Two locks for each key, since a thread may hold one inside another.
#[map]
static HOLDERS: Array<[Watched; 2]> = Array::with_max_entries(1, 0);

/// Only a scan writes it. What a race makes of it is checked against the lock itself.
#[repr(C)]
struct Watched {
    key: Shared<u64>,
    lock: Shared<Lock>,
    /// As a waiter has read it last; zero once that thread has been found without the lock.
    owner: Shared<u64>,
}

#[inline(always)]
fn slot(key: u64) -> Option<&'static [Watched; 2]> {
    HOLDERS.get((key >> 32) as u32 % HOLDER_SLOTS)
}

#[inline(always)]
pub(super) fn watch(wait: &Wait, image: u64) {
    let key = match wait.lock.is_of_interpreter() {
        _ if wait.owner == 0 => return,
        true => mix(image, ANY_THREAD),
        false => mix(image, wait.owner),
    };
    if let Some(pair) = slot(key) {
        let known = pair.iter().position(|it| it.lock.get() == wait.lock);
        let watched = &pair[opaque(known.unwrap_or(wait.time as usize >> 10)) % 2];
        watched.key.set(key);
        watched.lock.set(wait.lock);
        watched.owner.set(wait.owner);
    }
}

/// Sends a [`Holding`] for each watched lock that the running task has.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn report_held(pid: u32, tid: u32, time: u64) -> i32 {
    let Some(image) = CurrentTask.task().image(pid) else {
        return 0;
    };
    report(CurrentTask, image, (tid, time), false, 0);
    0
}

/// The same, for the task that a scan has reached.
#[inline(never)]
pub fn report_off_cpu(subject: OffCpuTask, scratch: &Scratch, image: u64) {
    let snapshot = &scratch.snapshot;
    let (moment, is_unchanged) = ((snapshot.tid, snapshot.time), snapshot.unchanged != 0);
    report(subject, image, moment, is_unchanged, scratch.switches);
}

#[inline(always)]
fn report(
    subject: impl Subject,
    image: u64,
    (tid, time): (u32, u64),
    is_unchanged: bool,
    switches: u64,
) -> Option<()> {
    let task = subject.task();
    let (_, _, own_id) = task.own_namespace()?;
    for name in [own_id, ANY_THREAD] {
        let key = mix(image, name);
        for watched in slot(key)? {
            if watched.key.get() != key {
                continue;
            }
            let owner = if name == ANY_THREAD {
                let hint = owner_hint(image, task.0.get(Field::TaskThreadPointer)?);
                // SAFETY: the value is copied at once. If its place has been reused, it matches no owner.
                unsafe { maps::HINTS.get(hint) }.copied()?
            } else {
                name
            };
            // Idle threads are many, and one that has not run has taken no lock.
            if is_unchanged && watched.owner.get() != owner {
                continue;
            }
            let lock = watched.lock.get();
            if lock.owner(&UserMemory(subject)) == owner && subject.has_kept_still(switches) {
                let holding = Holding {
                    tag: tag::HOLDING,
                    tid,
                    time,
                    lock,
                    owner,
                };
                records::send(bytemuck::bytes_of(&holding), false)?;
            } else if is_unchanged {
                watched.owner.set(0);
            }
        }
    }
    Some(())
}
