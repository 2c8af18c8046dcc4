//! Memory: an address space's size, and what happens to it without a fault: `mremap` and OOM kills.

use aya_ebpf::helpers::generated::{bpf_get_current_task, bpf_ktime_get_ns};
use bytemuck::Zeroable;
use profiler_unwind::arch::TrapRegisters;
use profiler_unwind::kernel::{Field, huge_page_bytes, selected};
use profiler_unwind::resident::{Move, OomKill, Resident, tag};

use crate::kernel::{Pointer, Struct, offset};
use crate::maps::{self, config};
use crate::memory::{CurrentTask, Subject};
use crate::pace::Pace;
use crate::records;
use crate::task::Task;

const MREMAP_FIXED: u64 = 2;
/// More than there are cgroup controllers, and the deepest cgroup whose limits are all read.
const CONTROLLERS: u64 = 20;
const MAX_DEPTH: u32 = 16;
/// A cgroup without a limit has the most pages that a signed number of bytes can stand for.
const NO_LIMIT: u64 = i64::MAX as u64;

/// Each CPU may hold back a few dozen pages of each count.
#[inline(always)]
pub fn read_resident(mm: Pointer, out: &mut Resident) {
    // From Linux 6.2 each is a `percpu_counter`, which ends with a pointer.
    let (first, stride) = if offset(Field::PlainResident) == Field::ABSENT.into() {
        (offset(Field::CounterValue), offset(Field::CounterEnd) + 8)
    } else {
        (0, 8)
    };
    let counts = mm.at(Field::MmResident).plus(first);
    for (index, pages) in (0..).zip(out) {
        let count: u64 = counts.plus(index * stride).read().unwrap_or(0);
        // Zero if it is negative, and without a branch.
        *pages = count & (profiler_unwind::opaque((count >> 63) as usize) as u64).wrapping_sub(1);
    }
}

/// The kernel has found room at `address`, perhaps for `mremap`.
///
/// A tracepoint at the call's return would slow every system call on the host.
#[inline(always)]
pub fn found_room(address: u64, request: Pointer) -> Option<()> {
    report_move(|[.., new_size, flags, _]| {
        (flags & MREMAP_FIXED == 0 && address as i64 > 0).then_some(())?;
        // To align a mapping, the kernel asks for a huge page more, and keeps the upper end.
        let huge = huge_page_bytes(config!(page_shift));
        let is_padded = request.get::<u64>(Field::RoomLength)? >= new_size.wrapping_add(huge);
        Some(match is_padded {
            true => (address + huge) & !(huge - 1),
            false => address,
        })
    })
}

/// The kernel changes a tree of mappings, perhaps for an `mremap` that names its own destination.
#[inline(always)]
pub fn changes_mappings() -> Option<()> {
    report_move(|[.., flags, to]| (flags & MREMAP_FIXED != 0).then_some(to))
}

#[inline(always)]
fn report_move(destination: impl FnOnce([u64; 5]) -> Option<u64>) -> Option<()> {
    let (task, saved) = (Task::current(), CurrentTask.user_registers());
    let call: u64 = saved.plus(TrapRegisters::CALL as u64).read()?;
    TrapRegisters::is_mremap(call).then_some(())?;
    let pid = task.selected_ids()?.pid;
    let image = task.image(pid)?;
    Pace::known(image)?;
    let arguments = saved.read::<TrapRegisters>()?.mremap_arguments()?;
    let [from, old_size, new_size, ..] = arguments;
    let record = Move {
        tag: tag::MOVE,
        pid,
        // SAFETY: the helper has no preconditions.
        time: unsafe { bpf_ktime_get_ns() },
        image,
        from,
        to: destination(arguments)?,
        old_size,
        new_size,
    };
    records::send(bytemuck::bytes_of(&record), false)
}

/// `victim` is a task or, in older kernels, its number in the first PID namespace.
#[inline(always)]
pub fn report_kill(victim: u64) -> Option<()> {
    let (mut kill, current) = (OomKill::zeroed(), Task::current());
    // SAFETY: the helper has no preconditions.
    (kill.tag, kill.time) = (tag::OOM_KILL, unsafe { bpf_ktime_get_ns() });
    let task = if victim >= selected::PIDS as u64 {
        Some(Task(Pointer(victim)))
    } else if u64::from(current.leader()?.0.get::<u32>(Field::TaskNumber)?) == victim {
        // SAFETY: the helper has no preconditions.
        Some(Task(Pointer(unsafe { bpf_get_current_task() })))
    } else {
        None
    };
    if let Some(task) = task {
        kill.pid = task.selected_ids()?.pid;
        read_resident(task.mm()?, &mut kill.resident);
        kill.limit = memory_counter(task).and_then(limit).unwrap_or(0);
    } else {
        (maps::CONTROL.get(0)?.level == 0).then_some(())?;
        kill.pid = victim as u32;
    }
    records::send(bytemuck::bytes_of(&kill), true)
}

/// The `page_counter` of the task's memory cgroup, in either version of cgroups.
#[inline(never)]
fn memory_counter(task: Task<Pointer>) -> Option<Pointer> {
    (offset(Field::GroupMemory) != Field::ABSENT.into()).then_some(())?;
    let states = task.0.follow(Field::TaskCgroups)?.at(Field::SetStates);
    (0..CONTROLLERS).find_map(|index| {
        let state = Pointer(states.plus(8 * index).read()?);
        let name = (state.follow(Field::StateController)?).follow(Field::ControllerName)?;
        let is_memory = name.read::<u64>()? << 8 == u64::from_ne_bytes(*b"\0memory\0");
        // The state is the first member of a `mem_cgroup`.
        is_memory.then(|| state.at(Field::GroupMemory))
    })
}

#[inline(never)]
fn limit(mut counter: Pointer) -> Option<u64> {
    let mut pages = u64::MAX;
    for _ in 0..MAX_DEPTH {
        pages = pages.min(counter.get(Field::CounterMax)?);
        let Some(parent) = counter.follow(Field::CounterParent) else {
            break;
        };
        counter = parent;
    }
    (pages < NO_LIMIT >> config!(page_shift)).then(|| pages << config!(page_shift))
}
