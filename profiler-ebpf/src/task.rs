//! Who a task is in the agent's PID namespace, and whether it is selected.

use aya_ebpf::helpers::generated::bpf_get_current_task_btf;
use profiler_unwind::kernel::{Field, select, selected};
use profiler_unwind::mix;

use crate::kernel::{Pointer, Struct, Typed};
use crate::maps::{self, Shared, config};

/// `struct upid` is an `int nr` and, after padding, a `struct pid_namespace *`.
const UPID_BYTES: u64 = 16;
const PF_KTHREAD: u32 = 0x0020_0000;
/// How far below the selected cgroup a task may be.
const MAX_CGROUP_DEPTH: u32 = 16;

#[derive(Clone, Copy)]
pub struct Task<S = Typed>(pub S);

#[derive(Clone, Copy)]
pub struct Ids {
    pub pid: u32,
    pub tid: u32,
}

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions, and returns a pointer with a type.
        Self(unsafe { Typed::new(bpf_get_current_task_btf().cast()) })
    }
}

impl<S: Struct> Task<S> {
    #[inline(always)]
    pub fn leader(self) -> Option<Self> {
        self.0.follow(Field::TaskLeader).map(Self)
    }

    #[inline(always)]
    pub fn is_leader(self) -> bool {
        self.leader().is_some_and(|leader| leader.0 == self.0)
    }

    /// The task's own address space. A kernel thread only borrows one.
    #[inline(always)]
    pub fn mm(self) -> Option<S> {
        if self.0.get::<u32>(Field::TaskFlags)? & PF_KTHREAD != 0 {
            return None;
        }
        self.0.follow(Field::TaskMm)
    }

    /// Only a CPU's idle task has the number 0.
    #[inline(always)]
    pub fn is_idle(self) -> Option<bool> {
        Some(self.0.get::<u32>(Field::TaskNumber)? == 0)
    }

    /// How often the task has left a CPU.
    #[inline(always)]
    pub fn switches(self) -> Option<u64> {
        let sleeps: u64 = self.0.get(Field::TaskSleeps)?;
        Some(sleeps.wrapping_add(self.0.get(Field::TaskPreemptions)?))
    }

    #[inline(always)]
    pub fn is_on_cpu(self) -> bool {
        // A kernel for one CPU lacks the field.
        self.0
            .get_if_known::<u8>(Field::TaskOnCpu)
            .map_or(self.0.address() == Task::current().0.address(), |on| {
                on != 0
            })
    }

    /// A number that differs between processes, and between the programs that one process runs.
    #[inline(always)]
    pub fn image(self, pid: u32) -> Option<u64> {
        let leader = self.leader()?.0;
        Some(mix(
            mix(
                config!(seed) ^ u64::from(pid),
                leader.get(Field::TaskStartTime)?,
            ),
            leader.get(Field::TaskExecId)?,
        ))
    }

    /// The depth and address of the task's own PID namespace, and its number there.
    #[inline(always)]
    pub fn own_namespace(self) -> Option<(u64, u64, u64)> {
        let pid = self.0.follow(Field::TaskPid)?;
        let level = pid.get::<u32>(Field::PidLevel)?.into();
        let (number, namespace) = number_at(pid, level)?;
        Some((level, namespace, number.into()))
    }

    /// The thread's number in the agent's namespace. Idle tasks and tasks outside it have none.
    #[inline(always)]
    fn number(self) -> Option<u32> {
        let control = maps::CONTROL.get(0)?;
        let pid = self.0.follow(Field::TaskPid)?;
        if u64::from(pid.get::<u32>(Field::PidLevel)?) < control.level {
            return None;
        }
        let (number, namespace) = number_at(pid, control.level)?;
        (namespace == control.namespace && number != 0).then_some(number)
    }

    /// The process's byte in the `SELECTED` map.
    #[inline(always)]
    pub fn selection(self) -> Option<&'static Shared<u8>> {
        selection_of(self.leader()?.number()?)
    }

    /// The task's numbers, if it is to be profiled. Nothing else may be read from it before this.
    #[inline(always)]
    pub fn selected_ids(self) -> Option<Ids> {
        let leader = self.leader()?;
        let pid = leader.number()?;
        let selected = match config!(select) {
            select::PROCESSES => selection_of(pid)?.get() == selected::YES,
            select::CGROUP => is_under(
                self.0
                    .follow(Field::TaskCgroups)?
                    .follow(Field::SetCgroup)?
                    .address(),
                config!(cgroup),
            )
            .is_some(),
            _ => true,
        };
        if !selected {
            return None;
        }
        Some(Ids {
            pid,
            tid: if leader.0 == self.0 {
                pid
            } else {
                self.number()?
            },
        })
    }
}

#[inline(never)]
fn is_under(mut cgroup: Pointer, wanted: u64) -> Option<()> {
    for _ in 0..=MAX_CGROUP_DEPTH {
        if cgroup
            .follow(Field::CgroupNode)?
            .get::<u64>(Field::NodeId)?
            == wanted
        {
            return Some(());
        }
        // This leads to the parent's `self`, which is the first member of a cgroup.
        cgroup = cgroup.follow(Field::CgroupParent)?;
    }
    None
}

#[inline(always)]
fn number_at(pid: impl Struct, level: u64) -> Option<(u32, u64)> {
    // Namespaces nest at most 32 deep.
    let upid = pid
        .address()
        .at(Field::PidNumbers)
        .plus(level % 64 * UPID_BYTES);
    upid.read()
        .map(|[number, namespace]: [u64; 2]| (number as u32, namespace))
}

#[inline(always)]
fn selection_of(pid: u32) -> Option<&'static Shared<u8>> {
    let chunk = maps::SELECTED.get(pid / selected::CHUNK as u32)?;
    Some(&chunk[pid as usize % selected::CHUNK])
}
