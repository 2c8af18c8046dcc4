//! Applies the agent's rules, by remembering its verdict on each kind of process.

use aya_ebpf::helpers::generated::bpf_ktime_get_ns;
use profiler_unwind::kernel::{Field, verdict};
use profiler_unwind::mix;

use crate::cgroup;
use crate::kernel::Struct;
use crate::maps::{self, config};
use crate::scratch::Scratch;
use crate::task::Task;

/// `None` if the task is excluded. If `scratch.undecided` is set after this, the task's memory may
/// not be read, and its sample asks the agent.
#[inline(always)]
pub fn admit(scratch: &mut Scratch, task: Task) -> Option<()> {
    scratch.undecided = 0;
    if config!(has_rules) == 0 {
        return Some(());
    }
    scratch.sample.identity = identify(task, &mut scratch.cgroup)?;
    // SAFETY: the value is copied at once.
    let until = unsafe { maps::VERDICTS.get(scratch.sample.identity) }
        .copied()
        .unwrap_or(0);
    scratch.undecided = u64::from(until != verdict::INCLUDED);
    // SAFETY: the helper has no preconditions.
    (until == verdict::INCLUDED || until < unsafe { bpf_ktime_get_ns() }).then_some(())
}

#[inline(always)]
fn identify(task: Task, place: &mut u64) -> Option<u64> {
    let (_, mut identity) = cgroup::locate(task, place)?;
    let [first, second] = task.leader()?.0.name(Field::TaskName);
    if let Some(inode) = task
        .mm()
        .and_then(|mm| mm.follow(Field::MmExecutable)?.follow(Field::FileInode))
    {
        identity = mix(
            mix(identity, inode.as_number(place)),
            inode.get(Field::InodeNumber)?,
        );
    }
    Some(mix(mix(identity, first), second))
}
