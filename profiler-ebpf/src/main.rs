//! The programs' entry points. `cargo xtask build-ebpf` builds this crate.
//!
//! The three that walk stacks are plain functions here: [`sample_cpu`], [`scan_task`] and
//! [`arch::sample_fault`]. The agent makes programs of them, with the steps that it needs.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

#[cfg_attr(bpf_target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(bpf_target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod budget;
mod cgroup;
mod faults;
mod fetched;
mod handover;
mod kernel;
mod maps;
mod memory;
mod moved;
mod pace;
mod process;
mod reader;
mod records;
mod repeat;
mod requests;
mod rules;
mod sample;
mod scratch;
mod spaces;
mod steps;
mod task;
mod texts;
mod vma;
mod wait;
mod wall;

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::task_struct;
use aya_ebpf::helpers::generated::{bpf_get_smp_processor_id, bpf_get_stack, bpf_ktime_get_ns};
use aya_ebpf::macros::{perf_event, raw_tracepoint};
use aya_ebpf::programs::{PerfEventContext, RawTracePointContext};
use aya_log_ebpf::warn;
use profiler_unwind::arch::TrapRegisters;
use profiler_unwind::kernel::{Field, FileKey, counters, selected};
use profiler_unwind::record::state;

use crate::kernel::{Pointer, Struct};
use crate::maps::{Shared, config};
use crate::memory::{CurrentTask, OffCpuTask, Subject};
use crate::scratch::Scratch;
use crate::task::{Ids, Task};

#[perf_event]
pub fn on_cpu(context: PerfEventContext) -> u32 {
    // SAFETY: the call is the last thing that this program does.
    unsafe { maps::CPU_WALKER.tail_call(&context, 0) };
    0
}

/// Takes one sample of the running task.
#[unsafe(no_mangle)]
pub extern "C" fn sample_cpu(context: *mut c_void) -> u32 {
    let _ = sample_current(&PerfEventContext::new(context.cast()));
    0
}

#[inline(always)]
fn sample_current(context: &PerfEventContext) -> Option<()> {
    let task = Task::current();
    let ids = task
        .selected_ids()
        .or_else(|| interrupt_work(context, task))?;
    // SAFETY: the helper has no preconditions.
    let cpu = unsafe { bpf_get_smp_processor_id() };
    // SAFETY: the kernel runs one perf event's program at a time on a CPU, and this is the only call.
    let (scratch, counters) = unsafe { (Scratch::of(cpu)?, maps::counters(counters::CLOCKS)?) };
    rules::admit(scratch, task)?;
    let sample = &mut scratch.sample;
    (sample.cpu, sample.slot, sample.state) = (cpu, cpu, state::RUNNING);
    // SAFETY: the helper has no preconditions, and the context is the event's.
    (sample.time, sample.period) = unsafe { (bpf_ktime_get_ns(), (*context.ctx).sample_period) };
    let mode = register::<{ TrapRegisters::MODE }>(context);
    let in_kernel = TrapRegisters::is_in_kernel(mode);
    scratch.kernel.fill(|words, bytes| match in_kernel {
        // SAFETY: `words` has room for `bytes`.
        true => unsafe { bpf_get_stack(context.as_ptr(), words, bytes, 0) },
        false => 0,
    });
    let missed = (scratch.budget).open(&scratch.sample, ids.tid, task.switches()?);
    counters.taken += missed;
    counters.missed += missed;
    if config!(has_wall) != 0 && scratch.undecided == 0 {
        wait::holders::report_held(ids.pid, ids.tid, scratch.sample.time);
    }
    let _ = sample::take(scratch, CurrentTask, ids, counters);
    // SAFETY: the helper has no preconditions.
    let nanos = unsafe { bpf_ktime_get_ns() }.wrapping_sub(scratch.sample.time);
    counters.nanos += nanos;
    scratch.budget.charge(nanos, scratch.sample.period);
    Some(())
}

/// The interrupted register at this byte offset.
#[inline(always)]
fn register<const AT: usize>(context: &PerfEventContext) -> u64 {
    const { assert!(AT.is_multiple_of(8) && AT < size_of::<TrapRegisters>()) };
    // SAFETY: a perf event's context starts with the interrupted registers.
    unsafe { context.as_ptr().byte_add(AT).cast::<u64>().read_volatile() }
}

/// The numbers of a sample of an idle CPU, if that is handling an interrupt: it has then left the
/// idle task's stack for the CPU's own.
#[inline(always)]
fn interrupt_work(context: &PerfEventContext, task: Task) -> Option<Ids> {
    (config!(interrupts) != 0 && task.is_idle()?).then_some(())?;
    let bottom: u64 = task.0.get(Field::TaskStack)?;
    let top = CurrentTask.user_registers().0;
    let sp = register::<{ TrapRegisters::SP }>(context);
    (sp < bottom || sp > top).then_some(Ids { pid: 0, tid: 0 })
}

/// `struct bpf_iter__task`
#[repr(C)]
pub struct IteratorContext {
    meta: &'static IteratorMeta,
    /// Null after the last task.
    task: *mut task_struct,
}

/// The start of `struct bpf_iter_meta`.
#[repr(C)]
struct IteratorMeta {
    file: u64,
    session: u64,
}

/// Scans one task. The kernel calls it for each task in the agent's PID namespace.
///
/// # Safety
/// The context is the kernel's, and the agent runs one scan at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn scan_task(context: &IteratorContext) -> i32 {
    if !context.task.is_null() {
        // SAFETY: the iterator holds the task until this returns, and no other scan runs.
        let _ = unsafe { wall::scan(OffCpuTask::new(context.task), context.meta.session) };
    }
    0
}

/// Gives a new process its parent's selection, whatever held its PID before.
#[raw_tracepoint(tracepoint = "sched_process_fork")]
pub fn on_fork(context: RawTracePointContext) -> u32 {
    let (parent, child) = (Task(Pointer(context.arg(0))), Task(Pointer(context.arg(1))));
    let inherited = parent.selection().map_or(selected::NO, Shared::get);
    if child.is_leader()
        && let Some(byte) = child.selection()
    {
        byte.set(inherited);
    }
    0
}

/// Starts on a command only once it is that command, and no longer a copy of the agent.
#[raw_tracepoint(tracepoint = "sched_process_exec")]
pub fn on_exec(_: RawTracePointContext) -> u32 {
    if let Some(byte) = Task::current().selection()
        && byte.get() == selected::FROM_EXEC
    {
        byte.set(selected::YES);
    }
    0
}

#[raw_tracepoint(tracepoint = "vm_unmapped_area")]
pub fn on_room(context: RawTracePointContext) -> u32 {
    let _ = spaces::found_room(context.arg(0), Pointer(context.arg(1)));
    0
}

#[raw_tracepoint(tracepoint = "ma_write")]
pub fn on_mapping(_: RawTracePointContext) -> u32 {
    let _ = spaces::changes_mappings();
    0
}

#[raw_tracepoint(tracepoint = "mark_victim")]
pub fn on_oom_kill(context: RawTracePointContext) -> u32 {
    let _ = spaces::report_kill(context.arg(0));
    0
}

/// Never attached: the agent runs it, with one of its own addresses, to see itself and the files
/// that it opens as the other programs do.
#[raw_tracepoint]
pub fn probe(context: RawTracePointContext) -> u32 {
    let address: u64 = context.arg(0);
    if probe_self(address).is_none() {
        warn!(
            &context,
            "the kernel's mapping tree gave nothing for {:x}", address
        );
    }
    0
}

#[inline(always)]
fn probe_self(address: u64) -> Option<()> {
    let task = Task::current();
    // SAFETY: only this program uses the two, and the agent runs it from one thread.
    let (out, search) = unsafe {
        (
            maps::entry(&maps::PROBE, 0)?,
            maps::entry(&maps::PROBE_SEARCH, 0)?,
        )
    };
    out.start = 0;
    (out.level, out.namespace, out.pid) = task.own_namespace()?;
    out.membership = cgroup::locate(task, &mut out.membership)?.1;
    let mut vma = search.find(Pointer(task.mm()?.as_number(&mut out.file.0)), address)?;
    out.file = FileKey::NONE;
    if let Some(inode) = vma.inode() {
        out.file = inode.key();
        (out.inode, out.generation) = inode.number();
    }
    out.start = vma.start;
    Some(())
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
