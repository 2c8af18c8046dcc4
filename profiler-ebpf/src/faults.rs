//! Memory: samples the faults that bring in [witnesses](profiler_unwind::resident).
//!
//! This runs at every fault on the host, so most must get no further than one hash.

use aya_ebpf::helpers::generated::{
    bpf_get_current_pid_tgid, bpf_get_smp_processor_id, bpf_ktime_get_ns,
};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, PerCpuArray};
use profiler_unwind::arch::FaultCause;
use profiler_unwind::kernel::{Field, huge_page_bytes};
use profiler_unwind::resident::{self, ANONYMOUS, BLOCK_SHIFT, Fault, flag, tag, witness};
use profiler_unwind::{mix, opaque};

use crate::kernel::{Pointer, Struct};
use crate::maps::{self, Shared, config};
use crate::memory::{CurrentTask, Subject};
use crate::pace::{self, Pace};
use crate::scratch::Scratch;
use crate::task::{Ids, Task};
use crate::{records, rules, sample, spaces, wall};

/// Set in `mm_struct.flags` once any mapping may have transparent huge pages.
const MMF_VM_HUGEPAGE: u64 = 1 << 17;
/// `VM_PFNMAP`, `VM_IO` and `VM_HUGETLB`: their pages are no part of the resident size.
const UNCOUNTED: u64 = 0x400 | 0x4000 | 0x40_0000;
const VM_NOHUGEPAGE: u64 = 0x4000_0000;
const TMPFS_MAGIC: u64 = 0x0102_1994;

/// By process and range of one huge page: a hash of the two, and the page that faulted last.
#[map]
static REGIONS: Array<Shared<u64>> = Array::with_max_entries(1, 0);
#[map]
static PENDING: PerCpuArray<Pending> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
pub struct Pending {
    fault: Fault,
    /// With [`flag::HUGE`], a page of the range that was resident once, or the faulting one.
    earlier: u64,
    cause: FaultCause,
}

#[inline(always)]
fn huge_pages() -> u64 {
    huge_page_bytes(config!(page_shift)) >> config!(page_shift)
}

#[inline(always)]
pub fn notice(address: u64, cause: FaultCause) -> Option<()> {
    let task = Task::current();
    // With faults disabled nothing is brought in. That is also how walks read memory.
    (cause.is_from_user()
        || FaultCause::is_user_address(address)
            && task.0.get::<u32>(Field::TaskFaultsDisabled)? == 0)
        .then_some(())?;
    // SAFETY: the helper has no preconditions.
    let key = config!(seed) ^ unsafe { bpf_get_current_pid_tgid() } >> 32 << 42;
    let page = address >> config!(page_shift);
    let earlier = may_fill_huge_page(task, key, page).filter(|_| !cause.is_present());
    let may_map_around = !cause.is_write() && !cause.is_present();
    (witness(key, page >> BLOCK_SHIFT) == page || may_map_around || earlier.is_some())
        .then_some(())?;

    // SAFETY: the value is this CPU's, and no other fault is noticed there before this one ends.
    let pending = unsafe { &mut *PENDING.get_ptr_mut(0)? };
    pending.cause = cause;
    let fault = &mut pending.fault;
    (fault.key, fault.page, pending.earlier) = (key, page, earlier.unwrap_or(page));
    fault.flags = u32::from(cause.is_write()) * flag::WRITE
        + u32::from(cause.is_present()) * flag::PRESENT
        + u32::from(earlier.is_some()) * flag::HUGE;
    // SAFETY: the helper has no preconditions.
    let cpu = unsafe { bpf_get_smp_processor_id() };
    let slot = config!(cpu_limit) + 1 + cpu;
    // SAFETY: the slot is for this CPU's faults, and a fault in a walk has been turned away above.
    let scratch = unsafe { Scratch::of(slot) }?;
    (scratch.sample.cpu, scratch.sample.slot) = (cpu, slot);
    // SAFETY: both come from references.
    (opaque(unsafe { choose_fault(scratch, pending) } as usize) != 0).then_some(())?;
    send(scratch, &pending.fault)
}

/// [`Pending::earlier`], unless the fault cannot be the first in its range.
#[inline(always)]
fn may_fill_huge_page(task: Task, key: u64, page: u64) -> Option<u64> {
    let flags: u64 = task.0.follow(Field::TaskMm)?.get(Field::MmFlags)?;
    (flags & MMF_VM_HUGEPAGE != 0).then_some(())?;
    let mask = huge_pages() - 1;
    let hash = mix(!key, page & !mask);
    let slot = REGIONS.get((hash >> 32) as u32 % resident::REGIONS)?;
    let (last, this) = (slot.get(), hash & !mask | page & mask);
    slot.set(this);
    match last.abs_diff(this) {
        1 => None,
        _ if last ^ this > mask => Some(page),
        _ => Some(page & !mask | last & mask),
    }
}

#[inline(always)]
fn send(scratch: &mut Scratch, fault: &Fault) -> Option<()> {
    // SAFETY: the key is this program's.
    let counters = unsafe { maps::counters(resident::COUNTERS) }?;
    (scratch.sample.state, scratch.sample.period) = (resident::STATE, 0);
    scratch.kernel.clear();
    let (pid, tid) = (scratch.sample.pid, scratch.sample.tid);
    // Without its stack, the fault still takes the page from its last owner.
    let _ = sample::take(scratch, CurrentTask, Ids { pid, tid }, counters);
    // SAFETY: the helper has no preconditions.
    counters.nanos += unsafe { bpf_ktime_get_ns() }.wrapping_sub(scratch.sample.time);
    // Otherwise the sample has only asked about the rules.
    (scratch.undecided == 0).then_some(())?;
    records::send(bytemuck::bytes_of(fault), fault.flags & flag::GROWN != 0)
}

/// Returns 1, with the fault completed, if it is to be sampled.
///
/// # Safety
/// Each pointer is null, or the caller's to lend.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn choose_fault(scratch: *mut Scratch, pending: *mut Pending) -> i32 {
    // SAFETY: see above.
    let both = unsafe { scratch.as_mut().zip(pending.as_mut()) };
    let chosen = both.and_then(|(scratch, pending)| choose(scratch, pending));
    chosen.is_some().into()
}

#[inline(always)]
fn choose(scratch: &mut Scratch, pending: &mut Pending) -> Option<()> {
    let (task, fault) = (Task::current(), &mut pending.fault);
    let ids = task.selected_ids()?;
    (scratch.sample.pid, scratch.sample.tid) = (ids.pid, ids.tid);
    wall::is_chosen(scratch.sample.cpu).then_some(())?;
    rules::admit(scratch, task)?;
    fault.image = task.image(ids.pid)?;
    // SAFETY: the helper has no preconditions.
    scratch.sample.time = unsafe { bpf_ktime_get_ns() };
    fault.level = Pace::of(task, fault.image, scratch.sample.time)?.level(scratch.sample.time);
    task.mm()?.as_number(&mut scratch.code.mm.0);
    // SAFETY: both come from references.
    (opaque(unsafe { examine_fault(scratch, pending) } as usize) != 0).then_some(())?;

    let (fault, time) = (&mut pending.fault, scratch.sample.time);
    (fault.tag, fault.pid) = (tag::FAULT, scratch.sample.pid);
    fault.ticket = resident::ticket(time, scratch.sample.cpu);
    spaces::read_resident(scratch.code.mm, &mut fault.resident);
    let pace = Pace::of(task, fault.image, time)?;
    if pace.has_grown(fault.resident[ANONYMOUS] << config!(page_shift), time) {
        fault.flags |= flag::GROWN;
    }
    pace.charge(task, time, fault.flags & flag::HUGE != 0);
    fault.level = pace.level(time);
    Some(())
}

/// Returns 1 if the fault may bring in the witness of a block that is watched.
///
/// # Safety
/// Each pointer is null, or the caller's to lend.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn examine_fault(scratch: *mut Scratch, pending: *mut Pending) -> i32 {
    // SAFETY: see above.
    let both = unsafe { scratch.as_mut().zip(pending.as_mut()) };
    let found = both.and_then(|(scratch, pending)| examine(scratch, pending));
    found.is_some().into()
}

#[inline(always)]
fn examine(scratch: &mut Scratch, pending: &mut Pending) -> Option<()> {
    let (fault, shift) = (&mut pending.fault, config!(page_shift));
    let may_read = scratch.undecided == 0;
    // A failed read takes as long as a fault.
    let is_there = |page: u64| may_read && CurrentTask.read::<u8>(page << shift).is_some();
    let (page, block) = (fault.page, fault.page >> BLOCK_SHIFT);
    let lost = resident::losses::<{ pace::HUGE_LEVEL }>(fault.key, block)
        & ((1 << (fault.level % 64)) - 1);
    let cause = pending.cause;
    let read = |pc| match cause.is_from_user() {
        true => may_read.then(|| CurrentTask.read(pc))?,
        false => Pointer(pc).read(),
    };
    if (lost == 0 || fault.flags & flag::HUGE != 0)
        && let Some(writes) = cause.instruction_writes(read)
    {
        fault.flags |= u32::from(writes) * flag::WRITE;
        if is_there(page) {
            fault.flags = fault.flags & !flag::HUGE | flag::PRESENT;
        }
    }
    // Some block of a huge page wins the rounds that are played inside it.
    if fault.flags & flag::HUGE != 0
        && (lost >= huge_pages() >> BLOCK_SHIFT
            || pending.earlier != page && is_there(pending.earlier))
    {
        fault.flags &= !flag::HUGE;
    }
    let own = witness(fault.key, block);
    let may_map_around = fault.flags & (flag::WRITE | flag::PRESENT) == 0;
    (fault.flags & flag::HUGE != 0 || lost == 0 && (own == page || may_map_around)).then_some(())?;

    let Some(vma) = scratch.code.search.find(scratch.code.mm, page << shift) else {
        // A stack that is about to grow has no mapping there yet.
        fault.flags &= !flag::HUGE;
        return (lost == 0 && own == page).then_some(());
    };
    (vma.flags() & UNCOUNTED == 0).then_some(())?;
    let (pages, file) = (vma.start >> shift..vma.end >> shift, vma.file());
    let (first, last) = (page & !(huge_pages() - 1), page | (huge_pages() - 1));
    if fault.flags & flag::HUGE != 0
        && file.is_none()
        && vma.flags() & VM_NOHUGEPAGE == 0
        && pages.start <= first
        && last < pages.end
        && !is_there(first)
        && !is_there(last)
        && !is_there(first + huge_pages() / 2)
    {
        return Some(());
    }
    fault.flags &= !flag::HUGE;
    let maps_witness =
        || may_map_around && file.is_some() && pages.contains(&own) && !is_there(own);
    (lost == 0 && (own == page || maps_witness())).then_some(())?;
    fault.page = own;
    if let Some(file) = file {
        fault.flags |= flag::FILE | (u32::from(is_in_memory(file) == Some(true)) * flag::SHARED);
    }
    Some(())
}

#[inline(always)]
fn is_in_memory(file: Pointer) -> Option<bool> {
    let system = file.follow(Field::FileInode)?.follow(Field::InodeSuper)?;
    Some(system.get::<u64>(Field::SuperMagic)? == TMPFS_MAGIC)
}
