//! The programs that follow memory.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::raw_trace_point::RawTracePointLink;
use aya::programs::{PerfEvent, RawTracePoint};
use profiler_unwind::arch::FAULT_TRACEPOINTS;

use super::linker::Kind;
use super::program_mut;

/// Where faults have no tracepoints, a software event on each CPU reports them.
const IS_EVENT: bool = FAULT_TRACEPOINTS.is_empty();
/// That of the program that walks a fault's stack.
pub(super) const KIND: Kind = match IS_EVENT {
    true => Kind::PerfEvent,
    false => Kind::RawTracepoint,
};

/// Each program, and its tracepoints.
const HOOKS: [(&str, &[&str]); 4] = [
    ("on_oom_kill", &["mark_victim"]),
    ("on_room", &["vm_unmapped_area"]),
    ("on_mapping", &["ma_write"]),
    ("on_fault", &FAULT_TRACEPOINTS),
];

pub(super) fn tracepoints() -> impl Iterator<Item = &'static str> {
    HOOKS
        .into_iter()
        .flat_map(|(_, tracepoints)| tracepoints.iter().copied())
}

/// They run until the result is dropped.
pub(super) fn attach(ebpf: &mut Ebpf) -> Result<Vec<RawTracePointLink>> {
    let mut links = Vec::new();
    for (name, tracepoints) in HOOKS.into_iter().filter(|hook| !hook.1.is_empty()) {
        let hook = program_mut::<RawTracePoint>(ebpf, name)?;
        hook.load()?;
        for tracepoint in tracepoints {
            let link = hook.attach(tracepoint).with_context(|| {
                format!("profiling memory takes the tracepoint {tracepoint}: choose another --mode")
            })?;
            links.push(hook.take_link(link)?);
        }
    }
    Ok(links)
}

/// The program for that event, if there is to be one.
pub(super) fn for_event(ebpf: &mut Ebpf) -> Result<Option<OwnedFd>> {
    if !IS_EVENT {
        return Ok(None);
    }
    let program = program_mut::<PerfEvent>(ebpf, "on_fault")?;
    program.load()?;
    Ok(Some(program.fd()?.as_fd().try_clone_to_owned()?))
}
