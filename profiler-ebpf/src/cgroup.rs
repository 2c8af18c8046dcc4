//! Where a task is among the cgroups, in a form that outlives both the task and the cgroup.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use profiler_unwind::kernel::Field;
use profiler_unwind::{mix, opaque};

use crate::kernel::Pointer;
use crate::maps::config;
use crate::records;
use crate::scratch::Scratch;
use crate::task::Task;

/// The innermost names that are sent, and the most bytes in each.
const LEVELS: usize = 16;
const NAME_BYTES: usize = 256;

/// A task's cgroup v2, and the `cgroup` and `membership` of its samples.
#[inline(always)]
pub fn locate(task: Task) -> Option<(Pointer, u64, u64)> {
    let set = task.0.follow(Field::TaskCgroups)?;
    let cgroup = set.follow(Field::SetCgroup)?;
    let id = cgroup.follow(Field::CgroupNode)?.get(Field::NodeId)?;
    let key = mix(!config!(seed), id);
    // A set's address is soon used again, and the number of a controller's state never is.
    let first = set.follow(Field::SetStates);
    let serial = first
        .and_then(|state| state.get(Field::StateSerial))
        .unwrap_or(0);
    Some((cgroup, key, mix(mix(key, set.0), serial)))
}

/// Completes the sample of `scratch.task`, and sends its cgroup's names unless the agent has them.
/// Returns 0 if they did not fit.
///
/// # Safety
/// `scratch` is null, or the caller's to lend.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn describe_cgroup(scratch: *mut Scratch) -> i32 {
    // SAFETY: see above.
    let Some(scratch) = (unsafe { scratch.as_mut() }) else {
        return 0;
    };
    (scratch.sample.cgroup, scratch.sample.membership) = (0, 0);
    let Some((cgroup, key, membership)) = locate(Task(Pointer(scratch.task))) else {
        return 1;
    };
    (scratch.sample.cgroup, scratch.sample.membership) = (key, membership);
    let text = &mut scratch.text;
    let sent = records::send_once(key, || {
        let length = copy_names(cgroup, &mut text.bytes);
        text.send(key, length)
    });
    sent.is_some().into()
}

#[inline(always)]
fn copy_names(mut cgroup: Pointer, out: &mut [u8]) -> usize {
    let mut length = 0;
    for _ in 0..LEVELS {
        let name = cgroup
            .follow(Field::CgroupNode)
            .and_then(|node| node.follow(Field::NodeName));
        let at = opaque(length) % (LEVELS * NAME_BYTES);
        let Some((name, place)) = name.zip(out.get_mut(at..at + NAME_BYTES)) else {
            break;
        };
        // SAFETY: `place` has room for that many bytes.
        let copied = unsafe {
            bpf_probe_read_kernel_str(place.as_mut_ptr().cast(), NAME_BYTES as u32, name.0 as _)
        };
        let Some(parent) = cgroup.follow(Field::CgroupParent).filter(|_| copied > 0) else {
            break;
        };
        (cgroup, length) = (parent, at + copied as usize);
    }
    length
}
