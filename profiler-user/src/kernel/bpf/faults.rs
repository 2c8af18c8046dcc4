//! The programs that follow memory.

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::RawTracePoint;
use aya::programs::raw_trace_point::RawTracePointLink;
use profiler_unwind::arch::FAULT_TRACEPOINTS;

use super::program_mut;

/// Each program, and its tracepoints.
const HOOKS: [(&str, &[&str]); 4] = [
    ("on_oom_kill", &["mark_victim"]),
    ("on_room", &["vm_unmapped_area"]),
    ("on_mapping", &["ma_write"]),
    ("on_fault", &FAULT_TRACEPOINTS),
];

/// They run until the result is dropped.
pub(super) fn attach(ebpf: &mut Ebpf) -> Result<Vec<RawTracePointLink>> {
    let mut links = Vec::new();
    for (name, tracepoints) in HOOKS {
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
