//! Wall time: one thread's part of a scan. It is sampled if it is not running.

use aya_ebpf::helpers::generated::{bpf_get_task_stack, bpf_ktime_get_ns};
use profiler_unwind::kernel::{CPU_WORDS, Field, OFF_CPU_SLOTS, counters};
use profiler_unwind::record::{SchedulerSnapshot, state, tag};
use profiler_unwind::stop::Stop;
use profiler_unwind::{mix, opaque};

use crate::kernel::Struct;
use crate::maps::{self, config};
use crate::memory::{OffCpuTask, Subject};
use crate::scratch::Scratch;
use crate::task::Task;
use crate::{records, rules, sample, wait};

const TASK_UNINTERRUPTIBLE: u32 = 0x2;
const TASK_WAKING: u32 = 0x200;
const TASK_NOLOAD: u32 = 0x400;
/// A thread that never runs is still walked every 2^36 ns, about a minute, in case its name or
/// what is known of its code has changed.
const REFRESH_BITS: u32 = 36;
/// Added to the stamp of a thread that waits for a lock, whose owner is read at every scan.
const AWAITS_LOCK: u64 = 1;
/// Spoils a stamp, so that its thread is walked once more.
const RETRY: u64 = 1 << 32;

/// `scan` is the same for all threads of one pass.
///
/// # Safety
/// No other call runs at the same time.
#[inline(always)]
pub unsafe fn scan(subject: OffCpuTask, scan: u64) -> Option<()> {
    let slot = config!(cpu_limit);
    // SAFETY: no CPU has this slot.
    let scratch = unsafe { Scratch::of(slot) }?;
    let task = subject.task();
    let ids = task.selected_ids()?;
    task.mm()?;
    let known = maps::OFF_CPU.get(ids.tid % OFF_CPU_SLOTS)?;
    let last_seen = known.get();
    known.set(0);
    let cpu: u32 = task.0.get_if_known(Field::TaskCpu).unwrap_or(0);
    is_chosen(cpu).then_some(())?;
    rules::admit(scratch, task)?;

    scratch.switches = task.switches()?;
    let snapshot = &mut scratch.snapshot;
    (snapshot.tag, snapshot.tid, snapshot.scan) = (tag::SNAPSHOT, ids.tid, scan);
    read_accounts(task, snapshot)?;
    let period = snapshot.time.wrapping_add(u64::from(ids.tid) << 30) >> REFRESH_BITS;
    let plan = crate::requests::version(task, ids.pid);
    let stamp = mix(
        mix(snapshot.born ^ plan, scratch.switches),
        period << 32 | u64::from(snapshot.state),
    ) & !AWAITS_LOCK;
    snapshot.unchanged = u32::from(stamp == last_seen & !AWAITS_LOCK);
    let sent = records::send(bytemuck::bytes_of(snapshot), false);
    if snapshot.state == state::RUNNING {
        return Some(());
    }
    // SAFETY: the key is this program's.
    let counters = unsafe { maps::counters(counters::WALL) }?;
    if sent.is_none() {
        counters.taken += 1;
        counters.buffer_full += 1;
        return Some(());
    }
    scratch.stamp = stamp;
    scratch.retry = RETRY * u64::from((stamp ^ last_seen) & !AWAITS_LOCK != RETRY);
    if scratch.undecided == 0 {
        let (image, snapshot) = (task.image(ids.pid)?, &scratch.snapshot);
        let may_differ = snapshot.unchanged == 0 || last_seen & AWAITS_LOCK != 0;
        if may_differ
            && snapshot.state != state::RUNNABLE
            // SAFETY: no other scan runs.
            && unsafe { wait::report(subject, snapshot, image) }
        {
            scratch.stamp |= AWAITS_LOCK;
        }
        wait::holders::report_off_cpu(subject, scratch, image);
    }
    if scratch.snapshot.unchanged != 0 {
        counters.taken += 1;
        known.set(scratch.stamp);
        return Some(());
    }

    let (sample, snapshot) = (&mut scratch.sample, &scratch.snapshot);
    (sample.time, sample.cpu, sample.slot) = (snapshot.time, cpu, slot);
    (sample.state, sample.period) = (snapshot.state, 0);
    // SAFETY: `words` has room for `bytes`.
    scratch
        .kernel
        .fill(|words, bytes| unsafe { bpf_get_task_stack(subject.typed(), words, bytes, 0) });
    sample::take(scratch, subject, ids, counters)?;
    let stop = scratch.user.header.stop;
    if stop != Stop::Handover as u32 && stop != Stop::Woke as u32 && scratch.undecided == 0 {
        // By the next scan, another thread or the agent has said whose generated code that was.
        let has_lacked_owner = scratch.handover.walk.has_lacked_owner();
        known.set(scratch.stamp ^ (scratch.retry * u64::from(has_lacked_owner)));
    }
    Some(())
}

#[inline(always)]
pub fn is_chosen(cpu: u32) -> bool {
    let word = opaque(cpu as usize / 64);
    word >= CPU_WORDS || config!(spared_cpus[word]) >> (cpu % 64) & 1 == 0
}

#[inline(always)]
fn read_accounts(task: Task, snapshot: &mut SchedulerSnapshot) -> Option<()> {
    // SAFETY: the helper has no preconditions.
    snapshot.time = unsafe { bpf_ktime_get_ns() };
    snapshot.born = task.0.get(Field::TaskStartTime)?;
    snapshot.ran = task.0.get(Field::TaskRunTime)?;
    snapshot.sleeps = task.0.get(Field::TaskSleeps)?;
    snapshot.queued = task.0.get_if_known(Field::TaskQueueTime).unwrap_or(0);
    let flags: u32 = task.0.get(Field::TaskState)?;
    snapshot.state = if task.is_on_cpu() {
        state::RUNNING
    } else if flags & !TASK_WAKING == 0 {
        // The scheduler adds a wait only when it ends. By its clock, this scan began at `now`.
        let now: u64 = Task::current()
            .0
            .get_if_known(Field::TaskLastArrival)
            .unwrap_or(0);
        match task
            .0
            .get_if_known::<u64>(Field::TaskLastQueued)
            .unwrap_or(0)
        {
            0 => state::RUNNABLE,
            // It is this scan that keeps the thread from its CPU.
            since if since == now => state::RUNNING,
            since => {
                snapshot.queued += now.saturating_sub(since);
                state::RUNNABLE
            }
        }
    } else if flags & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD) == TASK_UNINTERRUPTIBLE {
        state::IO
    } else {
        state::SLEEPING
    };
    Some(())
}
