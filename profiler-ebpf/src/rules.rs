//! Applies the agent's rules, by remembering its verdict on each kind of process.

use aya_ebpf::helpers::generated::bpf_ktime_get_ns;
use profiler_unwind::kernel::{Field, verdict};
use profiler_unwind::{mix, opaque};

use crate::cgroup;
use crate::kernel::Pointer;
use crate::maps::{self, config};
use crate::scratch::Scratch;
use crate::task::Task;

/// `None` if `scratch.task` is excluded. If `scratch.undecided` is set after this, the task's
/// memory may not be read, and its sample asks the agent.
#[inline(always)]
pub fn admit(scratch: &mut Scratch) -> Option<()> {
    scratch.undecided = 0;
    // SAFETY: it comes from a reference.
    (config!(has_rules) == 0 || opaque(unsafe { look_up_verdict(scratch) } as usize) != 0)
        .then_some(())
}

/// Returns 0 for a task that is excluded.
///
/// # Safety
/// `scratch` is null, or the caller's to lend.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn look_up_verdict(scratch: *mut Scratch) -> i32 {
    // SAFETY: see above.
    let Some(scratch) = (unsafe { scratch.as_mut() }) else {
        return 0;
    };
    let Some(identity) = identify(Task(Pointer(scratch.task))) else {
        return 0;
    };
    scratch.sample.identity = identity;
    // SAFETY: the value is copied at once.
    let until = unsafe { maps::VERDICTS.get(identity) }
        .copied()
        .unwrap_or(0);
    scratch.undecided = u64::from(until != verdict::INCLUDED);
    // SAFETY: the helper has no preconditions.
    i32::from(until == verdict::INCLUDED || until < unsafe { bpf_ktime_get_ns() })
}

#[inline(always)]
fn identify(task: Task) -> Option<u64> {
    let (_, _, membership) = cgroup::locate(task)?;
    let [first, second]: [u64; 2] = task.leader()?.0.get(Field::TaskName)?;
    let executable = task
        .mm()
        .and_then(|mm| mm.follow(Field::MmExecutable)?.follow(Field::FileInode));
    let inode = executable.and_then(|inode| inode.get(Field::InodeNumber));
    let file = mix(executable.map_or(0, |inode| inode.0), inode.unwrap_or(0));
    Some(mix(mix(mix(membership, file), first), second))
}
