//! Where a task is among the cgroups, in a form that outlives both the task and the cgroup.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use profiler_unwind::kernel::Field;
use profiler_unwind::{mix, opaque};

use crate::kernel::{Pointer, Struct};
use crate::maps::config;
use crate::records;
use crate::scratch::Scratch;
use crate::task::Task;

/// The innermost names that are sent, and the most bytes in each.
const LEVELS: usize = 16;
const NAME_BYTES: usize = 256;

/// The `cgroup` and `membership` of a task's samples. The address of its cgroup v2 goes to `place`,
/// which has to be in a map.
#[inline(always)]
pub fn locate(task: Task, place: &mut u64) -> Option<(u64, u64)> {
    let set = task.0.follow(Field::TaskCgroups)?;
    let cgroup = set.follow(Field::SetCgroup)?;
    let id = cgroup.follow(Field::CgroupNode)?.get(Field::NodeId)?;
    let key = mix(!config!(seed), id);
    // A set's address is soon used again, and the number of a controller's state never is.
    let first = set.follow(Field::SetStates);
    let serial = first
        .and_then(|state| state.get(Field::StateSerial))
        .unwrap_or(0);
    let membership = mix(mix(key, set.as_number(place)), serial);
    cgroup.as_number(place);
    Some((key, membership))
}

/// Sends the names of the sample's cgroup, unless the agent has them.
#[inline(always)]
pub fn describe(scratch: &mut Scratch) -> Option<()> {
    records::send_once(scratch.sample.cgroup, || {
        // SAFETY: it comes from a reference.
        (opaque(unsafe { send_names(scratch) } as usize) != 0).then_some(())
    })
}

/// Returns 0 if they did not fit.
///
/// # Safety
/// `scratch` is null, or the caller's to lend.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn send_names(scratch: *mut Scratch) -> i32 {
    // SAFETY: see above.
    let sent = unsafe { scratch.as_mut() }.and_then(|scratch| {
        let length = copy_names(Pointer(scratch.cgroup), &mut scratch.text.bytes);
        scratch.text.send(scratch.sample.cgroup, length)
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
