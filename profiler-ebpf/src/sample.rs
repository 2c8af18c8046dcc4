//! One sample, from the walk of its user stack to its records.

use profiler_unwind::arch::MAX_PAGE_BYTES;
use profiler_unwind::kernel::{Counters, Field};
use profiler_unwind::mix;
use profiler_unwind::record::{StackId, tag};
use profiler_unwind::stop::Stop;
use profiler_unwind::walk::Thread;

use crate::kernel::{Pointer, Struct};
use crate::requests::{self, Serving};
use crate::scratch::{Scratch, StackBuffer};
use crate::steps::Walkable;
use crate::task::Ids;
use crate::{cgroup, handover, maps, records};

/// Completes and sends a sample whose time, place and kernel stack are already in `scratch`.
#[inline(always)]
pub fn take(
    scratch: &mut Scratch,
    subject: impl Walkable + Serving,
    ids: Ids,
    counters: &mut Counters,
) -> Option<()> {
    let (sample, task) = (&mut scratch.sample, subject.task());
    (sample.tag, sample.pid, sample.tid) = (tag::SAMPLE, ids.pid, ids.tid);
    sample.image = task.image(ids.pid)?;
    sample.thread_pointer = task.0.get(Field::TaskThreadPointer)?;
    sample.thread_name = bytemuck::cast(task.0.name(Field::TaskName));
    sample.process_name = bytemuck::cast(task.leader()?.0.name(Field::TaskName));
    (sample.cgroup, sample.membership) = cgroup::locate(task, &mut scratch.cgroup)?;

    counters.taken += 1;
    let sent = send(scratch, subject);
    counters.buffer_full += u64::from(sent.is_none());
    sent
}

#[inline(always)]
fn send(scratch: &mut Scratch, subject: impl Walkable + Serving) -> Option<()> {
    (
        scratch.sample.kernel_stack,
        scratch.sample.user_stack,
        scratch.urgent,
    ) = (0, 0, scratch.undecided | maps::CONTROL.get(0)?.dozing);
    cgroup::describe(scratch)?;
    scratch.user.header.stop = Stop::Root as u32;
    if requests::are_wanted() {
        scratch.request.entries.clear();
        scratch.request.calls.clear();
    }
    let mut has_user_stack = walk(scratch, subject).is_some();
    if scratch.user.header.stop == Stop::Handover as u32 {
        scratch.urgent = 1;
        handover::send(scratch, subject)?;
    }
    if !subject.has_kept_still(scratch.switches) {
        scratch.kernel.clear();
        scratch.user.clear();
        scratch.request.entries.clear();
        (scratch.user.header.stop, has_user_stack) = (Stop::Woke as u32, true);
    }
    if !scratch.kernel.is_empty() {
        scratch.sample.kernel_stack = send_stack(&mut scratch.kernel, tag::KERNEL_STACK)?;
    }
    if has_user_stack {
        scratch.sample.user_stack = send_stack(&mut scratch.user, tag::USER_STACK)?;
    }
    records::send(requests::record(scratch), scratch.urgent != 0)
}

/// Fills `scratch.user` and `scratch.request`, or returns `None` if the task has no user stack.
#[inline(always)]
fn walk(scratch: &mut Scratch, subject: impl Walkable + Serving) -> Option<()> {
    let mm = subject.task().mm()?;
    // `exec` sets this last. Until then the registers are those of the program that it replaces.
    let executable = mm.get(Field::MmStartCode)?;
    if executable == 0 {
        return None;
    }
    subject.user_registers().read_into(&mut scratch.registers)?;
    if !scratch.registers.has_user_code() {
        return None;
    }
    scratch.user.clear();
    if scratch.undecided != 0 {
        scratch.user.header.stop = Stop::AwaitingRules as u32;
        return Some(());
    } else if scratch.registers.is_compat() {
        scratch.user.header.stop = Stop::Compat as u32;
        return Some(());
    }
    scratch.handover.walk.thread = Thread {
        image: scratch.sample.image,
        pointer: scratch.sample.thread_pointer,
        initial_sp: if scratch.registers.is_newborn() {
            scratch.registers.sp()
        } else {
            mm.get(Field::MmStartStack)?
        },
        executable,
        id: scratch.sample.tid.into(),
    };
    let mm = Pointer(mm.as_number(&mut scratch.code.mm.0));
    scratch.code.enter(mm);
    walk_from_leaf(scratch, subject);
    if scratch.handover.walk.is_worth_repeating() {
        scratch.user.clear();
        scratch.request.calls.clear();
        walk_from_leaf(scratch, subject);
    }
    if requests::are_wanted() {
        subject.read_request(scratch);
    }
    if scratch.handover.walk.is_private() {
        let header = &mut scratch.user.header;
        header.id = mix(header.id, scratch.sample.image);
    }
    if scratch.code.generated != 0 {
        announce_generated(scratch, subject);
    }
    Some(())
}

#[inline(always)]
fn walk_from_leaf(scratch: &mut Scratch, subject: impl Walkable) {
    scratch.handover.walk.cursor.start(&scratch.registers);
    scratch.handover.walk.restart();
    scratch.user.header.stop = Stop::Truncated as u32;
    subject.take_steps(scratch);
}

/// Wakes the agent when a process is first seen in generated code, whose names may not last.
///
/// A Wasmtime module is an ELF file with its header in the page before its code. The next module
/// may take the same addresses, so for these the agent is woken again every 134 ms.
#[inline(always)]
fn announce_generated(scratch: &mut Scratch, subject: impl Walkable) {
    let (start, mut magic) = (scratch.code.generated, [0; 4]);
    let is_module = subject.read_bytes(start.wrapping_sub(MAX_PAGE_BYTES), &mut magic)
        && u32::from_ne_bytes(magic) == u32::from_ne_bytes(*b"\x7fELF");
    let module = if is_module {
        mix(start, scratch.sample.time >> 27)
    } else {
        1
    };
    records::send_once(mix(scratch.sample.image, module), || {
        scratch.urgent = 1;
        Some(())
    });
}

/// Gives a stack its ID, and sends its words unless the agent has them.
#[inline(always)]
fn send_stack<const WORDS: usize>(stack: &mut StackBuffer<WORDS>, tag: u32) -> Option<StackId> {
    stack.header.tag = tag;
    stack.header.id = mix(stack.header.id, stack.header.stop.into()) | 1;
    records::send_once(stack.header.id, || records::send(stack.record(), false))?;
    Some(stack.header.id)
}
